"""Keys and truth words mean the same in any type."""

import polars as pl
import pytest

from calframe.values.keys import align_keys
from calframe.values.truth import as_boolean


@pytest.mark.parametrize(
    ("ours", "theirs", "equal"),
    [
        (pl.Series([1], dtype=pl.UInt8), pl.Series([1.0]), True),
        (pl.Series([0.1], dtype=pl.Float32), pl.Series([0.1]), True),
        (pl.Series([True]), pl.Series([1]), True),
        (pl.Series(["7"], dtype=pl.Categorical), pl.Series([7.0]), True),
        (pl.Series(["007"]), pl.Series([7]), False),
        (pl.Series([2**53 + 1]), pl.Series([float(2**53)]), False),
    ],
)
def test_keys_of_different_types_match_only_if_they_are_one_value(ours, theirs, equal):
    left, right = align_keys((pl.lit(ours), ours.dtype), (pl.lit(theirs), theirs.dtype))
    assert pl.select((left == right).fill_null(False)).item() is equal


def test_truth_words_in_any_letter_case():
    texts = pl.Series(["Yes", "n", "WAHR", "1.0", "0", "2", "maybe", None])
    assert pl.select(as_boolean(pl.lit(texts))).to_series().to_list() == [True, False, True, True, False, *[None] * 3]

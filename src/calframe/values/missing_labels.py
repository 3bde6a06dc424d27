"""The one rule for what marks a row with no label.

Null and NaN always do. A *mark*, such as NA or -100, does too, unless something shows that it is a class.
"""

from collections.abc import Collection, Sequence

import polars as pl

from calframe.values.keys import as_label
from calframe.values.numbers import MISSING_WORDS
from calframe.values.text import RunQuery, as_float

_NUMBERS = (-100, -1, 255)
"""PyTorch's ignored index, the usual code for an unlabelled row, and a segmentation mask's void."""
_TEXTS = [
    *{spell(word) for word in MISSING_WORDS for spell in (str, str.upper, str.title)},
    *(f"{number}{ending}" for number in _NUMBERS for ending in ("", ".0")),
    "NaN",
]
_WORDS_FOR_NONE = ("none", "nil", "-")
_MARK = pl.col("mark")


def is_mark(label: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Whether a label is a mark. An Enum lists its classes, so it has none."""
    if dtype.is_numeric():
        return label.cast(pl.Float64).is_in(list(map(float, _NUMBERS)))
    return label.cast(pl.String).is_in(_TEXTS) if dtype in (pl.String, pl.Categorical) else label.is_null() & False


def find_missing_marks(
    run_query: RunQuery, schema: pl.Schema, label: str, predictions: Sequence[str], classes: Collection[object]
) -> list[object]:
    """The marks in the column `label` that stand for no label, as they are stored.

    A mark is a class if it is among the `classes`, or if a column of `predictions` holds it too; but -100 pads both.
    So is a number that the other classes reach, as 255 is among a thousand; -1 beside only 1; and a word such as none
    beside only one class.
    """

    def column(name: str) -> pl.Expr:
        return pl.selectors.by_name(name).as_expr()

    def list_marks(name: str) -> dict[str, object]:
        marks = run_query(lambda rows: rows.select(mark=column(name)).filter(is_mark(_MARK, schema[name])).unique())
        return dict(marks.select(as_label(_MARK, schema[name]).alias("text"), _MARK).sort("text").rows())

    if not (marks := list_marks(label)):
        return []
    known = {text for name in predictions for text in list_marks(name)} - {"-100"} | set(map(str, classes))
    if set(marks) - known:
        others = [
            (pl.when(~is_mark(column(name), schema[name])).then(column(name)), schema[name])
            for name in (label, *predictions)
        ]
        numbers, texts = [as_float(*other) for other in others], [other.cast(pl.String) for other, _ in others]
        ends = {"lowest": pl.min_horizontal(numbers).min(), "highest": pl.max_horizontal(numbers).max()}
        is_one = pl.min_horizontal(texts).min() == pl.max_horizontal(texts).max()
        lowest, highest, is_one_class = run_query(lambda rows: rows.select(**ends, is_one=is_one)).row(0)
        known |= {text for text in marks if is_one_class and text.lower() in _WORDS_FOR_NONE}
        if lowest is not None:
            are_classes = {"-100": lowest <= -99, "-1": lowest < -1 or lowest == highest == 1, "255": highest >= 254}
            known |= {text for text, is_class in are_classes.items() if is_class}
    return [stored for text, stored in marks.items() if text not in known]

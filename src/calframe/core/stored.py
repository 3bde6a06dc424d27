"""The stored form of a tally. docs/methods.md gives the format; a change here is a new version."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

import polars as pl

from calframe.core import sums
from calframe.core.binning import MAX_BINS, Binning
from calframe.core.packing import BAD_CELL
from calframe.core.rules import Rule
from calframe.messages.errors import CalframeError, quote, quote_list

VERSION = 2

STORED_SUMS = (
    sums.WEIGHTS,
    sums.SCORES,
    sums.OUTCOMES,
    sums.OUTCOMES_SQUARED,
    sums.SQUARED_ERRORS,
    sums.LOG_LOSSES,
    sums.WEIGHTS_SQUARED,
    sums.OBSERVED_VARIANCE,
    sums.EXPECTED_VARIANCE,
)
_BIN_SCORE, _BIN_RATE = (sums.ratio(each.col, sums.WEIGHTS.col) for each in (sums.SCORES, sums.OUTCOMES))
_ONCE_WEIGHTED = sums.EXPECTED_VARIANCE.col * sums.ratio(sums.WEIGHTS.col, sums.WEIGHTS_SQUARED.col)
WEIGHTED_SUM_FALLBACKS = {
    sums.OUTCOMES_TWICE_WEIGHTED: sums.WEIGHTS_SQUARED.col * _BIN_RATE,
    sums.EXPECTED_VARIANCE.by_outcome[0]: _ONCE_WEIGHTED * (1 - _BIN_SCORE),
    sums.EXPECTED_VARIANCE.by_outcome[1]: _ONCE_WEIGHTED * _BIN_SCORE,
}
"""The sums that only tallies of weighted rows have, each with the estimate to use for a tally that lacks it."""
FORMAT_COLUMNS = ("tally_version", "binning")
"""The columns that say how a tally was made."""
TALLY_COLUMNS: dict[str, pl.DataType] = {
    "bin": pl.Int32(),
    "count": pl.Int64(),
    **{stored.name: pl.Float64() for stored in STORED_SUMS},
    "dropped": pl.Int64(),
    "tally_version": pl.Int32(),
    "binning": pl.String(),
}
"""The columns that every version has."""
WEIGHTED_COLUMNS: dict[str, pl.DataType] = {stored.name: pl.Float64() for stored in WEIGHTED_SUM_FALLBACKS}
EXAMPLES = "tally_examples"
CONTENTS_COLUMNS: dict[str, pl.DataType] = {
    "tally_kind": pl.String(),
    "tally_classwise": pl.Boolean(),
    "tally_clustered": pl.Boolean(),
    "tally_repeats": pl.String(),
    EXAMPLES: pl.UInt64(),
}
"""The columns of a `Contents`. Version 1 lacks them."""
OWN_COLUMNS = TALLY_COLUMNS | WEIGHTED_COLUMNS | CONTENTS_COLUMNS
"""All the columns that are not keys."""


@dataclass(frozen=True)
class Contents:
    """What a tally's rows were. None stands for what version 1 did not record."""

    kind: str | None = None
    is_classwise: bool | None = None
    is_clustered: bool | None = None
    repeats: tuple[str, ...] | None = None
    """The keys whose values hold the same examples, as those of the model do."""
    least_example: int | None = None
    """The least hash of the examples' ids. Two tallies have the same if they were made from the same examples."""

    @classmethod
    def of(cls, tallies: pl.DataFrame) -> Self:
        """What some tallies hold together. Those that hold different things are refused."""
        kinds, classwise, clustered, repeats, examples = (
            tallies[name].drop_nulls().unique().sort() for name in CONTENTS_COLUMNS
        )
        if len(kinds) > 1 or len(classwise) > 1:
            mix = " and of ".join(f"{kind} scores" for kind in kinds) if len(kinds) > 1 else "one class and of all"
            raise CalframeError(
                f"These are tallies of {mix}, which measure different things and cannot be added. Keep each kind in "
                "a folder of its own."
            )
        try:
            keys = repeats.str.json_decode(pl.List(pl.String)).explode().drop_nulls().unique().sort()
        except pl.exceptions.PolarsError as error:
            raise CalframeError("This tally's tally_repeats column is damaged. Tally the rows again.") from error
        return cls(
            next(iter(kinds), None),
            next(iter(classwise), None),
            clustered.any() if len(clustered) else None,
            tuple(keys) if len(repeats) else None,
            next(iter(examples), None),
        )

    @property
    def columns(self) -> list[pl.Expr]:
        repeats = None if self.repeats is None else json.dumps(self.repeats, ensure_ascii=False)
        values = (self.kind, self.is_classwise, self.is_clustered, repeats, self.least_example)
        return [
            pl.lit(value, dtype).alias(name)
            for value, (name, dtype) in zip(values, CONTENTS_COLUMNS.items(), strict=True)
        ]


def read_contents(columns: Collection[str]) -> list[pl.Expr]:
    """The columns of a `Contents`, for a table of tallies that has these columns."""
    return [
        (pl.col(name) if name in columns else pl.lit(None)).cast(dtype, strict=False).alias(name)
        for name, dtype in CONTENTS_COLUMNS.items()
    ]


def is_tally(columns: Iterable[str]) -> bool:
    return "tally_version" in columns


def tally_keys(columns: Iterable[str]) -> list[str]:
    return [name for name in columns if name not in OWN_COLUMNS]


def refuse_sums(what: str, columns: Iterable[str]) -> None:
    """Refuse to use a tally's sums in the option `what`, as if they were columns of the original rows."""
    if summed := [
        name for name in columns if name in (*TALLY_COLUMNS, *WEIGHTED_COLUMNS) and name not in ("bin", *FORMAT_COLUMNS)
    ]:
        raise CalframeError(
            f"In a tally, {quote_list(summed)} is a sum over one bin, so {what} cannot use it. Use the tally's keys, "
            "and filter the result for the rest."
        )


def read_stored_sum(wanted: sums.Sum) -> pl.Expr:
    """One sum of a stored tally, as Float64."""
    value = wanted.col.cast(pl.Float64)
    return pl.coalesce(value, WEIGHTED_SUM_FALLBACKS[wanted], 0.0) if wanted in WEIGHTED_SUM_FALLBACKS else value


def to_stored(cells: pl.DataFrame, binning: Binning, contents: Contents) -> pl.DataFrame:
    """Tallied cells in their stored form, in which the cell of bad rows has a null bin."""
    good_bin = pl.when(pl.col("bin") != BAD_CELL).then("bin")
    return cells.with_columns(
        *contents.columns, bin=good_bin, tally_version=pl.lit(VERSION), binning=pl.lit(binning.to_json())
    )


def check_versions(versions: Iterable[object]) -> None:
    for version in versions:
        if version not in range(1, VERSION + 1):
            newer = isinstance(version, int) and version > VERSION
            raise CalframeError(
                f"This tally has format version {quote(version)}, and this calframe reads up to version {VERSION}. "
                + ("A newer calframe wrote it: upgrade." if newer else "It is damaged: tally the rows again.")
            )


def common_binning(texts: Iterable[str]) -> Binning | None:
    """The binning that all these stored descriptions share. None if there are none; an error if they differ."""
    try:
        found = {Binning.from_json(text) for text in texts}
    except (ValueError, TypeError, KeyError) as error:
        raise CalframeError("This tally's binning column is damaged. Tally the rows again.") from error
    if len(found) > 1:
        raise CalframeError(
            f"These tallies were binned differently, so they cannot be added: {quote_list(sorted(map(str, found)))}. "
            "Tally the rows again with the same bins and edge rule."
        )
    return next(iter(found), None)


def stored_rules(bins: int = MAX_BINS) -> list[Rule]:
    """The rules that the rows of an undamaged tally keep."""
    bin_, weight = pl.col("bin"), sums.WEIGHTS.col * (1 + 1e-9)
    in_range = bin_.is_between(0, bins - 1).fill_null(sums.COUNT == 0)
    amounts = ("count", "dropped", *(each.name for each in STORED_SUMS))
    # Each row adds at most its weight to these.
    bounded = (sums.SCORES, sums.OUTCOMES, sums.OUTCOMES_SQUARED, sums.SQUARED_ERRORS)
    demands = [
        ("bin", f"be from 0 to {bins - 1}", in_range),
        *((name, "be 0 or more", pl.col(name).is_between(0, float("inf"))) for name in amounts),
        *((each.name, "be at most the bin's weight", (each.col <= weight).fill_null(True)) for each in bounded),
    ]
    return [Rule(name, demand, pl.col(name), holds) for name, demand, holds in demands]

"""The stored form of a tally. docs/tallies.md gives the format; a change here is a new version."""

from collections.abc import Iterable

import polars as pl

from calframe.core import sums
from calframe.core.binning import MAX_BINS, Binning
from calframe.core.packing import BAD_CELL
from calframe.core.rules import Rule
from calframe.errors import CalframeError, quote, quote_list

VERSION = 1

STORED_SUMS = (
    sums.TOTAL,
    sums.SCORES,
    sums.OUTCOMES,
    sums.OUTCOMES_SQUARED,
    sums.SQUARED_ERRORS,
    sums.LOG_LOSSES,
    sums.TOTAL_SQUARED,
    sums.OBSERVED_VARIANCE,
    sums.EXPECTED_VARIANCE,
)
_BIN_SCORE, _BIN_RATE = (sums.ratio(each.col, sums.TOTAL.col) for each in (sums.SCORES, sums.OUTCOMES))
_ONCE_WEIGHTED = sums.EXPECTED_VARIANCE.col * sums.ratio(sums.TOTAL.col, sums.TOTAL_SQUARED.col)
WEIGHTED_ONLY = {
    sums.OUTCOMES_TWICE_WEIGHTED: sums.TOTAL_SQUARED.col * _BIN_RATE,
    sums.EXPECTED_VARIANCE.by_outcome[0]: _ONCE_WEIGHTED * (1 - _BIN_SCORE),
    sums.EXPECTED_VARIANCE.by_outcome[1]: _ONCE_WEIGHTED * _BIN_SCORE,
}
"""Optional sums, which weighted rows add. Beside each is its stand-in, for adding a tally that lacks it."""
DESCRIPTION = ("tally_version", "binning")
"""The columns that say what kind of tally it is."""
TALLY_COLUMNS: dict[str, pl.DataType] = {
    "bin": pl.Int32(),
    "count": pl.Int64(),
    **{stored.name: pl.Float64() for stored in STORED_SUMS},
    "dropped": pl.Int64(),
    "tally_version": pl.Int32(),
    "binning": pl.String(),
}
WEIGHTED_TALLY_COLUMNS = TALLY_COLUMNS | {stored.name: pl.Float64() for stored in WEIGHTED_ONLY}


def is_tally(columns: Iterable[str]) -> bool:
    return "tally_version" in columns


def tally_keys(columns: Iterable[str]) -> list[str]:
    return [name for name in columns if name not in WEIGHTED_TALLY_COLUMNS]


def refuse_sums(what: str, columns: Iterable[str]) -> None:
    if summed := [name for name in columns if name in WEIGHTED_TALLY_COLUMNS and name not in ("bin", *DESCRIPTION)]:
        raise CalframeError(
            f"In a tally, {quote_list(summed)} is a sum over one bin, so {what} cannot use it. Use the tally's keys, "
            "and filter the result for the rest."
        )


def stored_value(wanted: sums.Sum) -> pl.Expr:
    value = wanted.col.cast(pl.Float64)
    return pl.coalesce(value, WEIGHTED_ONLY[wanted], 0.0) if wanted in WEIGHTED_ONLY else value


def to_stored(cells: pl.DataFrame, binning: Binning) -> pl.DataFrame:
    good_bin = pl.when(pl.col("bin") != BAD_CELL).then("bin")
    return cells.with_columns(bin=good_bin, tally_version=pl.lit(VERSION), binning=pl.lit(binning.to_json()))


def check_versions(versions: Iterable[object]) -> None:
    for version in versions:
        if version != VERSION:
            newer = isinstance(version, int) and version > VERSION
            raise CalframeError(
                f"This tally has format version {quote(version)}, and this calframe reads version {VERSION}. "
                + ("A newer calframe wrote it: upgrade." if newer else "It is damaged: tally the rows again.")
            )


def common_binning(texts: Iterable[str]) -> Binning | None:
    """The one binning that tallies share; None if they have no rows."""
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
    """What tells a damaged tally from a whole one."""
    bin_, weight = pl.col("bin"), sums.TOTAL.col * (1 + 1e-9)
    in_range = bin_.is_between(0, bins - 1).fill_null(sums.COUNT == 0)
    amounts = ("count", "dropped", *(each.name for each in STORED_SUMS))
    # Each row adds at most its weight to these.
    bounded = (sums.SCORES, sums.OUTCOMES, sums.OUTCOMES_SQUARED, sums.SQUARED_ERRORS)
    demands = [
        ("bin", f"be from 0 to {bins - 1}", in_range),
        *((name, "be 0 or more", pl.col(name).is_between(0, float("inf"))) for name in amounts),
        *((each.name, "be at most the bin's weight", (each.col <= weight).fill_null(True)) for each in bounded),
    ]
    advice = "The tally is damaged: tally the rows again."
    return [Rule(name, demand, pl.col(name), holds, advice) for name, demand, holds in demands]

"""The tally: sums per group and cell, which merge by addition.

A cell is a bin, or a step of a finer grid. Bad rows go to a cell of their own, so the scan that
sums the good rows also counts the bad ones.
"""

from collections.abc import Collection, Iterable, Sequence

import polars as pl

from calframe.core.counts import COPIES
from calframe.core.grids import Grid
from calframe.core.packing import group_by_cell
from calframe.core.rows import VALID, WEIGHT
from calframe.core.rules import one_for_each
from calframe.core.sums import COUNT, Sum


def tally(
    rows: pl.LazyFrame,
    keys: Sequence[str],
    grid: Grid,
    sums: Sequence[Sum],
    *,
    constants: pl.DataFrame,
    packable: Collection[str],
    most_rows: int | None,
    keeps_codes: bool = False,
) -> pl.LazyFrame:
    """From plain rows to the keys, the grid's dimensions, `count` and the sums.

    The options only add speed. `constants` is one row of the keys that are known to hold one value, which
    need be neither decoded nor hashed. The others are as in `group_by_cell`.
    """
    aggregates, duplicates = _plan_aggregates(sums, rows.collect_schema(), most_rows)
    varying = [key for key in keys if key not in constants]
    cells = group_by_cell(
        rows, varying, grid, aggregates, packable=packable, most_rows=most_rows, keeps_codes=keeps_codes
    )
    cells = cells.with_columns(**duplicates)
    if constants.width:
        # Joined, not added as literals: if a later filter on a key empties the left side, no row is read.
        cells = constants.lazy().join(cells, how="cross", maintain_order="right")
    return cells.select(*keys, *grid, COUNT.cast(pl.Int64), *(each.col.cast(pl.Float64) for each in sums))


def merge_cells(cells: pl.LazyFrame, index: Iterable[str], sums: Iterable[Sum]) -> pl.LazyFrame:
    """Add up the cells that agree on `index`."""
    counters = [name for name in ("count", "dropped") if name in cells.collect_schema()]
    return cells.group_by(*index).agg(pl.col(counters).sum(), *(each.aggregate(each.col) for each in sums))


def set_bad_rows_aside(cells: pl.DataFrame, good: pl.Expr, sums: Iterable[Sum]) -> pl.DataFrame:
    """Move the counts of the cells that are not `good` to `dropped`.

    The cells stay, empty, so that a group with only bad rows still has a row in the result.
    """
    return cells.with_columns(
        *(pl.when(good).then(each.col).otherwise(0.0 if each.fold == "sum" else None) for each in sums),
        count=pl.when(good).then(COUNT).otherwise(0),
        dropped=pl.when(good).then(0).otherwise(COUNT),
    )


def _plan_aggregates(
    sums: Iterable[Sum], columns: Collection[str], most_rows: int | None
) -> tuple[dict[str, pl.Expr], dict[str, pl.Expr]]:
    """The aggregations to run, and the sums that can be copied from one of them."""
    # polars sums Booleans in 32 bits, as it counts rows.
    fits_32_bits = most_rows is not None and most_rows < 2**32
    row_count = pl.len() if fits_32_bits else one_for_each(VALID).sum()
    terms, duplicates = plan_terms(sums, columns)
    return {
        "count": COUNT.sum() if "copies" in columns else row_count,
        **{each.name: each.aggregate(term if fits_32_bits else term.cast(pl.Float64)) for each, term in terms.items()},
    }, duplicates


def plan_terms(sums: Iterable[Sum], columns: Collection[str]) -> tuple[dict[Sum, pl.Expr], dict[str, pl.Expr]]:
    """What a plain row with these columns adds to each sum; and the sums that can be copied from another, or `count`.

    Without weights, sums that differ only in the weight's power are equal, and the sum of weights is the count.
    """
    is_weighted, has_copies = "weight" in columns, "copies" in columns
    terms: dict[Sum, pl.Expr] = {}
    duplicates: dict[str, pl.Expr] = {}
    # Keyed by id, since expressions do not hash. A term of None stands for 1, whose sum is the count.
    computed = {(id(None), "sum"): "count"}
    for wanted in sums:
        term = wanted.term
        if is_weighted and wanted.power:
            factor = WEIGHT.pow(wanted.power)
            # An infinite loss of weight 0 counts for nothing; the product would be NaN.
            term = factor if term is None else pl.when(WEIGHT > 0).then(factor * term).otherwise(0.0)
        elif not has_copies and (original := computed.setdefault((id(term), wanted.fold), wanted.name)) != wanted.name:
            duplicates[wanted.name] = pl.col(original)
            continue
        if has_copies and wanted.fold == "sum":
            term = COPIES if term is None else COPIES * term
        assert term is not None
        terms[wanted] = term
    return terms, duplicates

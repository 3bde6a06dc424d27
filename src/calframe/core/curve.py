"""The reliability curve: every bin of every group, and its reduction to ECE and MCE."""

from collections.abc import Sequence
from itertools import takewhile
from statistics import NormalDist

import polars as pl

from calframe.core.columns import Role, as_role
from calframe.core.reduce import CELL
from calframe.core.rows import PlainRows
from calframe.core.sums import BASIC, COUNT, GAP, OUTCOMES, SCORES, WEIGHTS, WEIGHTS_SQUARED, mean, ratio
from calframe.core.weights import effective_row_weight
from calframe.messages.errors import CalframeError

CURVE_SUMS = (*BASIC, WEIGHTS_SQUARED)
CURVE_COLUMNS: dict[str, pl.DataType] = {
    "bin": pl.Int32(),
    "bin_lower": pl.Float64(),
    "bin_upper": pl.Float64(),
    "count": pl.Int64(),
    "weight": pl.Float64(),
    "avg_confidence": pl.Float64(),
    "avg_accuracy": pl.Float64(),
    "accuracy_low": pl.Float64(),
    "accuracy_high": pl.Float64(),
}
CURVE_INPUTS = ("bin", "bin_lower", "bin_upper", "count", "weight", "avg_confidence", "avg_accuracy")
"""The columns from which a curve is reduced."""

ECE = mean(GAP.abs())
BIN_GAP = ratio(GAP.abs(), WEIGHTS.col)
MCE = BIN_GAP.max()

EFFECTIVE_ROWS = ratio(WEIGHTS.col, effective_row_weight(ratio(OUTCOMES.col, WEIGHTS.col)))
"""How many unweighted rows would tell as much as a cell's weighted ones."""


def expand_to_all_bins(cells: pl.LazyFrame, keys: list[str], bins: int, level: float) -> pl.LazyFrame:
    """A row for every bin of every group, empty ones too, with all the curve's columns except the edges.

    The cells need the column `effective`: the number of independent rows that each is worth.
    """
    # Each cell is repeated for the empty bins that follow it. A group's first cell also covers those before it.
    start = pl.when(CELL == CELL.min().over(keys)).then(0).otherwise(CELL)
    stop = CELL.shift(-1).over(keys, order_by="cell").fill_null(bins)
    is_occupied, accuracy = pl.col("bin") == CELL, ratio(OUTCOMES.col, WEIGHTS.col)
    low, high = wilson_interval(accuracy, pl.col("effective"), NormalDist().inv_cdf((1 + level) / 2))
    means = {"avg_confidence": ratio(SCORES.col, WEIGHTS.col), "avg_accuracy": accuracy}
    return (
        cells.with_columns(start=start, stop=stop, dropped=pl.col("dropped").sum().over(keys))
        .filter(pl.col("start") < pl.col("stop"))
        .with_columns(bin=pl.int_ranges("start", "stop", dtype=pl.Int32))
        .explode("bin")
        .select(
            *keys,
            "bin",
            "dropped",
            pl.when(is_occupied).then(pl.col("count", "weight")).otherwise(0),
            **{name: pl.when(is_occupied).then(value) for name, value in means.items()},
            accuracy_low=pl.when(is_occupied).then(low),
            accuracy_high=pl.when(is_occupied).then(high),
        )
    )


def wilson_interval(share: pl.Expr, rows: pl.Expr, z: float | pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """Wilson's score interval for a share that was observed in so many rows, at the normal quantile `z`."""
    shrinkage = z**2 / rows
    centre = (share + shrinkage / 2) / (1 + shrinkage)
    half_width = (shrinkage * (share * (1 - share)).clip(0) + shrinkage.pow(2) / 4).sqrt() / (1 + shrinkage)
    # The clips only undo rounding: the interval always holds the share, within [0, 1].
    return (centre - half_width).clip(0, share), (centre + half_width).clip(share, 1)


def curve_keys(columns: Sequence[str]) -> list[str]:
    """The columns of a curve that are its group keys."""
    # The keys come first, and one of them may be called `dropped`.
    leading = list(takewhile(lambda name: name not in CURVE_COLUMNS, columns))
    return [name for name in columns if name in leading or name not in (*CURVE_COLUMNS, "dropped")]


def reduce_curve(table: pl.LazyFrame, by: tuple[Role, ...]) -> pl.LazyFrame:
    """The keys, `count`, `ece` and `mce` of a curve. Rows with the same keys and bin are pooled."""
    weight, lower, upper = WEIGHTS.col, pl.col("bin_lower"), pl.col("bin_upper")
    plain = PlainRows(as_role("avg_confidence"), keys=by)
    keys = plain.key_columns
    cells = (
        table.select(*CURVE_INPUTS, **plain.key_expressions)
        .group_by(*keys, "bin")
        .agg(
            COUNT.cast(pl.Int64).sum(),
            weight.sum(),
            (weight * pl.col("avg_confidence")).sum().alias(SCORES.name),
            (weight * pl.col("avg_accuracy")).sum().alias(OUTCOMES.name),
            differs=(lower.min() != lower.max()) | (upper.min() != upper.max()),
        )
    )
    # The check needs every column and row, but a filter on a key may pass through it to the scan.
    cells = cells.map_batches(
        _refuse_other_edges, projection_pushdown=False, slice_pushdown=False, predicate_pushdown=True
    )
    figures = {"count": COUNT.sum(), "ece": ECE, "mce": MCE}
    return plain.restore_key_names(cells.group_by(keys).agg(**figures).sort(keys)) if by else cells.select(**figures)


def _refuse_other_edges(cells: pl.DataFrame) -> pl.DataFrame:
    if cells["differs"].any():
        raise CalframeError(
            "These groups' bins have different edges, as quantile bins do, so they cannot be pooled. "
            "Keep every key, or compute the curve again with only the keys that you want."
        )
    return cells

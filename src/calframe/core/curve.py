"""The reliability curve: every bin of every group, and its reduction to ECE and MCE."""

from collections.abc import Sequence
from itertools import takewhile
from statistics import NormalDist

import polars as pl

from calframe.core.columns import Role, as_role
from calframe.core.reduce import CELL
from calframe.core.rows import PlainRows
from calframe.core.sums import BASIC, COUNT, GAP, OUTCOMES, SCORES, TOTAL, TOTAL_SQUARED, mean, ratio
from calframe.core.weights import row_weight
from calframe.errors import CalframeError

CURVE_SUMS = (*BASIC, TOTAL_SQUARED)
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
BIN_GAP = ratio(GAP.abs(), TOTAL.col)
MCE = BIN_GAP.max()

EFFECTIVE_ROWS = ratio(TOTAL.col, row_weight(ratio(OUTCOMES.col, TOTAL.col)))
"""How many unweighted rows would tell as much as a cell's weighted ones."""


def lay_out(cells: pl.LazyFrame, keys: list[str], bins: int, level: float) -> pl.LazyFrame:
    """A row for every bin of every group, empty ones too, with all the curve's columns but the edges.

    The cells need `effective`, the number of independent rows that each is worth.
    """
    # Each cell also stands in for the empty bins after it, and a group's first for those before it too.
    start = pl.when(CELL == CELL.min().over(keys)).then(0).otherwise(CELL)
    stop = CELL.shift(-1).over(keys, order_by="cell").fill_null(bins)
    own, accuracy = pl.col("bin") == CELL, ratio(OUTCOMES.col, TOTAL.col)
    low, high = wilson(accuracy, pl.col("effective"), NormalDist().inv_cdf((1 + level) / 2))
    means = {"avg_confidence": ratio(SCORES.col, TOTAL.col), "avg_accuracy": accuracy}
    return (
        cells.with_columns(start=start, stop=stop, dropped=pl.col("dropped").sum().over(keys))
        .filter(pl.col("start") < pl.col("stop"))
        .with_columns(bin=pl.int_ranges("start", "stop", dtype=pl.Int32))
        .explode("bin")
        .select(
            *keys,
            "bin",
            "dropped",
            pl.when(own).then(pl.col("count", "weight")).otherwise(0),
            **{name: pl.when(own).then(value) for name, value in means.items()},
            accuracy_low=pl.when(own).then(low),
            accuracy_high=pl.when(own).then(high),
        )
    )


def wilson(share: pl.Expr, rows: pl.Expr, z: float | pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """Wilson's score interval for a proportion."""
    pull = z**2 / rows
    centre = (share + pull / 2) / (1 + pull)
    half = (pull * (share * (1 - share)).clip(0) + pull.pow(2) / 4).sqrt() / (1 + pull)
    # The clips only undo rounding: the interval always holds the share, within [0, 1].
    return (centre - half).clip(0, share), (centre + half).clip(share, 1)


def curve_keys(columns: Sequence[str]) -> list[str]:
    # The keys come first, and one of them may be called `dropped`.
    leading = list(takewhile(lambda name: name not in CURVE_COLUMNS, columns))
    return [name for name in columns if name in leading or name not in (*CURVE_COLUMNS, "dropped")]


def curve_errors(table: pl.LazyFrame, by: tuple[Role, ...]) -> pl.LazyFrame:
    """The keys, `count`, `ece` and `mce` of a curve. Bins that the keys do not tell apart are pooled."""
    weight, lower, upper = TOTAL.col, pl.col("bin_lower"), pl.col("bin_upper")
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
    return plain.name_keys(cells.group_by(keys).agg(**figures).sort(keys)) if by else cells.select(**figures)


def _refuse_other_edges(cells: pl.DataFrame) -> pl.DataFrame:
    if cells["differs"].any():
        raise CalframeError(
            "These groups' bins have different edges, as quantile bins do, so they cannot be pooled. "
            "Keep every key, or compute the curve again with only the keys that you want."
        )
    return cells

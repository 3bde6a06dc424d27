"""The reliability curve: every bin of every group, and its reduction to ECE and MCE."""

from collections.abc import Sequence
from statistics import NormalDist

import polars as pl

from calframe.core.columns import Role, as_role
from calframe.core.rows import Roles
from calframe.core.sums import BASIC, COUNT, GAP, OUTCOMES, SCORES, TOTAL, TOTAL_SQUARED, mean, ratio
from calframe.errors import CalframeError

MAX_CURVE_ROWS = 20_000_000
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

EFFECTIVE_ROWS = ratio(TOTAL.col.pow(2), TOTAL_SQUARED.col)
"""How many unweighted rows would tell as much as a cell's weighted ones (Kish)."""


def lay_out(
    cells: pl.LazyFrame, keys: list[str], bins: int, edges: Sequence[float] | pl.DataFrame, level: float
) -> pl.LazyFrame:
    """Lay cells out as a curve. `edges` are shared, or a frame of the keys and their lists of `edges`.

    The cells need `effective`, the number of independent rows that each is worth.
    """
    groups = cells.group_by(keys).agg(pl.col("dropped").sum())
    if isinstance(edges, pl.DataFrame):
        groups = groups.join(edges.lazy(), on=keys, how="left", nulls_equal=True)
        bounds = [pl.col("edges").list.get(pl.col("cell") + side) for side in (0, 1)]
    else:
        bounds = [pl.lit(pl.Series(edges)).gather(pl.col("cell") + side) for side in (0, 1)]
    accuracy = ratio(OUTCOMES.col, TOTAL.col)
    low, high = wilson(accuracy, pl.col("effective"), NormalDist().inv_cdf((1 + level) / 2))
    return (
        groups.join(pl.select(cell=pl.int_range(bins, dtype=pl.Int32), eager=False), how="cross")
        .join(cells.drop("dropped"), on=[*keys, "cell"], how="left", nulls_equal=True)
        .select(
            *keys,
            bin="cell",
            bin_lower=bounds[0],
            bin_upper=bounds[1],
            count=COUNT.fill_null(0),
            weight=TOTAL.col.fill_null(0),
            avg_confidence=ratio(SCORES.col, TOTAL.col),
            avg_accuracy=accuracy,
            accuracy_low=low,
            accuracy_high=high,
            dropped="dropped",
        )
    )


def wilson(share: pl.Expr, rows: pl.Expr, z: float) -> tuple[pl.Expr, pl.Expr]:
    """Wilson's score interval for a proportion."""
    pull = z**2 / rows
    centre = (share + pull / 2) / (1 + pull)
    half = (pull * (share * (1 - share)).clip(0) + pull.pow(2) / 4).sqrt() / (1 + pull)
    # The clips only undo rounding: the interval always holds the share, within [0, 1].
    return (centre - half).clip(0, share), (centre + half).clip(share, 1)


def curve_keys(columns: Sequence[str]) -> list[str]:
    return [name for name in columns if name not in CURVE_COLUMNS and name != "dropped"]


def curve_errors(table: pl.LazyFrame, by: tuple[Role, ...]) -> pl.DataFrame:
    """The keys, `count`, `ece` and `mce` of a curve. Bins that the keys do not tell apart are pooled."""
    weight, lower, upper = TOTAL.col, pl.col("bin_lower"), pl.col("bin_upper")
    roles = Roles(as_role("avg_confidence"), keys=by)
    keys = roles.key_columns
    cells = (
        table.select(*CURVE_INPUTS, **roles.key_expressions)
        .group_by(*keys, "bin")
        .agg(
            COUNT.cast(pl.Int64).sum(),
            weight.sum(),
            (weight * pl.col("avg_confidence")).sum().alias(SCORES.name),
            (weight * pl.col("avg_accuracy")).sum().alias(OUTCOMES.name),
            differs=(lower.min() != lower.max()) | (upper.min() != upper.max()),
        )
        .collect()
    )
    if cells["differs"].any():
        raise CalframeError(
            "These groups' bins have different edges, as quantile bins do, so they cannot be pooled. "
            "Keep every key, or compute the curve again with only the keys that you want."
        )
    figures = {"count": COUNT.sum(), "ece": ECE, "mce": MCE}
    return roles.name_keys(cells.group_by(keys).agg(**figures).sort(keys)) if by else cells.select(**figures)

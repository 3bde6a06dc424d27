"""Whether two models' calibration errors differ by more than noise."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from calframe.metrics import binned, means
from calframe.metrics.clusters import jackknife_variance
from calframe.metrics.distributions import critical_value
from calframe.metrics.interval import INGREDIENTS

MODEL_METRICS = (binned.ECE, *INGREDIENTS, means.ACCURACY, means.BRIER)
SIDES = ("baseline", "candidate")
DIFFERENCE_COLUMNS: dict[str, pl.DataType] = dict.fromkeys(
    ("ece_baseline", "ece_candidate", "difference", "difference_low", "difference_high"), pl.Float64()
)
CONTEXT_COLUMNS: dict[str, pl.DataType] = {
    f"{figure}_{side}": pl.Float64() for figure in ("accuracy", "brier") for side in SIDES
}

ROUNDING = 1e-12
"""Two sums of the same rows can differ by this much, which must not decide anything."""

_LOW, _HIGH = pl.col("difference_low"), pl.col("difference_high")
VERDICT = (
    pl.when(_HIGH < -ROUNDING)
    .then(pl.lit("better"))
    .when(_LOW > ROUNDING)
    .then(pl.lit("worse"))
    .otherwise(pl.lit("undecided"))
)


@dataclass(frozen=True, eq=False)
class Models:
    """What comparisons need of each model, which the column `part` names."""

    figures: pl.DataFrame
    """The keys, `part`, `count`, `dropped` and `MODEL_METRICS`."""
    shifts: pl.DataFrame | None
    """The keys, `part`, `block` and `shift`, where the models' rows are paired by block."""

    @classmethod
    def together(cls, parts: list[Self]) -> Self:
        shifts = [part.shifts for part in parts if part.shifts is not None]
        return cls(pl.concat(part.figures for part in parts), pl.concat(shifts) if shifts else None)


def differences(models: Models, pairs: pl.DataFrame, keys: list[str], level: float) -> pl.DataFrame:
    """A row for each group and each pair of `baseline` and `candidate`, with null figures for an absent model.

    The interval is widened by how much the two ECEs' biases differ. `difference_ceiling` allows for
    all of the baseline's bias instead, for claims that the candidate is no worse.
    """
    table = models.figures.lazy().select(keys).unique().join(pairs.lazy(), how="cross")
    for side in SIDES:
        figures = models.figures.lazy().select(
            *keys, pl.col("part").alias(side), pl.exclude(*keys, "part").name.suffix(f"_{side}")
        )
        table = table.join(figures, on=[*keys, side], how="left", nulls_equal=True)
    if models.shifts is None:
        variance = pl.col("error_baseline").pow(2) + pl.col("error_candidate").pow(2)
        table = table.with_columns(variance=variance, freedom=float("inf"))
    else:
        paired = _paired_variance(models.shifts.lazy(), pairs.lazy(), keys)
        table = table.join(paired, on=[*keys, *SIDES], how="left", nulls_equal=True)
    difference, half = pl.col("difference"), pl.col("half")
    tail = (1 - level) / 2 / difference.count().over(keys).clip(lower_bound=1)
    bias = pl.col("full_bias_candidate") - pl.col("full_bias_baseline")
    return (
        table.with_columns(difference=pl.col("ece_candidate") - pl.col("ece_baseline"))
        .with_columns(half=critical_value(tail, pl.col("freedom")) * pl.col("variance").sqrt())
        .with_columns(
            difference_low=difference - bias.clip(lower_bound=0) - half,
            difference_high=difference - bias.clip(upper_bound=0) + half,
            difference_ceiling=difference + pl.col("full_bias_baseline") + half,
            dropped=pl.sum_horizontal("dropped_baseline", "dropped_candidate"),
        )
        .collect()
    )


def _paired_variance(shifts: pl.LazyFrame, pairs: pl.LazyFrame, keys: list[str]) -> pl.LazyFrame:
    """The jackknife over the blocks of either model. A block that a model lacks shifts it by nothing."""
    shift = pl.col("shift")
    own = shifts.group_by(*keys, "part").agg(
        blocks=pl.len().cast(pl.Int64), total=pl.when(pl.len() > 1).then(shift.sum()), squares=shift.pow(2).sum()
    )
    shared = (
        shifts.rename({"part": "baseline"})
        .join(pairs, on="baseline", nulls_equal=True)
        .join(shifts.rename({"part": "candidate"}), on=[*keys, "candidate", "block"], nulls_equal=True)
        .group_by(*keys, *SIDES)
        .agg(shared=pl.len(), products=(shift * pl.col("shift_right")).sum())
    )
    blocks = pl.col("blocks") + pl.col("blocks_right") - pl.col("shared").fill_null(0)
    both = pl.col("squares") + pl.col("squares_right")
    squares = both - 2 * pl.col("products").fill_null(0)
    # For identical models this is rounding error, which the square root would magnify.
    squares = pl.when(squares > ROUNDING * both).then(squares).otherwise(0.0)
    return (
        own.rename({"part": "baseline"})
        .join(pairs, on="baseline", nulls_equal=True)
        .join(own.rename({"part": "candidate"}), on=[*keys, "candidate"], nulls_equal=True)
        .join(shared, on=[*keys, *SIDES], how="left", nulls_equal=True)
        .select(
            *keys,
            *SIDES,
            variance=jackknife_variance(pl.col("total_right") - pl.col("total"), squares, blocks),
            freedom=blocks - 1.0,
        )
    )

"""Does a part of the rows differ from its reference, at equal scores? Trends and the slice search share this test.

A difference of ECEs would not do: it moves whenever the mix of scores does. docs/monitoring.md gives the formulas.
"""

import polars as pl

from calframe.core.grids import Dimension
from calframe.core.rows import LOGIT, logit_of
from calframe.core.sums import OBSERVED_VARIANCE, RESIDUAL, SCORES, TOTAL, TOTAL_SQUARED, Sum, ratio
from calframe.core.tally import merge

_REACH = 8
_RESIDUALS = Sum("sum_residual", RESIDUAL)
_RESIDUALS_TWICE_WEIGHTED = Sum("sum_residual_twice_weighted", RESIDUAL, power=2)
DEPARTURE_SUMS = (TOTAL, SCORES, TOTAL_SQUARED, _RESIDUALS, _RESIDUALS_TWICE_WEIGHTED, OBSERVED_VARIANCE)

CHI_SQUARED = pl.col("z1").pow(2) + pl.col("z2").pow(2)
P_VALUE = (-CHI_SQUARED / 2).exp()


def equal_scores(steps: int) -> Dimension:
    """Cells of about equal score, so many to each unit of the logit."""
    size = 2 * _REACH * steps
    return Dimension(((LOGIT + _REACH) * steps).clip(0, size - 1).cast(pl.Int32, wrap_numerical=True), size)


def departures(parts: pl.LazyFrame, pooled: pl.LazyFrame, index: list[str], on: list[str]) -> pl.LazyFrame:
    """For each part: `count`; `z1`, more or less confident; `z2`, sharper or flatter; and `excess`, above 0 if worse.

    `parts` has a row for each `index` and cell. `pooled` has each part together with its reference, by `on` and cell.
    If both are also split by `block`, the variances allow for clusters.
    """
    clustered = "block" in parts.collect_schema()
    own, whole = (
        merge(each, [*by, "cell"], DEPARTURE_SUMS) if clustered else each for each, by in ((parts, index), (pooled, on))
    )
    n, r, q, w2, r2 = (
        each.col for each in (TOTAL, _RESIDUALS, OBSERVED_VARIANCE, TOTAL_SQUARED, _RESIDUALS_TWICE_WEIGHTED)
    )
    all_n, all_r, all_q, all_w2, all_r2 = (pl.col(f"{each.meta.output_name()}_all") for each in (n, r, q, w2, r2))
    f, g, u, v, c = map(pl.col, "fguvc")
    squares, all_squares = (q - 2 * g * r2 + g**2 * w2).clip(0), (all_q - 2 * g * all_r2 + g**2 * all_w2).clip(0)
    rows = all_n**2 / all_w2
    noise = pl.when(rows > 1 + 1e-9).then(all_squares / all_w2 * rows / (rows - 1)).otherwise(0.0)
    rest_error = ratio((all_r - r) ** 2 - (all_q - q), pl.when(f < 1 - 1e-9).then((all_n - n) ** 2)).fill_null(0)
    cells = (
        own.filter(n > 0)
        .join(whole, on=[*on, "cell"], suffix="_all", nulls_equal=True)
        .with_columns(
            f=n / all_n, g=all_r / all_n, c=logit_of((pl.col("sum_score_all") / all_n).clip(0, 1)).clip(-_REACH, _REACH)
        )
        .select(
            *index,
            "cell",
            "count",
            *"fgc",
            u=r - f * all_r,
            v=noise * ((1 - f) ** 2 * w2 + f**2 * (all_w2 - w2).clip(0)),
            # The same without assuming that both vary alike, which rare events need.
            apart=(1 - f) ** 2 * squares + f**2 * (all_squares - squares).clip(0),
            excess=n * (1 - f) * ((r**2 - q) / n**2 - rest_error),
        )
        .with_columns(c=c - ratio((c * v).sum(), v.sum()).over(index).fill_null(0))
    )
    figures = {"count": pl.col("count"), "excess": pl.col("excess")}
    for j, contrast in ((1, pl.lit(1.0)), (2, c)):
        figures |= {f"u{j}": contrast * u, f"v{j}": contrast**2 * v, f"extra{j}": contrast**2 * (pl.col("apart") - v)}
    cells = cells.collect().lazy() if clustered else cells
    table = cells.select(*index, **figures).group_by(index).sum()
    variances = [pl.col(f"v{j}") + pl.col(f"extra{j}").clip(0) / 2 for j in (1, 2)]
    if clustered:
        table = table.join(_between_blocks(cells, parts, pooled, index, on), on=index, nulls_equal=True)
        variances = [variance.clip(lower_bound=pl.col(f"blocks{j}")) for j, variance in enumerate(variances, 1)]
    # A variance this small beside the first is rounding, as when all the scores fall in one cell.
    scores = {
        f"z{j}": pl.when(variance > 1e-12 * variances[0]).then(pl.col(f"u{j}") / variance.sqrt()).otherwise(0.0)
        for j, variance in enumerate(variances, 1)
    }
    return table.select(*index, "count", "excess", **scores)


def _between_blocks(
    cells: pl.LazyFrame, parts: pl.LazyFrame, pooled: pl.LazyFrame, index: list[str], on: list[str]
) -> pl.LazyFrame:
    """Each block's part in the two statistics, squared and summed."""
    weights, residual = cells.select(*index, "cell", *"fgc"), _RESIDUALS.col - pl.col("g") * TOTAL.col
    terms = (
        blocks.join(weights, on=[*by, "cell"], nulls_equal=True).select(
            *index, "block", blocks1=term, blocks2=term * pl.col("c")
        )
        for blocks, by, term in ((parts, index, residual), (pooled, on, -pl.col("f") * residual))
    )
    return (
        pl.concat(terms).group_by(*index, "block").sum().group_by(index).agg(pl.col("blocks1", "blocks2").pow(2).sum())
    )

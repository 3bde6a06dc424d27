"""Whether two models' figures differ by more than noise. docs/methods.md gives the method."""

import math

import polars as pl

from calframe.analysis.comparison.pairing import CONTEXT_METRICS, ModelFigures
from calframe.calls import Evaluation
from calframe.core.reduce import Metric
from calframe.messages.errors import CalframeError, spell_option
from calframe.metrics.clusters import DEGREES_OF_FREEDOM, jackknife_variance
from calframe.metrics.distributions import critical_value, student_tail

SIDES = ("baseline", "candidate")

MAX_COMPARISONS = 2_000_000
"""Pairs of models, over all the groups."""

ROUNDING = 1e-12
"""Two sums of the same rows can differ by this much, which must not decide anything."""

VERDICT = (
    pl.when(pl.col("harm_high") < -ROUNDING)
    .then(pl.lit("better"))
    .when(pl.col("harm_low") > ROUNDING)
    .then(pl.lit("worse"))
    .otherwise(pl.lit("undecided"))
)


def difference_columns(
    metric: Metric, has_runs: bool, has_average: bool
) -> tuple[dict[str, pl.DataType], dict[str, pl.DataType]]:
    """The columns of the metric and its difference, and those of the figures that stand beside it."""
    own = [*(f"{metric.name}_{side}" for side in SIDES), "difference", "difference_low", "difference_high"]
    context = [f"{other.name}_{side}" for other in CONTEXT_METRICS if other != metric for side in SIDES]
    counts = [*(f"runs_{side}" for side in SIDES if has_runs), *(["groups"] if has_average else [])]
    return dict.fromkeys(own, pl.Float64()), {
        **dict.fromkeys(counts, pl.Int64()),
        **dict.fromkeys(context, pl.Float64()),
    }


def compute_differences(
    models: ModelFigures, pairs: pl.DataFrame, evaluation: Evaluation, per_group: bool, *, for_gate: bool = False
) -> pl.DataFrame:
    """A row for each group and each pair of `baseline` and `candidate`, with null figures if one of them is absent.

    `harm_low` to `harm_high` is the interval of the difference, signed so that more is worse. It has Bonferroni's
    correction, and widens by how much the two figures' biases differ. `p_value` allows for both in the same way.

    A gate's upper end claims that the candidate is no worse. So it adds the baseline's whole bias. It needs no
    correction for the number of groups, since every one of them must pass.
    """
    keys, metric = evaluation.keys, models.metric
    own_figures = _with_borrowed_run_noise(models.figures.lazy(), keys)
    table = _list_pairs_in_groups(models.figures, pairs, keys).lazy()
    for side in SIDES:
        named = pl.exclude(*keys, "part").name.suffix(f"_{side}")
        figures = own_figures.select(*keys, pl.col("part").alias(side), named)
        table = table.join(figures, on=[*keys, side], how="left", nulls_equal=True)

    def both(name: str) -> tuple[pl.Expr, pl.Expr]:
        return pl.col(f"{name}_baseline"), pl.col(f"{name}_candidate")

    def change(name: str) -> pl.Expr:
        return both(name)[1] - both(name)[0]

    if models.shifts is None:
        variance = both("variance")[0] + both("variance")[1]
        if "variance_given_outcomes" in models.figures:
            alike = (change("count") == 0) & (change("accuracy").abs() <= ROUNDING)
            variance = variance.clip(
                upper_bound=pl.when(alike).then(pl.sum_horizontal(both("variance_given_outcomes")))
            )
        table = table.with_columns(variance=variance, freedom=pl.min_horizontal(both("freedom")))
    else:
        paired = _paired_variance(models.shifts.lazy(), pairs.lazy(), keys)
        # A few lucky rows show no variance. Only predictions that are the very same truly have none.
        same = pl.all_horizontal(change(name).abs() <= ROUNDING for name in (metric.name, "confidence", "brier"))
        floor = pl.when(same & (pl.col("variance") == 0)).then(0.0).otherwise(pl.max_horizontal(both("floor")))
        table = table.join(paired, on=[*keys, *SIDES], how="left", nulls_equal=True)
        # For the Brier score, one flipped outcome moves the difference by 2|s₁ − s₂|, so the floor is scaled by 4 ×
        # mean((s₁ − s₂)²).
        table = table.with_columns(variance=pl.col("variance") + floor * (4 * pl.col("score_gap")).clip(0, 1))
    limits = ("freedom", *both("most_freedom"))
    freedom = pl.when(pl.all_horizontal(pl.col("^(most_)?freedom(_baseline|_candidate)?$").is_not_null())).then(
        pl.min_horizontal(limits)
    )
    table = _with_run_noise(table.with_columns(freedom=freedom))
    sign, harm = 1 if metric.better == "lower" else -1, pl.col("harm")
    tests = harm.count().over(keys) if per_group else harm.count()

    def half_width(count: pl.Expr) -> pl.Expr:
        width = (
            critical_value((1 - evaluation.spec.level) / 2 / count.clip(1), pl.col("freedom"))
            * pl.col("variance").sqrt()
        )
        return pl.when(harm.is_infinite()).then(0.0).otherwise(width.fill_nan(None))

    if for_gate:
        above = both("bias")[0] + half_width(pl.lit(1))
    else:
        above = half_width(tests) - change("bias").clip(upper_bound=0)
    widest = metric.limits[1] - metric.limits[0]
    low, high = (end.clip(-widest, widest) for end in (harm - change("bias").clip(0) - half_width(tests), harm + above))
    beyond_bias = (
        pl.max_horizontal(harm - change("bias").clip(0), -harm + change("bias").clip(upper_bound=0)) - ROUNDING
    )
    errors = pl.when(harm.is_infinite()).then(math.inf).otherwise((beyond_bias / pl.col("variance").sqrt()).clip(0))
    p_value = pl.when(pl.col("harm_low").is_not_null()).then(
        (2 * tests * student_tail(errors, pl.col("freedom").fill_null(1))).clip(upper_bound=1)
    )
    return (
        table.with_columns(harm=(sign * change(metric.name)).fill_nan(None))
        .with_columns(harm_low=low, harm_high=high, dropped=pl.sum_horizontal(both("dropped")))
        .with_columns(groups=pl.max_horizontal(both("groups")) if evaluation.design.average else None)
        .with_columns(
            # Adding 0.0 turns -0.0 into 0.0.
            difference=sign * harm + 0.0,
            p_value=p_value,
            difference_low=pl.col("harm_low") if sign > 0 else -pl.col("harm_high"),
            difference_high=pl.col("harm_high") if sign > 0 else -pl.col("harm_low"),
        )
        .collect()
    )


def _list_pairs_in_groups(figures: pl.DataFrame, pairs: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """The keys of each group, with each pair of which it has a model."""
    baselines, candidates = (figures.lazy().select(*keys, pl.col("part").alias(side)) for side in SIDES)
    with_baseline = baselines.join(pairs.lazy(), on="baseline", nulls_equal=True)
    with_candidate = candidates.join(pairs.lazy(), on="candidate", nulls_equal=True)
    without_baseline = with_candidate.join(baselines, on=[*keys, "baseline"], how="anti", nulls_equal=True)
    found = pl.concat([with_baseline, without_baseline], how="diagonal").head(MAX_COMPARISONS + 1).collect()
    if found.height > MAX_COMPARISONS:
        raise CalframeError(
            f"{figures['part'].n_unique():,} models in {figures.n_unique(keys):,} groups make more than "
            f"{MAX_COMPARISONS:,} pairs, the limit. Use fewer groups, or fewer models by {spell_option('where')}."
        )
    return found


def _with_borrowed_run_noise(figures: pl.LazyFrame, keys: list[str]) -> pl.LazyFrame:
    """A model with one run is taken to vary as those with several do. If none has, runs add no noise."""
    if "run_variance" not in figures.collect_schema():
        return figures.with_columns(run_spread=0.0, run_variance=0.0, run_freedom=math.inf)
    others = pl.col("run_spread").mean().over(keys).fill_null(0)
    return figures.with_columns(
        pl.col("run_variance").fill_null(others),
        pl.col("run_freedom").fill_null(pl.col("run_freedom").sum().over(keys).clip(1)),
    )


def _with_run_noise(table: pl.LazyFrame) -> pl.LazyFrame:
    """Add the runs' variances to that of the examples, with Satterthwaite's degrees of freedom.

    Those are too many where one model has fewer runs, or borrows its spread. The fewer runs then set them.
    """
    examples, of_examples = pl.col("variance"), pl.col("freedom")
    (first, of_first), (second, of_second) = (
        (pl.col(f"run_variance_{side}"), pl.col(f"run_freedom_{side}")) for side in SIDES
    )
    total = examples + first + second
    welch = total.pow(2) / (examples.pow(2) / of_examples + first.pow(2) / of_first + second.pow(2) / of_second)
    cautious = total / (examples / of_examples + (first + second) / pl.min_horizontal(of_first, of_second))
    is_even = (
        pl.col("run_spread_baseline").is_not_null()
        & pl.col("run_spread_candidate").is_not_null()
        & of_first.is_close(of_second)
    )
    freedom = pl.when(total == examples).then(of_examples).when(is_even).then(welch).otherwise(cautious)
    return table.with_columns(variance=total, freedom=pl.when(of_examples.is_not_null()).then(freedom))


def _paired_variance(shifts: pl.LazyFrame, pairs: pl.LazyFrame, keys: list[str]) -> pl.LazyFrame:
    """The jackknife's variance of each difference, over the blocks of either model.

    A block that a model lacks shifts it by 0.

    `score_gap` is about the mean squared difference of the models' scores; or 1, if the blocks carry no `scores`.
    """
    shift, scores, has_scores = pl.col("shift"), pl.col("scores"), "scores" in shifts.collect_schema()
    shifts = shifts if has_scores else shifts.with_columns(scores=0.0)
    own = shifts.group_by(*keys, "part").agg(
        blocks=pl.len().cast(pl.Int64),
        total=pl.when(pl.len() > 1).then(shift.sum()),
        squares=shift.pow(2).sum(),
        freedom=DEGREES_OF_FREEDOM,
        score_squares=scores.pow(2).sum(),
    )
    shared = (
        shifts.rename({"part": "baseline"})
        .join(pairs, on="baseline", nulls_equal=True)
        .join(shifts.rename({"part": "candidate"}), on=[*keys, "candidate", "block"], nulls_equal=True)
        .group_by(*keys, *SIDES)
        .agg(
            shared=pl.len(),
            products=(shift * pl.col("shift_right")).sum(),
            score_products=(scores * pl.col("scores_right")).sum(),
        )
    )
    score_gap = pl.col("score_squares") + pl.col("score_squares_right") - 2 * pl.col("score_products").fill_null(0)
    blocks = pl.col("blocks") + pl.col("blocks_right") - pl.col("shared").fill_null(0)
    both = pl.col("squares") + pl.col("squares_right")
    squares = both - 2 * pl.col("products").fill_null(0)
    # For identical models this is rounding error, which the square root would magnify.
    squares = pl.when(squares > ROUNDING * both + ROUNDING**2).then(squares).otherwise(0.0)
    return (
        own.rename({"part": "baseline"})
        .join(pairs, on="baseline", nulls_equal=True)
        .join(own.rename({"part": "candidate"}), on=[*keys, "candidate"], nulls_equal=True)
        .join(shared, on=[*keys, *SIDES], how="left", nulls_equal=True)
        .select(
            *keys,
            *SIDES,
            variance=jackknife_variance(pl.col("total_right") - pl.col("total"), squares, blocks),
            freedom=pl.min_horizontal("freedom", "freedom_right"),
            score_gap=score_gap if has_scores else 1.0,
        )
    )

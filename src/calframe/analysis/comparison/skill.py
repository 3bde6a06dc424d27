"""Which models predict worse than others, whatever their ECE.

A model that always gives the base rate is well calibrated.
"""

import polars as pl

from calframe.analysis.comparison.differences import SIDES, VERDICT, compute_differences
from calframe.analysis.comparison.pairing import ModelFigures
from calframe.calls import Evaluation
from calframe.core.columns import describe_groups
from calframe.messages.errors import pluralize, quote, warn
from calframe.messages.suggestions import Fix, suggest
from calframe.values.keys import as_display_text


def find_worse_on_brier(models: ModelFigures, preferences: pl.DataFrame, evaluation: Evaluation) -> pl.DataFrame:
    """The preferences whose candidate has a worse Brier score beyond noise, with both scores, the widest gap first.

    `preferences` has the keys, a `candidate`, and a `baseline` that it was preferred to.
    """
    index = [*evaluation.keys, *SIDES]
    if models.skill is None or preferences.is_empty():
        return preferences.clear()
    table = compute_differences(models.skill, preferences.select(SIDES).unique(), evaluation, per_group=True)
    worse = table.filter(VERDICT == "worse").join(preferences, on=index, how="semi", nulls_equal=True)
    return worse.sort("difference", *index, descending=[True, *[False] * len(index)])


def warn_if_less_skilful(
    models: ModelFigures, preferences: pl.DataFrame, evaluation: Evaluation, won: str, *, suggests: bool = True
) -> None:
    """Warn if a preferred model has a worse Brier score. `won` says how it was preferred, such as "ranks first"."""
    if (worse := find_worse_on_brier(models, preferences, evaluation)).is_empty():
        return
    keys, first = evaluation.keys, worse.row(0, named=True)
    others = worse["candidate"].n_unique() - 1
    where = describe_groups(worse.select(keys).unique().sort(keys), models.figures.n_unique(keys))
    warn(
        f"{quote(first['candidate'])} {won} by ECE, but its Brier score is worse beyond noise{where}: "
        f"{first['brier_candidate']:.4g} against {first['brier_baseline']:.4g} for {quote(first['baseline'])}. "
        + (f"The same goes for {pluralize(others, 'more model')}. " if others else "")
        + "A model can be well calibrated and still be uninformative."
        + (
            suggest(Fix("To compare Brier scores instead", {"metric": "brier"}), try_first=False)
            if suggests and evaluation.has_rows
            else ""
        )
    )


def find_outdone_models(brier: ModelFigures, discrimination: ModelFigures, evaluation: Evaluation) -> pl.DataFrame:
    """Each model that is less skilful than another beyond noise, with its widest such gap as a struct `outdone`.

    Skill is judged by the Brier score and by `discrimination`, which is AUC for risks and accuracy for answers. The
    Brier score alone would favour a constant over sharp risks that only need recalibrating. It would also favour a
    model that is nearly always wrong and says so.
    """
    on_brier, on_discrimination = _find_defeats(brier, evaluation), _find_defeats(discrimination, evaluation)
    if discrimination.metric.name == "accuracy":
        less_accurate = on_discrimination.select(by="part", part="by")
        on_brier = on_brier.join(less_accurate, on=["part", "by"], how="anti", nulls_equal=True)
    widest = pl.concat([on_discrimination, on_brier]).unique("part", keep="first")
    return widest.select(
        "part", outdone=pl.struct("metric", "own", "other", by=as_display_text(pl.col("by"), widest["by"].dtype))
    )


def _find_defeats(models: ModelFigures, evaluation: Evaluation) -> pl.DataFrame:
    """Each model as `part`, one that it is beaten `by`, the `metric`, and their figures `own` and `other`.

    The widest come first.
    """
    name, parts = models.metric.name, models.figures.select("part").sort("part").with_row_index("at")
    pairs = parts.join(parts, how="cross").filter(pl.col("at") < pl.col("at_right"))
    table = compute_differences(
        models, pairs.select(baseline="part", candidate="part_right"), evaluation, per_group=True
    )
    sides = {"worse": ("candidate", "baseline"), "better": SIDES}
    return pl.concat(
        table.filter(VERDICT == verdict).select(
            part=loser, by=winner, metric=pl.lit(name), own=f"{name}_{loser}", other=f"{name}_{winner}"
        )
        for verdict, (loser, winner) in sides.items()
    ).sort(-(pl.col("own") - pl.col("other")).abs(), "by")

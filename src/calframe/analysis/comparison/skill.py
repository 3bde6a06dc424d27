"""Which models predict worse than others, whatever their ECE. Always saying the base rate is well calibrated."""

import polars as pl

from calframe.analysis.comparison.differences import SIDES, VERDICT, differences
from calframe.analysis.comparison.pairing import Models
from calframe.core.columns import describe_groups
from calframe.engine import Evaluation
from calframe.errors import pluralize, quote, warn
from calframe.suggestions import Fix, suggest
from calframe.values.keys import as_display_text


def less_skilful(models: Models, preferences: pl.DataFrame, evaluation: Evaluation) -> pl.DataFrame:
    """`preferences` has the keys, a `candidate` and a `baseline` that it is preferred to.

    Gives those whose candidate has the worse Brier score beyond noise, with both scores, the widest gap first.
    """
    index = [*evaluation.keys, *SIDES]
    if models.skill is None or preferences.is_empty():
        return preferences.clear()
    table = differences(models.skill, preferences.select(SIDES).unique(), evaluation, per_group=True)
    worse = table.filter(VERDICT == "worse").join(preferences, on=index, how="semi", nulls_equal=True)
    return worse.sort("difference", *index, descending=[True, *[False] * len(index)])


def warn_if_less_skilful(
    models: Models, preferences: pl.DataFrame, evaluation: Evaluation, won: str, *, suggests: bool = True
) -> None:
    """`won` says how the candidate was preferred, such as "ranks first"."""
    if (worse := less_skilful(models, preferences, evaluation)).is_empty():
        return
    keys, first = evaluation.keys, worse.row(0, named=True)
    others = worse["candidate"].n_unique() - 1
    where = describe_groups(worse.select(keys).unique().sort(keys), models.figures.n_unique(keys))
    warn(
        f"{quote(first['candidate'])} {won} by ECE, but its Brier score is worse beyond noise{where}: "
        f"{first['brier_candidate']:.4g} against {first['brier_baseline']:.4g} for {quote(first['baseline'])}. "
        + (f"The same goes for {pluralize(others, 'more model')}. " if others else "")
        + "A model can be well calibrated and say little."
        + (
            suggest(Fix("To compare Brier scores instead", {"metric": "brier"}), try_first=False)
            if suggests and evaluation.has_rows
            else ""
        )
    )


def outdone_models(brier: Models, sorting: Models, evaluation: Evaluation) -> pl.DataFrame:
    """Each `part` that is less skilful than another beyond noise, with the widest such gap as a struct `outdone`.

    Skill is the Brier score, and `sorting`: AUC for risks, accuracy for answers. The Brier score alone would favour
    a constant over sharp risks that only need a map, and a model that is nearly always wrong, and says so.
    """
    on_brier, on_sorting = _losses(brier, evaluation), _losses(sorting, evaluation)
    if sorting.metric.name == "accuracy":
        less_accurate = on_sorting.select(by="part", part="by")
        on_brier = on_brier.join(less_accurate, on=["part", "by"], how="anti", nulls_equal=True)
    widest = pl.concat([on_sorting, on_brier]).unique("part", keep="first")
    return widest.select(
        "part", outdone=pl.struct("metric", "own", "other", by=as_display_text(pl.col("by"), widest["by"].dtype))
    )


def _losses(models: Models, evaluation: Evaluation) -> pl.DataFrame:
    """`part`, a model that it is beaten `by`, the `metric`, and their figures `own` and `other`; the widest first."""
    name, parts = models.metric.name, models.figures.select("part").sort("part").with_row_index("at")
    pairs = parts.join(parts, how="cross").filter(pl.col("at") < pl.col("at_right"))
    table = differences(models, pairs.select(baseline="part", candidate="part_right"), evaluation, per_group=True)
    sides = {"worse": ("candidate", "baseline"), "better": SIDES}
    return pl.concat(
        table.filter(VERDICT == verdict).select(
            part=loser, by=winner, metric=pl.lit(name), own=f"{name}_{loser}", other=f"{name}_{winner}"
        )
        for verdict, (loser, winner) in sides.items()
    ).sort(-(pl.col("own") - pl.col("other")).abs(), "by")

"""The report's sentences. Each puts into words a verdict that the tables also show."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from calframe.analysis.review.review import Review
from calframe.messages.errors import pluralize
from calframe.metrics.catalogue import metric_title

_MANY_ON_EDGES = 0.02
_MOST_WEAK_SPOTS_IN_WORDS = 6


def describe_recommendation(review: Review) -> list[str]:
    """Which model to choose, and why. It need not be the first in rank, or the best calibrated."""
    models, chosen, metric = review.models.drop_nulls("rank").to_dicts(), review.recommended, review.metric
    if not models or review.kind.is_matched:
        return []
    first, by = models[0], metric_title(metric)
    if len(models) == 1:
        return [] if chosen else [f"{first['model']} cannot be shown to have skill: {_describe_lack_of_skill(first)}."]
    leads = "comes first" if models[1]["rank"] > 1 else "shares first place"
    passed_over = f"{first['model']} {leads} by {by}, but {_describe_lack_of_skill(first)}."
    if chosen is None:
        return ["No model can be recommended as it stands.", passed_over]
    best = f"{chosen['model']} is the one to choose"
    if chosen["model"] != first["model"]:
        return [f"{best}: every model ranked above it falls short on skill.", passed_over]
    equals = [model["model"] for model in models[1:] if model["rank"] == 1]
    if equals:
        reason = f"its {by}, {chosen[metric]:.4g}, is no different from that of {join_names(equals)}. None has a "
        sentences = [f"{best}: {reason}better Brier score, and no model is more skilful beyond noise."]
    else:
        sentences = [f"{best}: it has the best {by}, {chosen[metric]:.4g}, and no model is more skilful beyond noise."]
    if rivals := [name for name in review.rivals if name not in equals]:
        sentences.append(f"These data cannot tell it from {join_names(rivals)} by {by}.")
        if review.could_be_paired:
            sentences.append("If the models share examples, pairing them by an id column may break the tie.")
    return sentences


def _describe_lack_of_skill(model: dict[str, Any]) -> str:
    """A clause that starts with "its"."""
    if not (outdone := model["outdone"]):
        return "its AUC is not clearly above 0.5"
    return (
        f"its {metric_title(outdone['metric'])} is worse beyond noise: {outdone['own']:.4g} against "
        f"{outdone['other']:.4g} for {outdone['by']}"
    )


def describe_calibration(review: Review) -> list[str]:
    """Which models are the best and the worst calibrated, and how sure that is."""
    models = review.models.drop_nulls("ece").sort("ece_rank", "model").to_dicts()
    best = models[0]
    figure = f"an expected calibration error (ECE) of {_format_ece(best['ece'], review)}"
    if best["ece_low"] is not None:
        figure += f" (interval {_format_ece(best['ece_low'], review)} to {_format_ece(best['ece_high'], review)})"
    figure += f"; {_describe_direction(best, review)}."
    if len(models) == 1:
        return [
            f"{best['model']} was judged on {pluralize(best['count'], 'row')}, and has {figure}",
            *_describe_recall(models),
        ]
    if tied := [model["model"] for model in models[1:] if model["ece_tied_with_best"]]:
        standing, lead = "has the lowest ECE", f"These data cannot tell it from {join_names(tied)}."
    else:
        standing, others = "is the best calibrated", "the other" if len(models) == 2 else "each of the others"
        clear = best["ece_rank_high"] == 1
        lead = f"Its lead over {others} is beyond noise." if clear else "No other model could be the best."
    sentences = [f"{best['model']} {standing} of the {len(models)}, with {figure}", lead, *_describe_recall(models)]
    if not (worst := models[-1])["ece_tied_with_best"]:
        highest = _format_ece(worst["ece"], review)
        sentences.append(f"{worst['model']} has the highest ECE, {highest}; {_describe_direction(worst, review)}.")
    if best["outdone"]:
        sentences.insert(
            2, f"Calibration is not skill, and {best['model']} is not the best, since {_describe_lack_of_skill(best)}."
        )
    return [*sentences, _describe_stability(review)]


def _format_ece(value: float, review: Review) -> str:
    return f"{value:.4f}" if review.rare else f"{value:.3f}"


def _describe_direction(model: dict[str, Any], review: Review) -> str:
    claimed, achieved = (f"{model[name]:.{2 if review.rare else 1}%}" for name in ("confidence", "accuracy"))
    risk, direction = review.kind.is_event, model["direction"]
    if direction in ("overconfident", "underconfident"):
        word = review.kind.directions[direction]
        if risk:
            return f"it {word}: it predicts {claimed} and {achieved} is observed"
        return f"it is {word}: it claims {claimed} and achieves {achieved}"
    return {
        "within noise": "its error is within noise",
        "mixed": "its scores are too high in places and too low in others",
        None: "there are too few clusters to tell its error from noise",
    }[direction]


def _describe_recall(models: list[dict[str, Any]]) -> Iterator[str]:
    if models[0].get("recall") is None:
        return
    best, most_complete = models[0], max(models, key=lambda model: model["recall"] or 0)
    found = f"{best['model']} finds {pluralize(round(best['found']), 'object')}, a recall of {best['recall']:.1%}"
    other = (
        f", and {most_complete['model']} finds {round(most_complete['found']):,}, a recall of "
        f"{most_complete['recall']:.1%}"
    )
    both = found if most_complete is best else found + other
    yield f"Calibration says nothing of what is missed: {both}."


def _describe_stability(review: Review) -> str:
    """Whether the order by ECE holds under other bins."""
    rankings = review.rankings
    winners = rankings.filter(rank=1).unique("setting", maintain_order=True)
    if rankings.select("model", "rank").n_unique() == rankings["model"].n_unique():
        return f"The order by ECE is the same under all {winners.height} ways of binning that were tried."
    others = winners.filter(pl.col("model") != winners["model"][0])
    if others.is_empty():
        return f"{winners['model'][0]} has the lowest ECE under all {winners.height} ways of binning that were tried."
    return f"The order by ECE depends on the bins: with {others['setting'][0]}, {others['model'][0]} comes first."


def describe_weak_spots(review: Review) -> list[str]:
    """Each model's strongest finding, best model first."""
    firsts = review.found.unique("model", keep="first", maintain_order=True)
    strongest = review.models.select("model").join(firsts, on="model", maintain_order="left")
    if strongest.is_empty():
        return ["None was found: no slice that was searched is worse calibrated than the rest by enough to matter."]
    sentences = [
        f"{row['model']} is worse where {row['slice']}: ECE {_format_ece(row['ece'], review)} on "
        f"{pluralize(row['count'], 'row')}, against {_format_ece(row['ece_rest'], review)} on the rest."
        + ("" if row["shift"] is None else f" At equal scores its shift is {row['shift']:+.2f} logits.")
        for row in strongest.head(_MOST_WEAK_SPOTS_IN_WORDS).to_dicts()
    ]
    if review.trend is not None and "incomplete" in review.trend["status"]:
        sentences.append("Some periods are incomplete, so a weak spot in time may only show that labels are late.")
    if strongest.height > _MOST_WEAK_SPOTS_IN_WORDS:
        sentences.append(f"{strongest.height - _MOST_WEAK_SPOTS_IN_WORDS} more are listed below.")
    if others := review.models.height - strongest.height:
        sentences.append(f"None was found in {pluralize(others, 'other model')}.")
    return sentences


def describe_cautions(review: Review) -> list[str]:
    crowded = review.models.filter(pl.col("on_edges") > _MANY_ON_EDGES).sort("on_edges", descending=True)
    sentences = []
    if review.rebinned:
        sentences.append(
            "The events are rare, so these ECEs are on logit bins. summary's are on uniform bins, and will differ "
            "unless it is given --bins logit."
        )
    if crowded.height:
        sentences.append(
            f"Many scores sit on bin edges: {crowded['on_edges'][0]:.0%} for {crowded['model'][0]}"
            f"{f', and over {_MANY_ON_EDGES:.0%} for {crowded.height - 1} more' if crowded.height > 1 else ''}. "
            "Tools put such scores in different bins, so their ECEs will disagree with these."
        )
    if dropped := int(review.models["dropped"].sum()):
        whose = (f"{name} {count:,}" for name, count in review.models.select("model", "dropped").rows() if count)
        each = f": {', '.join(whose)}" if review.models.height > 1 else ""
        sentences.append(f"{pluralize(dropped, 'bad row')} had to be left out{each}.")
    return sentences


def join_names(names: Sequence[str], last: str = "or") -> str:
    separator = "; " if any("," in name for name in names) else ", "
    if len(names) > 4:
        return f"{separator.join(names[:3])} {last} {len(names) - 3} more"
    return names[0] if len(names) == 1 else f"{separator.join(names[:-1])} {last} {names[-1]}"

"""The report's opening sentences, read off its figures."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from calframe.errors import counted
from calframe.page.review import Review

_MANY_ON_EDGES = 0.02
_MODELS_IN_WORDS = 8
_DIRECTIONS = {
    "within noise": "its error is within noise",
    "overconfident": "it is overconfident",
    "underconfident": "it is underconfident",
    "mixed": "it is overconfident at some scores and underconfident at others",
    None: "there are too few clusters to tell its error from noise",
}


def findings(review: Review) -> list[str]:
    models = review.summary.drop_nulls("ece").to_dicts()
    best = models[0]
    interval = (
        ""
        if best["ece_low"] is None
        else f" ({review.level * 100:g}% interval {best['ece_low']:.3f} to {best['ece_high']:.3f})"
    )
    figure = f"an expected calibration error (ECE) of {best['ece']:.3f}{interval}; {_DIRECTIONS[best['direction']]}."
    if len(models) == 1:
        return [f"{best['model']} was judged on {counted(best['count'], 'row')}, and has {figure}"]
    return [
        f"{best['model']} is the best calibrated of the {len(models)}, with {figure}",
        *_lead(review, best["model"]),
        *_context(models),
        _stability(review),
    ]


def _lead(review: Review, best: str) -> Iterator[str]:
    assert review.pairs is not None
    rivals = pl.when(baseline=best).then("candidate").otherwise("baseline")
    pairs = review.pairs.filter((pl.col("baseline") == best) | (pl.col("candidate") == best)).drop_nulls("difference")
    tied = pairs.filter(verdict="undecided").select(rivals).to_series().to_list()
    if not tied:
        yield f"Its lead over {'the other' if pairs.height == 1 else 'each of the others'} is beyond noise."
    elif len(tied) == pairs.height:
        yield f"Its lead is within noise: these data cannot tell it from {_names(tied, 'or')}."
    else:
        yield (
            f"Its lead over {_names(tied, 'and')} is within noise; "
            f"over the other {pairs.height - len(tied)} it is beyond noise."
        )


def _context(models: list[dict[str, Any]]) -> Iterator[str]:
    best, worst = models[0], models[-1]
    yield f"{worst['model']} has the highest ECE, {worst['ece']:.3f}; {_DIRECTIONS[worst['direction']]}."
    sharpest = min(models, key=lambda model: model["brier"])
    if sharpest["brier"] < best["brier"]:
        yield (
            f"Calibration is not skill: {sharpest['model']} has the best Brier score, {sharpest['brier']:.3f} against "
            f"{best['brier']:.3f} for {best['model']}, "
            f"and an accuracy of {sharpest['accuracy']:.1%} against {best['accuracy']:.1%}."
        )


def _stability(review: Review) -> str:
    rankings = review.rankings
    winners = rankings.filter(rank=1).unique("setting", maintain_order=True)
    if rankings.select("model", "rank").n_unique() == rankings["model"].n_unique():
        return f"The ranking is the same under all {winners.height} ways of binning that were tried."
    others = winners.filter(pl.col("model") != winners["model"][0])
    if others.is_empty():
        return (
            f"{winners['model'][0]} comes first under all {winners.height} ways of binning that were tried, "
            "though the order behind it changes."
        )
    return f"The ranking depends on the bins: with {others['setting'][0]}, {others['model'][0]} comes first."


def weak_spots(review: Review) -> list[str]:
    """Where each model is worst: its worst slice or, with none to show, its worst bin."""
    models = review.summary.drop_nulls("ece")["model"].to_list()
    sentences = [
        _worst_slice(review.slices, model) if review.slices is not None else _worst_bin(review.curve, model)
        for model in models[:_MODELS_IN_WORDS]
    ]
    rest = len(models) - _MODELS_IN_WORDS
    return sentences + ([f"The other {rest} are shown below."] if rest > 0 else [])


def _worst_slice(slices: pl.DataFrame, model: str) -> str:
    worst = slices.filter(model=model).row(0, named=True)
    if not worst["ece_low"]:
        return f"{model} has no slice whose error stands out from noise."
    caveat = "" if worst["flagged"] else ", which among so many slices could be chance"
    value = "null" if worst["value"] is None else worst["value"]
    return (
        f"{model} is worst where {worst['column']} is {value}: "
        f"ECE {worst['ece']:.3f} on {counted(worst['count'], 'row')}{caveat}."
    )


def _worst_bin(curve: pl.DataFrame, model: str) -> str:
    confidence = pl.col("avg_confidence")
    # By the gap that is left beyond the interval, or a bin of three rows would always win.
    beyond = pl.max_horizontal(pl.col("accuracy_low") - confidence, confidence - pl.col("accuracy_high"))
    bins = curve.filter(beyond > 0, model=model).sort(beyond, descending=True)
    if bins.is_empty():
        return f"{model} has no bin whose accuracy is clearly off its confidence."
    worst = bins.row(0, named=True)
    return (
        f"{model} is worst for scores from {worst['bin_lower']:.2f} to {worst['bin_upper']:.2f}: it claims "
        f"{worst['avg_confidence']:.1%} and achieves {worst['avg_accuracy']:.1%}, on {counted(worst['count'], 'row')}."
    )


def cautions(review: Review) -> list[str]:
    crowded = review.summary.filter(pl.col("on_edges") > _MANY_ON_EDGES).sort("on_edges", descending=True)
    said = list(review.warnings)
    if crowded.height:
        said.append(
            f"Many scores sit on bin edges: {crowded['on_edges'][0]:.0%} for {crowded['model'][0]}"
            f"{f', and over {_MANY_ON_EDGES:.0%} for {crowded.height - 1} more' if crowded.height > 1 else ''}. "
            "Tools put such scores in different bins, so their ECEs will disagree with these."
        )
    if dropped := int(review.summary["dropped"].sum()):
        said.append(f"{counted(dropped, 'bad row')} had to be left out; the last section says whose.")
    return said


def _names(names: Sequence[str], last: str) -> str:
    if len(names) > 4:
        return f"{', '.join(names[:3])} {last} {len(names) - 3} more"
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} {last} {names[-1]}"

"""Recognising the usual column names when the options do not give them."""

import re
from dataclasses import replace

import polars as pl

from calframe.cli.options import Layout
from calframe.errors import CalframeError, listed, note, shown

# Names are compared in lower case, without spaces, dashes or underscores.
_SCORES = [
    "score",
    "confidence",
    "conf",
    "prob",
    "probability",
    "proba",
    "yprob",
    "yproba",
    "yscore",
    "predprob",
    "maxprob",
    "confidencescore",
]
_OUTCOMES = ["correct", "iscorrect", "matched", "ismatched", "match", "ismatch", "hit", "tp", "istp", "truepositive"]
_LABELS = ["truelabel", "ytrue", "label", "target", "gt", "gtlabel", "groundtruth", "truth", "actual", "trueclass", "y"]
_PREDICTIONS = [
    "predlabel",
    "ypred",
    "predicted",
    "prediction",
    "pred",
    "predictedlabel",
    "predclass",
    "predictedclass",
    "yhat",
]
_PROBS = ["probs", "probabilities", "probas", "prob", "probability", "proba", "yprob", "yproba", "softmax"]
_LOGITS = ["logits", "logit", "logprobs"]


def completed(layout: Layout, schema: pl.Schema) -> Layout:
    """Fill in what the user left out, and say so. Where two columns could be meant, ask."""
    _refuse_conflicts(layout)
    guessed = _with_outcome(_with_score(layout, schema), schema)
    chosen = [
        f"--{name} {shown(value[0] if isinstance(value, list) else value)}"
        for name, value in vars(guessed).items()
        if value != getattr(layout, name) and value not in (name, [name])
    ]
    if chosen:
        note(f"Going by the columns' names, using {' '.join(chosen)}.")
    return guessed


def _refuse_conflicts(layout: Layout) -> None:
    for names in (
        ("score", "probs", "logits"),
        ("correct", "target", "predicted", "positive"),
        ("correct", "target", "label"),
    ):
        given = [f"--{name}" for name in names if getattr(layout, name) is not None]
        if len(given) > 1:
            raise CalframeError(f"{given[0]} and {given[1]} cannot be combined. Give one of them.")


def _with_score(layout: Layout, schema: pl.Schema) -> Layout:
    if layout.score or layout.probs or layout.logits:
        return layout
    lists = [name for name, dtype in schema.items() if dtype.is_nested()]
    numbers = [name for name in schema if name not in lists]
    if not (layout.classwise or layout.classes) and (score := _one("--score", _SCORES, numbers)):
        return replace(layout, score=[score])
    probs, logits = _one("--probs", _PROBS, lists), _one("--logits", _LOGITS, schema.names())
    if probs and logits:
        raise CalframeError(
            f"Either {shown(probs)} or {shown(logits)} could hold the scores. Pass --probs or --logits."
        )
    if not (probs or logits):
        raise CalframeError(
            f"There is no column 'score'. Name the scores with --score, --probs or --logits. {_columns(schema)}"
        )
    return replace(layout, probs=probs, logits=logits)


def _with_outcome(layout: Layout, schema: pl.Schema) -> Layout:
    if layout.correct or layout.target:
        return layout
    names = schema.names()
    wants_label = layout.label or layout.predicted or layout.positive is not None or has_vectors(layout, schema)
    if not wants_label and (correct := _one("--correct", _OUTCOMES, names)):
        labels, predictions = _like(_LABELS, names), _like(_PREDICTIONS, names)
        if _plain(correct) != "correct" and labels and predictions:
            raise CalframeError(
                f"The outcome could be {shown(correct)}, or whether {shown(labels[0])} equals "
                f"{shown(predictions[0])}. Pass --correct, or --label with --predicted."
            )
        return replace(layout, correct=correct)
    label = layout.label or _one("--label", _LABELS, names)
    if label and (layout.predicted or layout.positive is not None or layout.probs or layout.logits):
        return replace(layout, label=label)
    predicted = _one(
        "--predicted", _PREDICTIONS, [name for name in names if name not in (label, *(layout.score or ()))]
    )
    if label and predicted:
        return replace(layout, label=label, predicted=predicted)
    if label:
        raise CalframeError(
            f"{shown(label)} alone does not say which rows were right: it may even be the prediction. Pass --correct "
            f"for an outcome column, --label with --predicted, or --label with --positive VALUE. {_columns(schema)}"
        )
    if wants_label:
        raise CalframeError(f"Name the column of true classes with --label. {_columns(schema)}")
    raise CalframeError(
        "There is no column 'correct'. Name the outcome with --correct or --target, or with --label and "
        f"--predicted or --positive. {_columns(schema)}"
    )


def has_vectors(layout: Layout, schema: pl.Schema) -> bool:
    """Whether --probs or --logits names class vectors rather than one number a row."""
    column = layout.probs or layout.logits
    return column is not None and not (column in schema and schema[column].is_numeric() and not layout.classwise)


def _one(flag: str, usual: list[str], names: list[str]) -> str | None:
    """The default name wins outright; any other must be alone."""
    found = _like(usual, names)
    default = flag.removeprefix("--") if flag in ("--score", "--correct") else None
    if default in found:
        return default
    if len(found) > 1:
        raise CalframeError(f"Any of the columns {listed(found)} could be meant. Choose one with {flag}.")
    return found[0] if found else None


def _like(usual: list[str], names: list[str]) -> list[str]:
    return [name for name in names if _plain(name) in usual]


def _plain(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name.casefold())


def _columns(schema: pl.Schema) -> str:
    return f"The columns are {listed(schema, 30)}."

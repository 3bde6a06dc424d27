"""From the layout options to a dump with scores and outcomes."""

from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from calframe.adapters.binary import Agreement, Sigmoid, is_numberlike
from calframe.adapters.classes import OneVsRest, TopLabel
from calframe.adapters.patterns import is_pattern, matching_columns
from calframe.adapters.stacking import StackModels
from calframe.adapters.vectors import Vectors
from calframe.api.inputs import peek
from calframe.api.layouts import with_vectors
from calframe.cli.guessing import has_vectors
from calframe.cli.options import Layout
from calframe.core.columns import col
from calframe.core.steps import Step
from calframe.errors import CalframeError, listed, shown, warn
from calframe.io.dump import Dump

_SAMPLE_ROWS = 100_000


@dataclass(frozen=True)
class Reading:
    """A dump, and the arguments that read it."""

    dump: Dump
    columns: dict[str, str] = field(default_factory=dict)
    """`score`, and `correct` or `target`."""
    added_key: str | None = None
    description: str = ""


def read_as(layout: Layout, dump: Dump) -> Reading:
    """`layout` must have been completed."""
    if has_vectors(layout, dump.schema):
        return _from_vectors(layout, dump)
    if layout.classwise or layout.classes:
        raise CalframeError("--classwise and --classes need class vectors: pass --probs or --logits.")
    dump, outcome, about_outcome = _outcome(layout, dump)
    wanted = layout.score or [layout.probs or "score"]
    step: Step | None = Sigmoid(layout.logits) if layout.logits else None
    if len(wanted) > 1 or is_pattern(wanted[0], dump.schema):
        besides = [*outcome.values(), layout.label or "", layout.predicted or ""]
        step = StackModels(tuple(matching_columns(wanted, dump.schema, besides)))
    return Reading(
        dump.then(step) if step else dump,
        {"score": "score" if step else wanted[0], **outcome},
        "model" if isinstance(step, StackModels) else None,
        f"Score: {step.description if step else wanted[0]}. Outcome: {about_outcome}.",
    )


def _from_vectors(layout: Layout, dump: Dump) -> Reading:
    if layout.label is None or layout.predicted or layout.positive is not None:
        raise CalframeError(
            "Class vectors take their outcome from --label alone. For one class, add --classwise --where 'class = 1'."
        )
    classes = layout.classes.split(",") if layout.classes else None
    vectors = Vectors.of(dump.schema, layout.probs, layout.logits, layout.label, classes)
    step = OneVsRest(vectors) if layout.classwise else TopLabel(vectors)
    description = f"Score: {step.description}. True class: {layout.label}."
    return Reading(with_vectors(dump, step), {}, "class" if layout.classwise else None, description)


def _outcome(layout: Layout, dump: Dump) -> tuple[Dump, dict[str, str], str]:
    if layout.target:
        return dump, {"target": layout.target}, f"{layout.target} (soft target)"
    if layout.correct:
        return dump, {"correct": layout.correct}, layout.correct
    assert layout.label is not None
    dump = dump.reading([layout.label, *([layout.predicted] if layout.predicted else [])])
    if layout.predicted:
        step, kind = Agreement(f"{layout.label} = {layout.predicted}", layout.label, layout.predicted), ""
        _check_predictions(dump, step, layout)
    else:
        # A lone probability or logit is, by every library's convention, that of class 1.
        if layout.positive is None and not set(seen := _values(dump, layout.label)) <= {-1, 0, 1}:
            raise CalframeError(
                f"One number a row is the score of one class, but {shown(layout.label)} holds {listed(seen)}. "
                "Say which with --positive."
            )
        text = "1" if layout.positive is None else layout.positive
        value = _as_label(text, dump.schema[layout.label])
        step, kind = Agreement(f"{layout.label} = {text}", layout.label, positive=value), " (positive-class)"
        if not _ever(dump, step) and (seen := _values(dump, layout.label)):
            raise CalframeError(
                f"The positive class {shown(text)} never occurs in {shown(layout.label)}, whose values include "
                f"{listed(seen)}. Give one of them as --positive."
            )
    return dump.then(step), {"correct": step.name}, step.name + kind


def _as_label(text: str, dtype: pl.DataType) -> str | float:
    from calframe.io.text_types import TRUTH_WORDS

    parsers: tuple[Callable[[str], float], ...] = (int, float) if is_numberlike(dtype) else ()
    for parse in parsers:
        try:
            return parse(TRUTH_WORDS.get(text.lower(), text))
        except ValueError:
            continue
    return text


def _check_predictions(dump: Dump, step: Agreement, layout: Layout) -> None:
    label, predicted = step.inputs
    mixed = is_numberlike(dump.schema[label]) != is_numberlike(dump.schema[predicted])
    agree = _ever(dump, step)
    # In a text file, one stray word is enough to make a column of numbers text.
    if (mixed and not (agree and dump.is_text)) or not agree:
        labels, predictions = _values(dump, label), _values(dump, predicted)
        seen = f"{shown(label)} holds {listed(labels, 6)}, and {shown(predicted)} holds {listed(predictions, 6)}."
        if mixed and labels and predictions:
            raise CalframeError(f"Numbers cannot be compared with text: {seen} Write both the same way.")
        if labels and predictions:
            warn(f"No prediction equals its label: {seen}")
    for score in layout.score or ():
        if score in dump.schema and dump.schema[score].is_float():
            _doubt_positive_class(dump, score, predicted)


def _doubt_positive_class(dump: Dump, score: str, predicted: str) -> None:
    """With two classes the top label's confidence is never under a half, and P(class 1) often is."""
    highest = peek(
        dump, lambda rows: rows.head(_SAMPLE_ROWS).group_by(col(predicted).alias("class")).agg(top=col(score).max())
    )
    if highest.height == 2 and ((tops := highest["top"]) <= 0.5).any() and (tops > 0.5).any():
        warn(
            f"{shown(score)} is never above 0.5 for one predicted class, so it looks like the other class's "
            "probability and not the prediction's confidence. If so, pass --positive in place of --predicted."
        )


def _ever(dump: Dump, step: Agreement) -> bool:
    return not peek(dump, lambda rows: step.apply(rows).select(col(step.name)).filter(pl.first()).head(1)).is_empty()


def _values(dump: Dump, column: str) -> list[object]:
    found = peek(dump, lambda rows: rows.head(_SAMPLE_ROWS).select(col(column)).unique())
    return found.to_series().drop_nulls().sort().to_list()

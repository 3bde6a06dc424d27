"""Outcomes from a label: whether it equals a prediction, or the positive class."""

from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.columns import Role, as_role, col, sql_name
from calframe.layouts.agreement import Agreement, label_or_null
from calframe.layouts.kinds import CONFIDENCE, RISK
from calframe.layouts.layout import Evidence, Layout, Named, ValueCheck
from calframe.messages.errors import CalframeError, quote, quote_list, spell_option, warn
from calframe.messages.suggestions import Fix, suggest
from calframe.values.class_names import categories_of, has_word_names, name_class
from calframe.values.keys import align_keys, as_label, is_numberlike, is_text
from calframe.values.numbers import is_missing
from calframe.values.sql.syntax import spell_text
from calframe.values.text import as_float
from calframe.values.truth import TRUTH_WORDS, as_outcome

_FIRST_ROWS = 100_000


def with_outcome_from_labels(layout: Layout, named: Named, schema: pl.Schema) -> Layout:
    """Add the step that turns a label into the outcome, and the checks of that reading."""
    label, *others = named["label"]
    if others or schema[label].is_nested():
        raise CalframeError(
            f"Several labels per row need class vectors. Pass {spell_option('probs')} or {spell_option('logits')}, "
            f"and {spell_option('multilabel')} if a row can have more than one class."
        )
    # Of an Enum of two words, the second is class 1.
    has_class_1 = has_word_names(schema[label]) and len(categories_of(schema[label])) == 2 and "predicted" not in named
    positive = named.get("positive", 1 if has_class_1 else None)
    step = Agreement(label, named.get("predicted"), None if positive is None else name_class(positive, schema[label]))
    outcome = as_role(step.outputs[0])
    number = as_float(col(label), schema[label], as_outcome)
    checks, score = [], layout.rows.score.expr.cast(pl.Float64, strict=False)
    if step.predicted:
        low = replace(layout.rows.score, expr=score < 0.5, is_column=False)
        checks += [ValueCheck(outcome, partial(_check_some_prediction_is_right, step))]
        checks += [ValueCheck(low, partial(_check_score_is_a_confidence, step, layout.rows.score))]
    elif positive is not None:
        is_known = step.positive in categories_of(schema[label])
        checks += [] if is_known else [ValueCheck(outcome, partial(_check_positive_occurs, step))]
    else:
        # A lone probability or logit is, by every library's convention, that of class 1.
        is_given = (
            ~is_missing(col(label).cast(pl.String))
            if is_text(schema[label])
            else label_or_null(label, schema).is_not_null()
        )
        is_another_class = is_given & ~number.is_in([-1.0, 0.0, 1.0]).fill_null(False)
        checks += [ValueCheck(Role(label, is_another_class, (label,)), partial(_check_labels_are_binary, label, score))]
    if schema[label].is_numeric():
        checks.insert(0, ValueCheck(Role(label, number < 0, (label,)), partial(_check_negative_labels, step)))
    return replace(
        layout,
        rows=replace(layout.rows, outcome=outcome),
        description=f"{layout.description} Outcome: {outcome.name}{'' if step.predicted else ' (positive-class)'}.",
        steps=(step, *layout.steps),
        kind=CONFIDENCE if step.predicted else RISK,
        value_checks=(*checks, *layout.value_checks),
    )


def _check_labels_are_binary(label: str, score: pl.Expr, evidence: Evidence) -> None:
    """With no positive class given, the labels must be 0 and 1, or -1 and 1."""
    if evidence.suspects:
        seen = _peek_at_values(evidence, label)
        means = evidence.peek(lambda rows: rows.group_by(col(label).alias("class")).agg(mean=score.mean()))
        likeliest = means.drop_nulls().sort("mean", descending=True)["class"].head(1)
        raise CalframeError(
            f"A single score per row is the probability of one class, but {quote(label)} holds {quote_list(seen)}. "
            f"Say which with {spell_option('positive')}."
            + suggest(*(Fix(f"If it is the chance of {quote(each)}", {"positive": each}) for each in likeliest))
        )


def _check_positive_occurs(step: Agreement, evidence: Evidence) -> None:
    """Refuse a positive class that no row has, unless it is 1 and every row is a plain negative."""
    if evidence.suspects or _agrees_anywhere(evidence, step) or not (seen := _peek_at_values(evidence, step.label)):
        return
    if step.positive_number == 1 and all(TRUTH_WORDS.get(str(each).lower(), each) in (0, -1, "0") for each in seen):
        return
    value = spell_text(str(step.positive)) if isinstance(seen[0], str) else step.positive
    no_label = {"label": None, "positive": None, "correct": "correct"}
    formula = {"correct": f"{sql_name(step.label)} = {value}"}
    instead = suggest(Fix("If these rows truly have no positive", no_label, {"derive": formula}))
    raise CalframeError(
        f"The positive class {quote(str(step.positive))} never occurs in {quote(step.label)}, whose values include "
        f"{quote_list(seen)}. Give one of them as {spell_option('positive')}.{instead}"
    )


def _check_negative_labels(step: Agreement, evidence: Evidence) -> None:
    """A label of -100, or of -1 beside 0, usually marks a row with no label."""
    if not evidence.suspects:
        return
    lowest, *rest = evidence.peek(lambda rows: rows.select(col(step.label).unique().drop_nulls().sort())).to_series()
    is_class = lowest == step.positive_number or (
        step.predicted and lowest in _peek_at_values(evidence, step.predicted)
    )
    if is_class or not (lowest < -1 or 0 in rest):
        return
    mark = f"{quote(step.label)} holds {lowest:g}, which usually marks a row with no label"
    fix = suggest(Fix("To leave them out", adds={"where": f"{sql_name(step.label)} <> {lowest:g}"}))
    if step.predicted is None and step.positive is None and lowest < -1:
        raise CalframeError(f"{mark}.{fix}")
    warn(f"{mark}, and those rows count as {'wrong' if step.predicted else 'negative'} here.{fix}")


def _check_some_prediction_is_right(step: Agreement, evidence: Evidence) -> None:
    """If no prediction ever equals its label, the two columns probably spell their classes differently."""
    label, predicted = step.inputs
    if evidence.suspects or _agrees_anywhere(evidence, step):
        return
    types = evidence.peek(lambda rows: rows.head(0)).schema
    mixed = is_numberlike(types[label]) != is_numberlike(types[predicted])
    mixed &= pl.Enum not in (types[label], types[predicted])
    labels, predictions = _peek_at_values(evidence, label), _peek_at_values(evidence, predicted)
    seen = f"{quote(label)} holds {quote_list(labels, 6)}, and {quote(predicted)} holds {quote_list(predictions, 6)}."
    if mixed and labels and predictions:
        raise CalframeError(f"Numbers cannot be compared with text: {seen} Write both the same way.")
    if labels and predictions:
        warn(f"No prediction equals its label: {seen}")


def _check_score_is_a_confidence(step: Agreement, score: Role, evidence: Evidence) -> None:
    """Warn if a score looks like one class's chance.

    With two classes, a top label's confidence is never under a half.
    """

    def count_pairs(rows: pl.LazyFrame) -> pl.LazyFrame:
        schema = rows.collect_schema()
        sides = align_keys(*((label_or_null(name, schema), schema[name]) for name in step.inputs))
        true, chosen = (as_label(side.cast(pl.String), pl.String()) for side in sides)
        return (
            rows.group_by(true=true, predicted=chosen)
            .agg(total=score.expr.cast(pl.Float64, strict=False).sum(), rows=pl.len())
            .drop_nulls()
        )

    if not evidence.suspects:
        return
    for query in (lambda rows: count_pairs(rows.head(_FIRST_ROWS)), count_pairs):
        pairs = evidence.peek(query)
        if len(names := {*pairs["predicted"], *(name for name in pairs["true"] if name != "-100")}) > 2:
            return
    means = pairs.group_by("predicted").agg(mean=pl.col("total").sum() / pl.col("rows").sum()).sort("mean")
    if len(names) < 2 and not names <= {"0", "1"}:
        return
    low = means["predicted"][0]
    positive = next(iter(names - {low}), "1" if low == "0" else "0")
    as_risk = Fix(f"If it is the chance of {quote(positive)}", {"predicted": None, "positive": positive})
    warn(
        "With two classes a top label's confidence is never under 0.5, "
        f"but {quote(score.name)} has lower values.{suggest(as_risk)}"
    )


def _agrees_anywhere(evidence: Evidence, step: Agreement) -> bool:
    """Whether any row of the whole table agrees. The scan may have seen only the groups that a filter asked for."""
    return not evidence.peek(lambda rows: rows.select(col(step.outputs[0])).filter(pl.first()).head(1)).is_empty()


def _peek_at_values(evidence: Evidence, column: str) -> list[object]:
    found = evidence.peek(lambda rows: rows.head(_FIRST_ROWS).select(col(column)).unique())
    return found.to_series().drop_nulls().sort().to_list()

"""Outcomes from a label: whether it equals a prediction, or the positive class."""

from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.columns import Role, as_role, col, sql_name
from calframe.layouts.agreement import Agreement, label_or_null
from calframe.layouts.kinds import CONFIDENCE, RISK
from calframe.layouts.layout import Evidence, Layout, Named, ValueCheck
from calframe.layouts.prediction_doubts import list_prediction_checks
from calframe.layouts.vectors import list_classes
from calframe.messages.doubts import Doubt
from calframe.messages.errors import CalframeError, pluralize, quote, quote_list, spell_option
from calframe.messages.suggestions import DROP, Fix, suggest
from calframe.values.class_names import categories_of, has_word_names, name_class
from calframe.values.keys import is_text
from calframe.values.missing_labels import is_mark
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
    positive = None if positive is None else name_class(positive, schema[label])
    step = Agreement(label, named.get("predicted"), positive, classes=list_classes(named.get("classes", ())))
    outcome = as_role(step.outputs[0])
    number = as_float(col(label), schema[label], as_outcome)
    score, has_mark = layout.rows.score.expr.cast(pl.Float64, strict=False), is_mark(col(label), schema[label])
    checks = [ValueCheck(Role(label, has_mark, (label,)), partial(_check_marks, step, schema))]
    if step.predicted:
        checks = list_prediction_checks(step, layout.rows.score, *checks)
    elif positive is not None:
        is_known = step.positive in categories_of(schema[label])
        checks += [] if is_known else [ValueCheck(outcome, partial(_check_positive_occurs, step))]
    else:
        # A lone probability or logit is, by every library's convention, that of class 1.
        is_given = (
            ~is_missing(col(label).cast(pl.String))
            if is_text(schema[label])
            else label_or_null(col(label), schema[label]).is_not_null()
        )
        is_given = is_given if step.classes else is_given & ~has_mark
        is_another_class = is_given & ~number.is_in([-1.0, 0.0, 1.0]).fill_null(False)
        checks += [ValueCheck(Role(label, is_another_class, (label,)), partial(_check_labels_are_binary, label, score))]
    return replace(
        layout,
        rows=replace(layout.rows, outcome=outcome),
        description=f"{layout.description} Outcome: {outcome.name}{'' if step.predicted else ' (positive-class)'}.",
        steps=(step, *layout.steps),
        text_columns=step.inputs if step.classes else (),
        kind=CONFIDENCE if step.predicted else RISK,
        value_checks=(*checks, *layout.value_checks),
    )


def _check_labels_are_binary(label: str, score: pl.Expr, evidence: Evidence) -> None:
    """With no positive class given, the labels must be 0 and 1, or -1 and 1."""
    if evidence.suspects:
        seen = _peek_at_values(evidence, label)
        means = evidence.peek(lambda rows: rows.group_by(col(label).alias("class")).agg(mean=score.mean()))
        likeliest = means.drop_nulls().sort("mean", descending=True)["class"].head(1)
        what = f"A single score per row is the probability of one class, but {quote(label)} holds {quote_list(seen)}."
        readings = [Fix(f"If it is the chance of {quote(each)}", {"positive": each}) for each in likeliest]
        raise Doubt(what, readings, "positive").error()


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


def _check_marks(step: Agreement, schema: pl.Schema, evidence: Evidence) -> None:
    """Refuse labels such as NA or -100, unless their rows are being dropped, or they prove to be classes."""
    if not evidence.suspects or not (marks := step.with_missing_marks(evidence.peek_unfiltered, schema).missing):
        return
    is_marked, outcome = col(step.label).is_in(marks), col(step.outputs[0])
    marked, rows, outcomes = evidence.peek(
        lambda table: table.select(
            is_marked.sum(), pl.len(), outcome.filter(~is_marked).drop_nulls().unique().implode()
        )
    ).row(0)
    # A risk with one outcome left says nothing. The mark is then more likely the other class.
    may_drop = len(outcomes) > (0 if step.predicted else 1)
    if not marked or (may_drop and evidence.drops_bad_rows):
        return
    names = [str(mark).removesuffix(".0") for mark in marks]
    as_classes = {**evidence.recognised, "classes": [*step.classes, *names]}
    if not step.predicted and "positive" not in evidence.given:
        as_classes["positive"] = names[0] if True not in outcomes else 1 if step.positive is None else step.positive
    what = (
        f"{quote(step.label)} holds {quote_list(marks)} in {marked:,} of {pluralize(rows, 'row')}, "
        f"which usually marks a row with no label.{'' if may_drop else ' But without those, only one class is left.'}"
    )
    meaning = f"If it is a class{', and the score is its chance' if as_classes.get('positive') == names[0] else ''}"
    dropping = [Fix("If they have no label, leave those rows out and count them", DROP.sets)] if may_drop else []
    raise Doubt(what, [*dropping, Fix(meaning, as_classes)], "classes").error(try_first=False)


def _agrees_anywhere(evidence: Evidence, step: Agreement) -> bool:
    """Whether any row of the whole table agrees. The scan may have seen only the groups that a filter asked for."""
    return not evidence.peek(lambda rows: rows.select(col(step.outputs[0])).filter(pl.first()).head(1)).is_empty()


def _peek_at_values(evidence: Evidence, column: str) -> list[object]:
    found = evidence.peek(lambda rows: rows.head(_FIRST_ROWS).select(col(column)).unique())
    return found.to_series().drop_nulls().sort().to_list()

"""One number a row, a probability or a logit; or one such column a model."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from calframe.core.columns import Role, as_role, col, sql_name
from calframe.core.rows import PlainRows, sigmoid
from calframe.core.rules import Rule
from calframe.core.steps import Step
from calframe.errors import CalframeError, option, shown, warn
from calframe.layouts.guessing import CHANCES, cannot_choose, like, plain_name, scalars, the_one
from calframe.layouts.labels import from_labels
from calframe.layouts.layout import EXACT_LOGIT, Doubt, Evidence, Layout, Named
from calframe.layouts.patterns import is_pattern, matching_columns
from calframe.layouts.stacking import StackModels
from calframe.values.text import as_float

_ENOUGH_ROWS = 3


def recognise(named: Named, schema: pl.Schema) -> Named:
    if {"classwise", "classes", "ragged"} & set(named):
        raise CalframeError(
            f"{option('classwise')}, {option('classes')} and {option('ragged')} need class vectors: "
            f"pass {option('probs')} or {option('logits')}."
        )
    if len(given := [option(name) for name in ("score", "probs", "logits") if name in named]) > 1:
        raise CalframeError(f"{given[0]} and {given[1]} cannot be combined. Give one of them.")
    found = dict(named)
    if not given:
        role = next((role for role in ("score", "logits") if like(role, scalars(schema))), None)
        if role is None:
            choices = f"{option('score')}, {option('probs')} or {option('logits')}"
            raise cannot_choose(f"There is no column 'score'. Name the scores with {choices}.", named, schema)
        found[role] = [the_one(role, scalars(schema))]
    return {**found, **_outcome(found, named, schema)}


def _outcome(found: Named, named: Named, schema: pl.Schema) -> Named:
    if "correct" in found or "target" in found:
        return {}
    scores = [each for each in found.get("score", ()) if isinstance(each, str)]
    names = [name for name in scalars(schema) if name not in scores]
    wants_label = bool({"label", "predicted", "positive"} & set(found))
    if not wants_label and (correct := the_one("correct", scalars(schema))):
        labels, predictions = like("label", names), like("predicted", names)
        if plain_name(correct) != "correct" and labels and predictions:
            raise cannot_choose(
                f"The outcome could be {shown(correct)}, or whether {shown(labels[0])} equals {shown(predictions[0])}. "
                f"Pass {option('correct')}, or {option('label')} with {option('predicted')}.",
                {**found, "predicted": predictions[0]},
                schema,
            )
        return {"correct": correct}
    label = found["label"][0] if "label" in found else the_one("label", names)
    if label and {"predicted", "positive", "probs", "logits"} & set(found):
        return {"label": [label]}
    if label and (predicted := the_one("predicted", [name for name in names if name != label])):
        return {"label": [label], "predicted": predicted}
    if label and all(plain_name(as_role(each).name) in (*CHANCES, "calibratedscore") for each in found["score"]):
        return {"label": [label]}
    ways = f"{option('label')} with {option('predicted')} or {option('positive')}"
    if label:
        problem = f"{shown(label)} alone does not say which rows were right: it may even be the prediction."
        raise cannot_choose(f"{problem} Pass {option('correct')} for an outcome column, or {ways}.", found, schema)
    if wants_label:
        raise cannot_choose(f"Name the true classes with {option('label')}.", found, schema)
    fix = f"Name the outcome with {option('correct')} or {option('target')}, or {ways}."
    raise cannot_choose(f"There is no column 'correct'. {fix}", found, schema)


def build(named: Named, schema: pl.Schema, guessed: Collection[str]) -> Layout:
    wanted = named.get("score") or named.get("probs") or named["logits"]
    first = as_role(wanted[0])
    if "logits" in named:
        outside = Role(first.name, ~EXACT_LOGIT.expr.is_between(0, 1), EXACT_LOGIT.inputs)
        doubt = Doubt(outside, partial(_judge_logits, first.name))
        rows = PlainRows(Role("score", pl.col("score"), ("score",)), logit=EXACT_LOGIT)
        layout = Layout(rows, f"the sigmoid of {first.name}", (Sigmoid(first.name),), doubts=(doubt,))
        if re.search("log_?(prob|lik)", first.name, re.I):
            fix = option("derive", {"score": f"exp({sql_name(first.name)})"})
            warn(f"{shown(first.name)} is being read as logits. If it holds log-probabilities, pass {fix} instead.")
    elif len(wanted) > 1 or (first.plain and is_pattern(first.name, schema)):
        besides = [*named.get("label", ()), *(named.get(name) for name in ("correct", "target", "predicted"))]
        columns = matching_columns(wanted, schema, [name for name in besides if isinstance(name, str)])
        step = StackModels.of(columns, schema)
        layout = Layout(PlainRows(Role("score", pl.col("score"), ("score",))), "a column a model", (step,), step.key)
    else:
        layout = Layout(PlainRows(first), first.name)
    layout = replace(layout, description=f"Score: {layout.description}.")
    return from_labels(layout, named, schema, guessed) if "label" in named else with_outcome_column(layout, named)


def with_outcome_column(layout: Layout, named: Named) -> Layout:
    soft = "target" in named
    outcome = as_role(named["target" if soft else "correct"])
    return replace(
        layout,
        rows=replace(layout.rows, outcome=outcome, soft=soft),
        description=f"{layout.description} Outcome: {outcome.name}{' (soft target)' if soft else ''}.",
    )


@dataclass(frozen=True, eq=False)
class Sigmoid(Step):
    column: str

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("score", *EXACT_LOGIT.inputs)

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        logit = self._logit(frame.collect_schema())
        return frame.with_columns(logit.alias(EXACT_LOGIT.inputs[0]), score=sigmoid(logit))

    def rules(self, schema: pl.Schema) -> list[Rule]:
        return [
            Rule(self.column, "hold a number", col(self.column), self._logit(schema).is_not_nan(), lambda fault: "")
        ]

    def _logit(self, schema: pl.Schema) -> pl.Expr:
        return as_float(col(self.column), schema[self.column])


def _judge_logits(column: str, evidence: Evidence) -> None:
    if not evidence.suspects and evidence.rows >= _ENOUGH_ROWS:
        warn(
            f"Every value of {shown(column)} lies in [0, 1], so they look like probabilities and not logits. "
            f"If so, pass {option('probs', column)} instead."
        )

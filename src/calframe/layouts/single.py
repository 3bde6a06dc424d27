"""One number per row, a probability or a logit; or one such column per model."""

import re
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from calframe.core.columns import Role, as_role, col, sql_name
from calframe.core.rows import PlainRows, sigmoid
from calframe.core.rules import Rule
from calframe.core.steps import Step
from calframe.layouts.labels import with_outcome_from_labels
from calframe.layouts.layout import EXACT_LOGIT, AdvisedRule, Evidence, Layout, Named, ValueCheck
from calframe.layouts.patterns import is_pattern, match_columns
from calframe.layouts.stacking import StackModels
from calframe.messages.doubts import Doubt
from calframe.messages.errors import CalframeError, quote, spell_option
from calframe.messages.suggestions import Fix
from calframe.values.text import as_float

_ENOUGH_ROWS = 3
_AS_LOGITS = Fix("If they are logits")


def fits(named: Named, schema: pl.Schema) -> bool:
    return True


def build(named: Named, schema: pl.Schema) -> Layout:
    if {"classwise", "ragged"} & set(named) or ("classes" in named and "label" not in named):
        raise CalframeError(
            f"{spell_option('classwise')}, {spell_option('classes')} and {spell_option('ragged')} need class vectors: "
            f"pass {spell_option('probs')} or {spell_option('logits')}."
        )
    if len(given := [spell_option(name) for name in ("score", "probs", "logits") if name in named]) > 1:
        raise CalframeError(f"{given[0]} and {given[1]} cannot be combined. Give one of them.")
    wanted = named.get("score") or named.get("probs") or named["logits"]
    first = as_role(wanted[0])
    if "logits" in named:
        outside = Role(first.name, ~EXACT_LOGIT.expr.is_between(0, 1), EXACT_LOGIT.inputs)
        checks = [ValueCheck(outside, partial(_check_logits_are_no_probabilities, first.name))]
        if re.search("log_?(prob|lik)", first.name, re.I):
            above_0 = replace(outside, expr=EXACT_LOGIT.expr > 0)
            checks.append(ValueCheck(above_0, partial(_check_logits_are_no_logs, first.name)))
        rows = PlainRows(Role("score", pl.col("score"), ("score",)), logit=EXACT_LOGIT)
        layout = Layout(rows, f"the sigmoid of {first.name}", (Sigmoid(first.name),), value_checks=tuple(checks))
    elif len(wanted) > 1 or (first.is_column and is_pattern(first.name, schema)):
        besides = [*named.get("label", ()), *(named.get(name) for name in ("correct", "target", "predicted"))]
        columns = match_columns(wanted, schema, [name for name in besides if isinstance(name, str)])
        step = StackModels.of(columns, schema)
        score = Role("score", pl.col("score"), ("score",), stacked=step.columns)
        layout = Layout(PlainRows(score), "one column per model", (step,), step.key)
    else:
        layout = Layout(PlainRows(first), first.name)
    layout = replace(layout, description=f"Score: {layout.description}.")
    return with_outcome_from_labels(layout, named, schema) if "label" in named else with_outcome_column(layout, named)


def with_outcome_column(layout: Layout, named: Named) -> Layout:
    """For a table in which a column is itself the outcome: `correct`, or a soft `target`."""
    soft = "target" in named
    outcome = as_role(named["target" if soft else "correct"])
    meaning = ""
    if soft:
        meaning = " (share of events)" if "count" in named else " (soft target)"
    return replace(
        layout,
        rows=replace(layout.rows, outcome=outcome, soft=soft),
        description=f"{layout.description} Outcome: {outcome.name}{meaning}.",
    )


@dataclass(frozen=True, eq=False)
class Sigmoid(Step):
    """Makes the score from a column of logits."""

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
            AdvisedRule(
                self.column, "hold a number", col(self.column), self._logit(schema).is_not_nan(), lambda fault: ""
            )
        ]

    def _logit(self, schema: pl.Schema) -> pl.Expr:
        return as_float(col(self.column), schema[self.column])


def _check_logits_are_no_probabilities(column: str, evidence: Evidence) -> None:
    if not evidence.suspects and evidence.rows >= _ENOUGH_ROWS:
        fix = Fix("If they are probabilities", {"logits": None, "probs": column})
        evidence.ask(Doubt(f"Every value of {quote(column)} lies in [0, 1].", [fix, _AS_LOGITS], "logits"))


def _check_logits_are_no_logs(column: str, evidence: Evidence) -> None:
    if not evidence.suspects:
        formula = {column: f"exp({sql_name(column)})"}
        fix = Fix("If they are log-probabilities", {"logits": None, "score": column}, {"derive": formula})
        what = f"{quote(column)} is named like log-probabilities, and is never above 0."
        evidence.ask(Doubt(what, [fix, _AS_LOGITS], "logits"))

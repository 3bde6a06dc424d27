"""From a user's frame to the plain rows that are tallied.

Plain rows have fixed column names and number their keys, so no name of the user's can collide
with one of ours. `PlainRows.name_keys` gives the keys their names back at the very end.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import and_
from typing import Self

import polars as pl

from calframe.core.columns import WHOLE, Role, sql_name
from calframe.core.counts import count_rule, with_copies
from calframe.core.hashing import stable_hash
from calframe.core.rules import Fault, Rule
from calframe.errors import CalframeError, quote, spell_option
from calframe.suggestions import DROP, Fix, suggest, takes_option
from calframe.values.keys import is_text
from calframe.values.numbers import as_number
from calframe.values.truth import as_outcome

SCORE, LOGIT, OUTCOME, LOSS, WEIGHT, VALID, UNIT = map(
    pl.col, ("score", "logit", "outcome", "loss", "weight", "valid", "unit")
)

WHOLE_KEY = pl.lit(0, pl.Int8).alias(WHOLE)
_SCALES = (3, 4, 5, 7, 9, 10, 1000)
"""The tops of scales that people rate on."""


def sigmoid(logit: pl.Expr) -> pl.Expr:
    return 1 / (1 + (-logit).exp())


def logit_of(score: pl.Expr) -> pl.Expr:
    return (score / (1 - score)).log()


def logit_loss(logit: pl.Expr, outcome: pl.Expr) -> pl.Expr:
    """Log loss, finite for any finite logit, even one whose sigmoid rounds to 1."""
    wrong = pl.when(logit > 0).then(1 - outcome).otherwise(outcome)
    return pl.when(wrong > 0).then(wrong * logit.abs()).otherwise(0.0) + (-logit.abs()).exp().log1p()


@dataclass(frozen=True, eq=False)
class PlainRows:
    """Which of the user's columns makes each column of the plain rows."""

    score: Role
    outcome: Role | None = None
    soft: bool = False
    """Whether the outcome may lie between 0 and 1."""
    logit: Role | None = None
    """The score's logit, where the data holds it more precisely than the score does."""
    weight: Role | None = None
    count: Role | None = None
    """How many independent rows each stands for. An outcome between 0 and 1 is then their share of events."""
    unit: Role | None = None
    """The cluster or example that a row belongs to."""
    keys: tuple[Role, ...] = ()
    extras: Mapping[str, Role] = field(default_factory=dict)
    """More columns to carry. polars computes only those that a sum uses."""
    more_rules: tuple[Rule, ...] = ()

    @property
    def key_expressions(self) -> dict[str, pl.Expr]:
        return {f"key_{position}": key.expr for position, key in enumerate(self.keys)} or {WHOLE: WHOLE_KEY}

    @property
    def key_columns(self) -> list[str]:
        return list(self.key_expressions)

    @property
    def roles(self) -> list[Role]:
        named = (self.score, self.outcome, self.logit, self.weight, self.count, self.unit)
        return [role for role in (*named, *self.keys, *self.extras.values()) if role]

    @property
    def has_soft_outcomes(self) -> bool:
        return self.soft and self.count is None

    def with_extras(self, more: Mapping[str, Role]) -> Self:
        return replace(self, extras={**self.extras, **more})

    def rules(self, schema: pl.Schema) -> list[Rule]:
        return [*(rule for _, rule in self._checked(schema).values()), *self.more_rules]

    def check_types(self, schema: pl.Schema) -> None:
        self._checked(schema)
        check_key_types(self.keys, schema)

    def of(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """The keys, `score`, `logit`, `valid` and the extras.

        Where they are given, also `outcome` with `loss`, `weight`, `count` with `copies`, and `unit`.
        """
        schema = frame.collect_schema()
        values = {name: value for name, (value, _) in self._checked(schema).items()}
        values["logit"] = self.logit.expr if self.logit else logit_of(values["score"])
        rows = frame.select(
            **self.key_expressions,
            **values,
            **{name: role.expr for name, role in self.extras.items()},
            valid=reduce(and_, (rule.holds for rule in self.rules(schema))),
        )
        if self.count:
            rows = with_copies(rows, outcome_is_a_share=self.soft)
        if self.outcome is None:
            return rows
        y = OUTCOME.cast(pl.Float64)
        from_score = -(y.x_log_y(SCORE) + (1 - y).x_log_y(1 - SCORE))
        return rows.with_columns(loss=logit_loss(LOGIT, y) if self.logit else from_score)

    def name_keys(self, table: pl.LazyFrame) -> pl.LazyFrame:
        if not self.keys:
            return table.drop(WHOLE)
        return table.rename({column: key.name for column, key in zip(self.key_columns, self.keys, strict=True)})

    def _checked(self, schema: pl.Schema) -> dict[str, tuple[pl.Expr, Rule]]:
        score = _number(self.score, schema, "scores", partial(as_number, decimal_comma=True))
        parts = {"score": (score, score_rule(self.score, score))}
        if self.outcome:
            parts["outcome"] = self._outcome(self.outcome, schema)
        if self.weight:
            weight = _number(self.weight, schema, "weights", as_number, booleans=True)
            parts["weight"] = (weight, weight_rule(self.weight, weight))
        if self.count:
            count = _number(self.count, schema, "counts", as_number)
            parts["count"] = (count, count_rule(self.count, count))
        if unit := self.unit:
            named = Rule(unit.name, "name a cluster or example", unit.expr, unit.expr.is_not_null())
            parts["unit"] = (stable_hash(unit.expr, unit.dtype(schema)), named)
        return parts

    def _outcome(self, role: Role, schema: pl.Schema) -> tuple[pl.Expr, Rule]:
        dtype = role.dtype(schema)
        if dtype == pl.Boolean:
            return role.expr, Rule(role.name, "be true or false", role.expr, role.expr.is_not_null())
        outcome = _number(role, schema, "outcomes", as_outcome)
        if self.soft:
            return outcome, Rule(role.name, "hold targets in [0, 1]", role.expr, outcome.is_between(0, 1))
        return outcome, outcome_rule(role, outcome)


def check_key_types(keys: Iterable[Role], schema: pl.Schema) -> None:
    for key in keys:
        if (dtype := key.dtype(schema)).is_nested() or dtype == pl.Object:
            raise CalframeError(f"The key {quote(key.name)} holds {dtype}. Group by columns of single values.")


def score_rule(role: Role, score: pl.Expr) -> Rule:
    return Rule(role.name, "hold scores in [0, 1]", role.expr, score.is_between(0, 1), partial(_mend_scores, role))


def outcome_rule(role: Role, outcome: pl.Expr) -> Rule:
    binary = (outcome == 0) | (outcome == 1)
    return Rule(role.name, "be Boolean or 0/1", role.expr, binary, partial(_mend_outcomes, role))


def weight_rule(role: Role, weight: pl.Expr) -> Rule:
    usable = weight.is_between(0, float("inf"), closed="left")
    return Rule(role.name, "hold finite weights of 0 or more", role.expr, usable)


def _number(
    role: Role, schema: pl.Schema, what: str, from_text: Callable[[pl.Expr], pl.Expr], *, booleans: bool = False
) -> pl.Expr:
    """Widen to Float64, since polars sums narrow floats narrowly. Text that is no number becomes null."""
    dtype = role.dtype(schema)
    if is_text(dtype):
        return from_text(role.expr.cast(pl.String))
    if dtype.is_numeric() or dtype == pl.Null or (booleans and dtype == pl.Boolean):
        return role.expr.cast(pl.Float64)
    vectors = ""
    if dtype.is_nested() and what == "scores" and role.plain:
        vectors = suggest(Fix("If these are class probabilities", {"score": None, "probs": role.name}))
        vectors = vectors or suggest(Fix("If these are the classes' logits", {"score": None, "logits": role.name}))
    raise CalframeError(f"Column {quote(role.name)} holds {dtype}, but {what} must be numbers.{vectors}")


def _mend_scores(role: Role, fault: Fault) -> str | Fix:
    """Tell from the column's range what it holds in place of probabilities."""
    lowest, highest = fault.lowest, fault.highest
    if lowest is None or highest is None or fault.highest_bad is None:
        return ""

    def by(meaning: str, formula: str) -> str | Fix:
        formulas = {name: formula.replace("#", sql_name(name)) for name in role.stored_as}
        return Fix(meaning, adds={"derive": formulas}) if formulas else f"{meaning}."

    if lowest > -1e-4 and highest < 1 + 1e-4:
        return by("That looks like rounding, so clip the scores", "CASE WHEN # > 1 THEN 1 WHEN # < 0 THEN 0 ELSE # END")
    if fault.highest_bad == lowest < 0 < highest <= 1:
        return Fix(f"If {lowest:g} stands for 'missing', leave those rows out", DROP.sets)
    if fault.is_stray:
        return ""
    if lowest >= 0 and 10 < highest <= 100:
        return by("If these are percentages, divide them by 100", "# / 100")
    if lowest >= 0 and highest in _SCALES:
        return by(f"If these are on a scale up to {highest:g}, divide them by that", f"# / {highest:g}")
    if lowest >= 0:
        return "These are no probabilities. Is it the right column?"
    if highest <= 0 and not re.search("logit|margin|odds", role.name, re.I):
        return by("If these are log-probabilities, take their exp", "exp(#)")
    meaning = "If these are logits, they need a sigmoid"
    if role.plain and takes_option("logits"):
        return Fix(meaning, {"score": None, "probs": None, "logits": role.name})
    return by(meaning, "1 / (1 + exp(-#))")


def _mend_outcomes(role: Role, fault: Fault) -> str | Fix:
    if not role.plain:
        return ""
    if fault.lowest is not None and fault.highest is not None and fault.highest_bad is not None:
        if fault.lowest >= 0 and fault.highest <= 1:
            meaning = "If these are outcomes between 0 and 1, such as IoU, they are a soft target"
            return Fix(meaning, {"correct": None, "target": role.name})
        if fault.lowest == fault.highest_bad == -1 and fault.highest <= 1 and not fault.is_stray:
            return Fix("If -1 means wrong, 1 is the event", {"correct": None, "label": role.name, "positive": 1})
    if fault.is_stray and fault.lowest is not None:
        return ""
    if not takes_option("positive"):
        return "If they are labels, compare them with a class or a prediction first."
    ways = (
        f"{spell_option('label', role.name)} instead, with {spell_option('positive')} or {spell_option('predicted')} "
        "if need be"
    )
    return Fix(f"For labels, pass {ways}", {"correct": None, "label": role.name})

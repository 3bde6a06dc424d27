"""From a user's frame to the plain rows that are tallied.

Plain rows have fixed column names and number their keys, so no name of the user's can collide
with one of ours. `Roles.name_keys` gives the keys their names back at the very end.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import and_

import polars as pl

from calframe.core.columns import Role, is_text
from calframe.core.hashing import stable_hash
from calframe.core.rules import Rule
from calframe.errors import CalframeError, option, shown

SCORE, OUTCOME, WEIGHT, VALID, UNIT = (pl.col(name) for name in ("score", "outcome", "weight", "valid", "unit"))

WHOLE = "whole"
"""The constant key of ungrouped rows, which spares every join and window a case without keys."""
WHOLE_KEY = pl.lit(0, pl.Int8).alias(WHOLE)


@dataclass(frozen=True, eq=False)
class Roles:
    """Which of the user's columns play which part."""

    score: Role
    outcome: Role | None = None
    soft: bool = False
    """Whether the outcome may lie between 0 and 1."""
    weight: Role | None = None
    unit: Role | None = None
    """The cluster or example that a row belongs to."""
    keys: tuple[Role, ...] = ()
    extras: Mapping[str, Role] = field(default_factory=dict)
    """More columns for the plain rows to carry."""
    more_rules: tuple[Rule, ...] = ()

    @property
    def key_expressions(self) -> dict[str, pl.Expr]:
        return {f"key_{position}": key.expr for position, key in enumerate(self.keys)} or {WHOLE: WHOLE_KEY}

    @property
    def key_columns(self) -> list[str]:
        return list(self.key_expressions)

    @property
    def inputs(self) -> list[str]:
        roles = (self.score, self.outcome, self.weight, self.unit, *self.keys, *self.extras.values())
        return list(dict.fromkeys(name for role in roles if role for name in role.inputs))

    def rules(self, schema: pl.Schema) -> list[Rule]:
        return [*(rule for _, rule in self._parts(schema).values()), *self.more_rules]

    def check_types(self, schema: pl.Schema) -> None:
        self._parts(schema)
        for key in self.keys:
            if (dtype := key.dtype(schema)).is_nested() or dtype == pl.Object:
                raise CalframeError(f"The key {shown(key.name)} holds {dtype}. Group by columns of single values.")

    def rows(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """The keys, `score`, `valid` and, where given, `outcome`, `weight`, `unit` and the extras."""
        schema = frame.collect_schema()
        return frame.select(
            **self.key_expressions,
            **{name: value for name, (value, _) in self._parts(schema).items()},
            **{name: role.expr for name, role in self.extras.items()},
            valid=reduce(and_, (rule.holds for rule in self.rules(schema))),
        )

    def name_keys(self, table: pl.DataFrame) -> pl.DataFrame:
        if not self.keys:
            return table.drop(WHOLE)
        return table.rename({column: key.name for column, key in zip(self.key_columns, self.keys, strict=True)})

    def _parts(self, schema: pl.Schema) -> dict[str, tuple[pl.Expr, Rule]]:
        score = _number(self.score, schema, "scores")
        parts = {"score": (score, score_rule(self.score, score))}
        if self.outcome:
            parts["outcome"] = self._outcome(self.outcome, schema)
        if self.weight:
            weight = _number(self.weight, schema, "weights", booleans=True)
            parts["weight"] = (weight, weight_rule(self.weight, weight))
        if unit := self.unit:
            named = Rule(unit.name, "name a cluster or example", unit.expr, unit.expr.is_not_null())
            parts["unit"] = (stable_hash(unit.expr, unit.dtype(schema)), named)
        return parts

    def _outcome(self, role: Role, schema: pl.Schema) -> tuple[pl.Expr, Rule]:
        dtype = role.dtype(schema)
        if dtype == pl.Boolean:
            return role.expr, Rule(role.name, "be true or false", role.expr, role.expr.is_not_null())
        outcome = _number(role, schema, "outcomes")
        if is_text(dtype):
            words = role.expr.cast(pl.String).str.to_lowercase()
            outcome = words.replace_strict({"true": 1.0, "false": 0.0}, default=outcome)
        if self.soft:
            return outcome, Rule(role.name, "hold targets in [0, 1]", role.expr, outcome.is_between(0, 1))
        return outcome, outcome_rule(role, outcome)


def score_rule(role: Role, score: pl.Expr) -> Rule:
    return Rule(role.name, "hold scores in [0, 1]", role.expr, score.is_between(0, 1), _advise_on_scores)


def outcome_rule(role: Role, outcome: pl.Expr) -> Rule:
    return Rule(role.name, "be Boolean or 0/1", role.expr, (outcome == 0) | (outcome == 1), _advise_on_outcomes)


def weight_rule(role: Role, weight: pl.Expr) -> Rule:
    usable = weight.is_between(0, float("inf"), closed="left")
    return Rule(role.name, "hold finite weights of 0 or more", role.expr, usable)


def _number(role: Role, schema: pl.Schema, what: str, *, booleans: bool = False) -> pl.Expr:
    """Widen to Float64, since polars sums narrow floats narrowly. Text that is no number becomes null."""
    dtype = role.dtype(schema)
    if is_text(dtype):
        return role.expr.cast(pl.String).cast(pl.Float64, strict=False)
    if dtype.is_numeric() or dtype == pl.Null or (booleans and dtype == pl.Boolean):
        return role.expr.cast(pl.Float64)
    vectors = " For class vectors, pass --probs or --logits (cf.top_label in Python)." if dtype.is_nested() else ""
    raise CalframeError(f"Column {shown(role.name)} holds {dtype}, but {what} must be numbers.{vectors}")


def _advise_on_scores(lowest: float, highest: float) -> str:
    if lowest >= 0 and highest <= 1:
        return ""
    if lowest > -1e-4 and highest < 1 + 1e-4:
        return "That looks like rounding: clip the scores to [0, 1] first."
    if lowest >= 0 and highest <= 100:
        return "If these are percentages, divide them by 100; if logits, apply a sigmoid or softmax (--logits)."
    marker = " If a negative value stands for 'missing', drop those rows." if 0 < highest <= 1 else ""
    return f"If these are logits, apply a sigmoid or softmax (--logits does).{marker}"


def _advise_on_outcomes(lowest: float, highest: float) -> str:
    labels = "For class labels, pass --label with --predicted or --positive (an expression in Python)."
    if lowest < 0 or highest > 1:
        return labels
    return f"For outcomes between 0 and 1, such as IoU, pass {option('target')}. {labels}"

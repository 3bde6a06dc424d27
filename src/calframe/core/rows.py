"""From a user's frame to the plain rows that are tallied.

Plain rows have fixed column names, and their keys are called `key_0`, `key_1` and so on, so that no name of the user's
can collide with one of ours. `PlainRows.restore_key_names` gives the keys their names back at the very end.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import and_
from typing import Self

import polars as pl

from calframe.core.columns import SINGLE_GROUP, Role
from calframe.core.counts import count_rule, with_copies
from calframe.core.hashing import stable_hash
from calframe.core.rules import Rule, outcome_rule, score_rule, weight_rule
from calframe.messages.errors import CalframeError, quote
from calframe.values.keys import is_text
from calframe.values.numbers import as_number
from calframe.values.truth import as_outcome

SCORE, LOGIT, OUTCOME, LOSS, WEIGHT, VALID, CLUSTER_HASH = map(
    pl.col, ("score", "logit", "outcome", "loss", "weight", "valid", "cluster_hash")
)

LARGE_LOGIT = 28.0
"""Beyond this, a score is within 10⁻¹² of 0 or 1, and soon no longer tells logits apart."""

SINGLE_GROUP_KEY = pl.lit(0, pl.Int8).alias(SINGLE_GROUP)


def sigmoid(logit: pl.Expr) -> pl.Expr:
    return 1 / (1 + (-logit).exp())


def logit_of(score: pl.Expr) -> pl.Expr:
    return (score / (1 - score)).log()


def log_loss_from_score(score: pl.Expr, outcome: pl.Expr) -> pl.Expr:
    return -(outcome.x_log_y(score) + (1 - outcome).x_log_y(1 - score))


def log_loss_from_logit(logit: pl.Expr, outcome: pl.Expr) -> pl.Expr:
    """Log loss that is finite for any finite logit, even one whose sigmoid rounds to 1."""
    wrong = pl.when(logit > 0).then(1 - outcome).otherwise(outcome)
    return pl.when(wrong > 0).then(wrong * logit.abs()).otherwise(0.0) + (-logit.abs()).exp().log1p()


@dataclass(frozen=True, eq=False)
class PlainRows:
    """Says which of the user's columns or expressions makes each column of the plain rows."""

    score: Role
    outcome: Role | None = None
    soft: bool = False
    """Whether the outcome may lie between 0 and 1."""
    logit: Role | None = None
    """The score's logit, where the data holds it more precisely than the score does."""
    weight: Role | None = None
    count: Role | None = None
    """How many independent observations each row stands for. An outcome between 0 and 1 is then their share of events.
    """
    cluster: Role | None = None
    """The cluster that a row belongs to. Where models are paired, it may be the example's id."""
    cluster_may_be_null: bool = False
    """Set for a cluster that nobody named, which must not make any row bad."""
    keys: tuple[Role, ...] = ()
    extras: Mapping[str, Role] = field(default_factory=dict)
    """More columns to carry along, by name. polars computes only those that a sum uses."""
    more_rules: tuple[Rule, ...] = ()

    @property
    def key_expressions(self) -> dict[str, pl.Expr]:
        return {f"key_{position}": key.expr for position, key in enumerate(self.keys)} or {
            SINGLE_GROUP: SINGLE_GROUP_KEY
        }

    @property
    def key_columns(self) -> list[str]:
        return list(self.key_expressions)

    @property
    def roles(self) -> list[Role]:
        named = (self.score, self.outcome, self.logit, self.weight, self.count, self.cluster)
        return [role for role in (*named, *self.keys, *self.extras.values()) if role]

    @property
    def has_soft_outcomes(self) -> bool:
        return self.soft and self.count is None

    def with_extras(self, more: Mapping[str, Role]) -> Self:
        return replace(self, extras={**self.extras, **more})

    def rules(self, schema: pl.Schema) -> list[Rule]:
        return [*self.rules_by_role(schema).values(), *self.more_rules]

    def rules_by_role(self, schema: pl.Schema) -> dict[str, Rule]:
        return {name: rule for name, (_, rule) in self._values_and_rules(schema).items()}

    def values(self, schema: pl.Schema) -> dict[str, pl.Expr]:
        """The score and the other roles as the plain rows hold them, from the user's columns."""
        return {name: value for name, (value, _) in self._values_and_rules(schema).items()}

    def check_types(self, schema: pl.Schema) -> None:
        self._values_and_rules(schema)
        check_key_types(self.keys, schema)

    def select_from(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """The plain rows: the keys, `score`, `logit`, `valid` and the extras.

        Where their roles are set, there are also `outcome` with `loss`, `weight`, `count` with `copies`, and
        `cluster_hash`.
        """
        schema = frame.collect_schema()
        values = self.values(schema)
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
        outcome = OUTCOME.cast(pl.Float64)
        loss = log_loss_from_logit(LOGIT, outcome) if self.logit else log_loss_from_score(SCORE, outcome)
        return rows.with_columns(loss=loss)

    def restore_key_names(self, table: pl.LazyFrame) -> pl.LazyFrame:
        """Give a result's key columns the names that the user knows them by."""
        if not self.keys:
            return table.drop(SINGLE_GROUP)
        return table.rename({column: key.name for column, key in zip(self.key_columns, self.keys, strict=True)})

    def _values_and_rules(self, schema: pl.Schema) -> dict[str, tuple[pl.Expr, Rule]]:
        """For each role that is set: its value as the plain rows hold it, and the rule that it must keep."""
        score = _read_number(self.score, schema, "scores", partial(as_number, decimal_comma=True))
        found = {"score": (score, score_rule(self.score, score))}
        if self.outcome:
            found["outcome"] = self._outcome_and_rule(self.outcome, schema)
        if self.weight:
            weight = _read_number(self.weight, schema, "weights", as_number, booleans=True)
            found["weight"] = (weight, weight_rule(self.weight, weight))
        if self.count:
            count = _read_number(self.count, schema, "counts", as_number)
            found["count"] = (count, count_rule(self.count, count))
        if cluster := self.cluster:
            hashed, is_present = stable_hash(cluster.expr, cluster.dtype(schema)), cluster.expr.is_not_null()
            if self.cluster_may_be_null:
                # Rows with no cluster are spread over the blocks by their scores.
                hashed, is_present = pl.when(is_present).then(hashed).otherwise(score.hash()), pl.lit(True)
            found["cluster_hash"] = (hashed, Rule(cluster.name, "name a cluster or example", cluster.expr, is_present))
        return found

    def _outcome_and_rule(self, role: Role, schema: pl.Schema) -> tuple[pl.Expr, Rule]:
        dtype = role.dtype(schema)
        if dtype == pl.Boolean:
            return role.expr, Rule(role.name, "be true or false", role.expr, role.expr.is_not_null())
        outcome = _read_number(role, schema, "outcomes", as_outcome)
        if self.soft:
            return outcome, Rule(role.name, "hold targets in [0, 1]", role.expr, outcome.is_between(0, 1))
        return outcome, outcome_rule(role, outcome)


def check_key_types(keys: Iterable[Role], schema: pl.Schema) -> None:
    for key in keys:
        if (dtype := key.dtype(schema)).is_nested() or dtype == pl.Object:
            raise CalframeError(f"The key {quote(key.name)} holds {dtype}. Group by columns of single values.")


def _read_number(
    role: Role, schema: pl.Schema, what: str, from_text: Callable[[pl.Expr], pl.Expr], *, booleans: bool = False
) -> pl.Expr:
    """A role as Float64, since polars would sum narrow floats in their own precision.

    Text that is not a number becomes null.
    """
    dtype = role.dtype(schema)
    if is_text(dtype):
        return from_text(role.expr.cast(pl.String))
    if dtype.is_numeric() or dtype == pl.Null or (booleans and dtype == pl.Boolean):
        return role.expr.cast(pl.Float64)
    raise CalframeError(f"Column {quote(role.name)} holds {dtype}, but {what} must be numbers.")

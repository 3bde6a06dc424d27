"""What a layout is, and how it checks its reading against the values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import polars as pl

from calframe.core.columns import Role
from calframe.core.rows import PlainRows
from calframe.core.rules import Fault, Rule
from calframe.core.steps import INTERNAL, Step
from calframe.layouts.kinds import CONFIDENCE, Kind
from calframe.messages.doubts import Doubt
from calframe.messages.suggestions import Fix
from calframe.values.text import RunQuery

Named: TypeAlias = Mapping[str, Any]
"""The layout options that are set, which name the columns of scores and outcomes. Those in `LIST_OPTIONS` are lists."""
LIST_OPTIONS = ("score", "label", "probs", "logits")

EXACT_LOGIT = Role("logit", pl.col(f"{INTERNAL}logit"), (f"{INTERNAL}logit",))
"""The column in which a step that makes scores from logits keeps the logits, which lose nothing to rounding."""


def unwrap_single_items(named: Named) -> Named:
    """The options as a user would write them, with a list of one as its item."""
    return {name: value[0] if name in LIST_OPTIONS and len(value) == 1 else value for name, value in named.items()}


Advice: TypeAlias = str | Fix | Callable[[Fault], str | Fix]
"""What to do about a broken rule. A function gets the fault, and returns "" if it sees no pattern in it."""


@dataclass(frozen=True, eq=False)
class AdvisedRule(Rule):
    advice: Advice

    @property
    def needs_range(self) -> bool:
        return callable(self.advice)


def with_advice(rule: Rule, advice: Advice) -> AdvisedRule:
    return AdvisedRule(rule.column, rule.demand, rule.value, rule.holds, advice)


@dataclass(frozen=True)
class Evidence:
    """What a `ValueCheck` is told after the scan."""

    suspects: int
    """How many rows met the check's condition."""
    rows: int
    named: Named
    given: Named
    """The layout options as they were completed, and those that the user gave."""
    drops_bad_rows: bool
    peek: RunQuery
    """Runs a further query on the table."""
    peek_at_source: RunQuery
    """The same before any filter, and before any step that replaced a vector by a row for each class."""
    peek_unfiltered: RunQuery
    """The same on all its rows, so that a filter does not change what a label means."""

    @property
    def recognised(self) -> Named:
        return _list_recognised(self.named, self.given)

    def ask(self, doubt: Doubt) -> None:
        ask_about_layout(doubt, self.named, self.given)


def _list_recognised(named: Named, given: Named) -> Named:
    return {name: value for name, value in unwrap_single_items(named).items() if name not in given}


def ask_about_layout(doubt: Doubt, named: Named, given: Named) -> None:
    """Raise a doubt, unless its option is `given`.

    Each command also names the columns that were recognised, or the new option could change those too.
    """
    readings = [replace(fix, sets={**_list_recognised(named, given), **fix.sets}) for fix in doubt.readings]
    replace(doubt, readings=readings).raise_unless_named(given)


@dataclass(frozen=True, eq=False)
class ValueCheck:
    """A check that the values bear out a reading of the table.

    The scan that tallies also counts the rows for which `suspect` is true. Then `conclude` may note, ask or raise.
    """

    suspect: Role | None
    conclude: Callable[[Evidence], None]


@dataclass(frozen=True, eq=False)
class Layout:
    """How a table gives a score and an outcome for each row."""

    rows: PlainRows
    """The score and the outcome, once the steps have run."""
    description: str
    """The reading in a sentence or two, for the heading of a result."""
    steps: tuple[Step, ...] = ()
    model_key: str | None = None
    """The key that it adds, if each model is a column."""
    class_key: str | None = None
    """The key that it adds, if it makes a row for each class."""
    text_columns: tuple[str, ...] = ()
    """The columns whose values name classes, which a text file must therefore give as they were typed."""
    kind: Kind = CONFIDENCE
    named: Named = field(default_factory=dict)
    """The layout options, as the user gave them and as they were completed."""
    has_vectors: bool = False
    """Whether each row also carries its losses over the whole class vector."""
    value_checks: tuple[ValueCheck, ...] = ()

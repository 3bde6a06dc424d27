"""What a layout is, and how it checks its reading against the values."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import polars as pl

from calframe.core.columns import Role
from calframe.core.rows import PlainRows
from calframe.core.steps import INTERNAL, Step
from calframe.layouts.kinds import CONFIDENCE, Kind

Named: TypeAlias = Mapping[str, Any]
"""The layout options that are set. `score`, `label`, `probs` and `logits` are lists."""
LISTED = ("score", "label", "probs", "logits")

EXACT_LOGIT = Role("logit", pl.col(f"{INTERNAL}logit"), (f"{INTERNAL}logit",))
"""A step that makes a score from logits also leaves this."""


def as_written(named: Named) -> Named:
    """As a user would give them: a list of one as its item."""
    return {name: value[0] if name in LISTED and len(value) == 1 else value for name, value in named.items()}


@dataclass(frozen=True)
class Evidence:
    suspects: int
    rows: int
    peek: Callable[[Callable[[pl.LazyFrame], pl.LazyFrame]], pl.DataFrame]
    """Runs a further query on the table."""
    kept_apart: Collection[str]
    """The columns whose values are not being pooled."""


@dataclass(frozen=True, eq=False)
class Doubt:
    """Something that the values could show to be wrong with a reading.

    The scan that tallies counts the suspect rows. Then `judge` may warn or raise.
    """

    suspect: Role | None
    judge: Callable[[Evidence], None]


@dataclass(frozen=True, eq=False)
class Layout:
    rows: PlainRows
    """The score and the outcome, once the steps have run."""
    description: str
    steps: tuple[Step, ...] = ()
    model_key: str | None = None
    """The key that it adds for a column a model."""
    class_key: str | None = None
    """The key that it adds for a row a class."""
    as_typed: tuple[str, ...] = ()
    """Columns of a text file whose values name classes, and so are read as typed."""
    kind: Kind = CONFIDENCE
    named: Named = field(default_factory=dict)
    """The layout options, as the user gave them and as they were completed."""
    has_vectors: bool = False
    """Whether each row also carries its losses over the whole class vector."""
    doubts: tuple[Doubt, ...] = ()

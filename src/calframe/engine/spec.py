"""The options that calls and commands share. They are declared here once, and the command line reads this file."""

import codecs
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeAlias, TypedDict

import polars as pl

from calframe.core.binning import Binning, Bins, EdgeRule, Strategy
from calframe.core.columns import Column, Columns
from calframe.engine.inputs import Data
from calframe.errors import CalframeError, check_choice, check_share, option, shown
from calframe.layouts.layout import LISTED, Named

Invalid: TypeAlias = Literal["raise", "drop"]
Names: TypeAlias = str | Sequence[str] | None


class Flag(NamedTuple):
    """How an option appears on the command line."""

    group: str
    help: str
    type: Any = str


class ReadOptions(TypedDict, total=False):
    join: Annotated[Data | None, Flag("Reading", "Add the columns of this second table, such as labels.")]
    join_on: Annotated[Names, Flag("Reading", "Its key; by default the shared columns, or row position.", list[str])]
    derive: Annotated[
        Mapping[str, str | pl.Expr] | None,
        Flag("Reading", "Add or replace a column: 'NAME = SQL'; repeatable.", list[str]),
    ]
    encoding: Annotated[str | None, Flag("Reading", "For text that is neither Unicode nor Windows-1252.")]


class GroupOptions(ReadOptions, total=False):
    by: Annotated[Columns, Flag("Rows", "Group by this column; repeatable. `file` is the file's name.", list[str])]
    where: Annotated[str | pl.Expr | None, Flag("Rows", "Keep rows that meet a SQL condition.")]
    invalid: Annotated[Invalid, Flag("Rows", "Refuse bad rows (the default), or drop and count them.", Invalid)]
    scheduler: Annotated[str | None, Flag("Reading", "Read the files on the Dask cluster at this address.")]
    client: Any
    """A `distributed.Client`, in place of `scheduler`."""


class LayoutOptions(TypedDict, total=False):
    score: Annotated[
        Column | Sequence[str] | None,
        Flag("Columns", "The confidence. Repeat it, or give a pattern such as 'p_*', for a column a model.", list[str]),
    ]
    correct: Annotated[Column | None, Flag("Columns", "The outcome: Boolean or 0/1.")]
    label: Annotated[Names, Flag("Columns", "The true class; repeatable for one-hot columns.", list[str])]
    predicted: Annotated[str | None, Flag("Columns", "The predicted class, to compare with --label.")]
    positive: Annotated[object, Flag("Columns", "The value of --label whose probability the score is.")]
    target: Annotated[Column | None, Flag("Columns", "An outcome in [0, 1], such as IoU.")]
    probs: Annotated[Names, Flag("Vectors", "Class probabilities: a list column, a pattern, or repeated.", list[str])]
    logits: Annotated[Names, Flag("Vectors", "The same for logits. One number a row takes a sigmoid.", list[str])]
    classes: Annotated[Names | Sequence[int], Flag("Vectors", "Names for the vector's positions: a,b,c.")]
    classwise: Annotated[bool, Flag("Vectors", "Score every class against the rest, not just the top label.", bool)]
    multilabel: Annotated[bool, Flag("Vectors", "Each class is its own yes or no.", bool)]
    ragged: Annotated[bool, Flag("Vectors", "Each row has its own number of choices.", bool)]


class RowOptions(LayoutOptions, GroupOptions, total=False):
    pass


class TallyOptions(RowOptions, total=False):
    weight: Annotated[Column | None, Flag("Columns", "How much each row counts.")]
    bins: Annotated[Bins | None, Flag("Bins", "A count (default 10); edges, such as 0,0.5,0.9,1; or logit.")]
    edge_rule: Annotated[EdgeRule | None, Flag("Bins", "Where a score on an edge goes (default floor).", EdgeRule)]
    strategy: Annotated[Strategy, Flag("Bins", "Equal widths (the default), or equal mass in each group.", Strategy)]


class NoiseOptions(TypedDict, total=False):
    cluster: Annotated[Column | None, Flag("Uncertainty", "What makes rows dependent, such as an image or a track.")]
    level: Annotated[float, Flag("Uncertainty", "The confidence level (default 0.95).", float)]


class Options(TallyOptions, NoiseOptions, total=False):
    pass


@dataclass(frozen=True, eq=False, kw_only=True)
class Spec:
    """The shared options with their defaults, checked as far as they can be without the data."""

    join: Data | None = None
    join_on: Names = None
    derive: Mapping[str, str | pl.Expr] = field(default_factory=dict)
    encoding: str | None = None
    by: Columns = None
    where: str | pl.Expr | None = None
    invalid: Invalid = "raise"
    scheduler: str | None = None
    client: Any = None
    weight: Column | None = None
    bins: Bins | None = None
    edge_rule: EdgeRule | None = None
    strategy: Strategy = "uniform"
    cluster: Column | None = None
    level: float = 0.95
    named: Named = field(default_factory=dict)
    """The layout options that are set, which say where the score and the outcome are."""
    takes_clusters: bool = False
    binning: Binning = field(init=False)

    @classmethod
    def of(cls, options: Mapping[str, Any], accepted: type) -> Self:
        check_option_names(options, accepted)
        given = {name: value for name, value in options.items() if _is_set(name, value)}
        if "target" in given and isinstance(given.get("correct"), str) and given["correct"] == "correct":
            del given["correct"]
        named = {name: given.pop(name) for name in LayoutOptions.__annotations__ if name in given}
        named |= {name: as_list(named[name]) for name in LISTED if name in named}
        return cls(**given, named=named, takes_clusters="cluster" in accepted.__annotations__)

    def __post_init__(self) -> None:
        check_choice("invalid", self.invalid, ("raise", "drop"))
        check_share("level", self.level, 0.95)
        if self.join_on is not None and self.join is None:
            raise CalframeError(f"{option('join_on')} goes with {option('join')}.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise CalframeError(f"There is no encoding {shown(self.encoding)}. Try a name such as cp1251.") from None
        object.__setattr__(self, "level", float(self.level))
        object.__setattr__(self, "binning", Binning.of(self.bins, self.edge_rule, self.strategy))

    @property
    def drops(self) -> bool:
        return self.invalid == "drop"

    @property
    def is_distributed(self) -> bool:
        return self.client is not None or bool(self.scheduler)


def check_option_names(options: Iterable[str], accepted: type) -> None:
    for name in options:
        if name not in accepted.__annotations__:
            raise TypeError(f"This call got an unexpected keyword argument {name!r}.")


def _is_set(name: str, value: object) -> bool:
    """None leaves any option unset, and so does False, unless it is the positive class."""
    if name in ("classwise", "multilabel", "ragged", "derive"):
        return bool(value)
    return value is not None and (value is not False or name == "positive")


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]

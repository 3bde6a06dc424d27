"""The options that calls and commands share. Editors, `help` and the command line all read them from here."""

import ast
import codecs
import inspect
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from numbers import Integral
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeAlias, TypedDict

import polars as pl

from calframe.core.binning import Binning, Bins, EdgeRule, Strategy
from calframe.core.columns import Column, Columns, as_roles
from calframe.layouts.layout import LIST_OPTIONS, Named
from calframe.messages.errors import CalframeError, check_choice, check_probability, quote, spell_option, warn
from calframe.messages.suggestions import as_list
from calframe.prepare.inputs import Array, Data

Invalid: TypeAlias = Literal["raise", "drop"]
Names: TypeAlias = str | Sequence[str] | None

TRIAL_ROWS = 2_000
"""A suggestion is tried on this many rows."""


class Flag(NamedTuple):
    """How an option appears on the command line. A list is given by repeating the flag."""

    group: str
    type: Any = str


class ReadOptions(TypedDict, total=False):
    join: Annotated[Data | None, Flag("Reading")]
    """A second table whose columns to add, such as labels."""
    join_on: Annotated[Names, Flag("Reading", list[str])]
    """Its key; by default the shared columns. An empty name joins by row position."""
    derive: Annotated[Mapping[str, str | pl.Expr] | None, Flag("Reading", list[str])]
    """Columns to add or replace, each a name and its SQL."""
    encoding: Annotated[str | None, Flag("Reading")]
    """For text that is neither Unicode nor Windows-1252."""
    sheet: Annotated[str | None, Flag("Reading")]
    """The sheet to read, in a workbook that has several."""


class GroupOptions(ReadOptions, total=False):
    by: Annotated[Columns | Array, Flag("Rows", list[str])]
    """The columns to group by. `file` is the file's name."""
    pool: Annotated[Names, Flag("Rows", list[str])]
    """A column of models, splits or runs whose rows to put together after all."""
    runs: Annotated[Column | Array | None, Flag("Rows")]
    """The column of repeated runs, such as seeds. Figures are the mean over them, or else it is a key."""
    where: Annotated[str | pl.Expr | None, Flag("Rows")]
    """Keep the rows that meet this SQL condition."""
    invalid: Annotated[Invalid, Flag("Rows", Invalid)]
    """Raise an error for bad rows (the default), or drop and count them."""
    scheduler: Annotated[str | None, Flag("Reading")]
    """Read the files on the Dask cluster at this address."""
    client: Any
    """A `distributed.Client`, in place of the scheduler's address."""


class LayoutOptions(TypedDict, total=False):
    score: Annotated[Column | Array | None, Flag("Columns", list[str])]
    """The confidence or the risk. With several, or a pattern such as 'p_*', each is one model."""
    correct: Annotated[Column | Array | None, Flag("Columns")]
    """Whether the prediction was right: Boolean or 0/1."""
    label: Annotated[Names | Array, Flag("Columns", list[str])]
    """The true class, or several one-hot columns."""
    predicted: Annotated[str | Array | None, Flag("Columns")]
    """The predicted class, to compare with the label."""
    positive: Annotated[object, Flag("Columns")]
    """The value of the label whose probability the score is."""
    target: Annotated[Column | Array | None, Flag("Columns")]
    """An outcome in [0, 1], such as IoU."""
    probs: Annotated[Names | Array, Flag("Vectors", list[str])]
    """Class probabilities: a column of lists, a pattern, or a column per class."""
    logits: Annotated[Names | Array, Flag("Vectors", list[str])]
    """The same for logits. One number per row takes a sigmoid."""
    classes: Annotated[Names | Array, Flag("Vectors")]
    """Names for the vector's positions, such as a,b,c. Beside one score, labels such as NA that are real classes."""
    classwise: Annotated[bool, Flag("Vectors", bool)]
    """Score every class against the rest, not just the top label."""
    multilabel: Annotated[bool, Flag("Vectors", bool)]
    """A row may have several classes: each is a separate yes or no."""
    ragged: Annotated[bool, Flag("Vectors", bool)]
    """Each row has its own number of choices."""


class RowOptions(LayoutOptions, GroupOptions, total=False):
    count: Annotated[Column | Array | None, Flag("Columns")]
    """How many independent rows each row stands for. A target is then their share of events."""


class BinnedOptions(RowOptions, total=False):
    weight: Annotated[Column | Array | None, Flag("Columns")]
    """How much each row counts, such as to undo a sampling. It stays one observation."""
    bins: Annotated[Bins | None, Flag("Bins")]
    """A count (default 10); edges, such as 0,0.5,0.9,1; or logit."""
    edge_rule: Annotated[EdgeRule | None, Flag("Bins", EdgeRule)]
    """Where a score on an edge goes: floor (the default), left or right."""
    strategy: Annotated[Strategy, Flag("Bins", Strategy)]
    """uniform for equal widths (the default), or quantile for equal mass in each group."""


class ClusterOptions(TypedDict, total=False):
    cluster: Annotated[Column | Array | None, Flag("Uncertainty")]
    """What makes rows dependent, such as an image or a track. An empty name takes them as independent."""


class NoiseOptions(ClusterOptions, total=False):
    level: Annotated[float, Flag("Uncertainty", float)]
    """The confidence level (default 0.95)."""


class TallyOptions(BinnedOptions, ClusterOptions, total=False):
    pass


class Options(BinnedOptions, NoiseOptions, total=False):
    """The options that the calls share, for annotating a dict of them or a wrapper's ``**options``."""


class MeanOptions(Options, total=False):
    average: Annotated[Column | Array | None, Flag("Rows")]
    """Give the plain mean over this column's values, such as categories, data sets or `class`."""
    min_count: Annotated[int | None, Flag("Rows", int)]
    """Leave out the groups with fewer rows in a run: those that are averaged, or else the result's own."""


@cache
def read_option_meanings() -> dict[str, str]:
    """The docstring under each option above. Editors show those, but Python keeps them only in the source."""
    try:
        module = ast.parse(inspect.getsource(sys.modules[__name__]))
    except OSError:
        return {}
    return {
        ast.unparse(declaration.target): ast.literal_eval(below.value)
        for options in module.body
        if isinstance(options, ast.ClassDef) and options.name.endswith("Options")
        for declaration, below in pairwise(options.body)
        if isinstance(declaration, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


def describe_options(options: Iterable[str]) -> str:
    """The entries of a NumPy docstring's section, for those of these names that are shared options."""
    return "\n".join(
        f"{name}\n    {read_option_meanings()[name]}" for name in options if name in read_option_meanings()
    )


Options.__doc__ = f"{Options.__doc__}\n\nAttributes\n----------\n{describe_options(Options.__annotations__)}"


@dataclass(frozen=True, eq=False, kw_only=True)
class Purpose:
    """What a call will do with its rows. That decides which columns are looked for."""

    parts: Sequence[Columns] = ()
    """The columns that it divides each group by, as `trend` does by time."""
    compares: Literal["across", "keys", "dumps"] | None = None
    """Where the models are, if it compares any: in one column, in all the keys, or in two tables."""
    across: Column | None = None
    id: Columns = None
    has_intervals: bool = True
    """Whether clusters would change its result."""
    needs_one_split: bool = False
    stores: bool = False
    """Whether it makes a tally, which records what its rows were."""
    is_trial: bool = False
    """Whether it only tries a suggestion on the first rows."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Spec:
    """The shared options with their defaults, checked as far as they can be without the data."""

    join: Data | None = None
    join_on: Names = None
    derive: Mapping[str, str | pl.Expr] = field(default_factory=dict)
    encoding: str | None = None
    sheet: str | None = None
    by: Columns = None
    pool: Names = None
    runs: Column | None = None
    average: Column | None = None
    min_count: int | None = None
    where: str | pl.Expr | None = None
    invalid: Invalid = "raise"
    scheduler: str | None = None
    client: Any = None
    weight: Column | None = None
    count: Column | None = None
    bins: Bins | None = None
    edge_rule: EdgeRule | None = None
    strategy: Strategy = "uniform"
    cluster: Column | None = None
    level: float = 0.95
    named: Named = field(default_factory=dict)
    """The layout options that are set, which say where the score and the outcome are."""
    purpose: Purpose = field(default_factory=Purpose)
    takes_means: bool = False
    """Whether the call can give the mean over runs."""
    binning: Binning = field(init=False)

    @classmethod
    def of(cls, options: Mapping[str, Any], accepted: type, purpose: Purpose | None = None) -> Self:
        """From a call's keywords. `accepted` declares the options that the call takes."""
        given = {name: value for name, value in options.items() if _is_set(name, value)}
        named = {name: given.pop(name) for name in LayoutOptions.__annotations__ if name in given}
        named |= {name: as_list(named[name]) for name in LIST_OPTIONS if name in named}
        if given.get("strategy") == "quantile" and given.get("edge_rule") in ("floor", "left"):
            warn(
                f"Quantile bins are always right-closed, so {spell_option('edge_rule', given['edge_rule'])} has no "
                "effect."
            )
        return cls(
            **given, named=named, purpose=purpose or Purpose(), takes_means="average" in accepted.__annotations__
        )

    def __post_init__(self) -> None:
        check_choice("invalid", self.invalid, ("raise", "drop"))
        check_probability("level", self.level, 0.95)
        if not isinstance(self.where, str | pl.Expr | None):
            raise CalframeError(
                f"{spell_option('where')} takes SQL or a polars expression. Apply a mask to the arrays first."
            )
        if not isinstance(self.derive, Mapping):
            raise CalframeError("derive takes a mapping from names to SQL or expressions, such as {'p': 'pct / 100'}.")
        for name in ("runs", "average"):
            if isinstance(getattr(self, name), list | tuple):
                raise CalframeError(
                    f"{spell_option(name)} takes one column. {spell_option('derive')} can combine several."
                )
        if isinstance(self.runs, str) and not self.runs:
            raise CalframeError(
                f"To put a column's runs together, name it in {spell_option('pool')}; "
                f"for a row each, in {spell_option('by')}."
            )
        if self.min_count is not None and not (isinstance(self.min_count, Integral) and self.min_count >= 0):
            raise CalframeError(f"{spell_option('min_count')} takes a number of rows, not {quote(self.min_count)}.")
        if self.join_on is not None and self.join is None:
            raise CalframeError(f"{spell_option('join_on')} goes with {spell_option('join')}.")
        try:
            # Encoding nothing also refuses codecs that are not for text, such as base64.
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise CalframeError(f"There is no encoding {quote(self.encoding)}. Try a name such as cp1251.") from None
        object.__setattr__(self, "level", float(self.level))
        object.__setattr__(self, "binning", Binning.of(self.bins, self.edge_rule, self.strategy))

    @property
    def drops_bad_rows(self) -> bool:
        return self.invalid == "drop"

    @property
    def cluster_is_off(self) -> bool:
        return isinstance(self.cluster, str) and not self.cluster

    @property
    def id_is_off(self) -> bool:
        return [role.name for role in as_roles(self.purpose.id)] == [""]

    @property
    def is_distributed(self) -> bool:
        return self.client is not None or bool(self.scheduler)


def _is_set(name: str, value: object) -> bool:
    """None leaves any option unset, and so does False, unless it is the positive class."""
    if name in ("classwise", "multilabel", "ragged", "derive"):
        return bool(value)
    return value is not None and (value is not False or name == "positive")

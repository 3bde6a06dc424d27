"""The options that commands share, declared once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

from calframe.core.binning import Bins, EdgeRule, Strategy
from calframe.errors import CalframeError, shown


def _refuse_flags(_: object, sources: list[str]) -> None:
    """Letting `-` through as a source lets a mistyped option through too."""
    for source in sources:
        if source.startswith("-") and source != "-" and not Path(source).exists():
            raise CalframeError(f"This command has no option {shown(source)}.")


Sources = Annotated[
    list[str],
    Parameter(
        name="SOURCE",
        help="Files, folders or patterns, on disk or under s3://. A lone `-` is standard input.",
        allow_leading_hyphen=True,
        validator=_refuse_flags,
    ),
]

_COLUMNS, _ROWS, _BINS, _NOISE, _OUTPUT = (
    Group.create_ordered(name) for name in ("Columns", "Rows", "Bins", "Uncertainty", "Output")
)


def option(help: str, group: Group | None = None, **more: Any) -> Parameter:
    return Parameter(help=help, group=group, **more)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Layout:
    """Where the scores and outcomes are."""

    score: Annotated[
        list[str] | None,
        option("The confidence. Repeat it, or give a pattern such as 'score_*', for a column a model.", _COLUMNS),
    ] = None
    correct: Annotated[str | None, option("The outcome: Boolean or 0/1.", _COLUMNS)] = None
    target: Annotated[str | None, option("An outcome in [0, 1], such as IoU.", _COLUMNS)] = None
    label: Annotated[
        str | None, option("The true class; with --predicted, --positive, --probs or --logits.", _COLUMNS)
    ] = None
    predicted: Annotated[str | None, option("The predicted class.", _COLUMNS)] = None
    positive: Annotated[str | None, option("The label whose probability the score is.", _COLUMNS)] = None
    probs: Annotated[
        str | None, option("Class probabilities: a list column, or a pattern such as 'p_*'.", _COLUMNS)
    ] = None
    logits: Annotated[str | None, option("The same for logits. One number a row takes a sigmoid.", _COLUMNS)] = None
    classes: Annotated[str | None, option("Names for the vector's positions: a,b,c.", _COLUMNS)] = None
    classwise: Annotated[bool, option("Score every class against the rest, not just the top label.", _COLUMNS)] = False


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which rows, in which groups."""

    by: Annotated[list[str] | None, option("Group by this column; repeatable. `file` is the file's name.", _ROWS)] = (
        None
    )
    where: Annotated[str | None, option("Keep rows that meet a SQL condition.", _ROWS)] = None
    invalid: Annotated[
        Literal["raise", "drop"], option("Refuse bad rows, or leave them out and count them.", _ROWS)
    ] = "raise"
    scheduler: Annotated[str | None, option("Read the files on the Dask cluster at this address.", _ROWS)] = None


Weight = Annotated[str | None, option("How much each row counts.", _COLUMNS)]
Cluster = Annotated[str | None, option("What makes rows dependent, such as an image or a track.", _NOISE)]
Level = Annotated[float, option("The confidence level.", _NOISE)]
Id = Annotated[str | None, option("The example's id, which pairs the models' rows.", _NOISE)]
BinsText = Annotated[str | None, option("A count up to 10,000 (default 10), or edges: 0,0.5,0.9,1.", _BINS)]
EdgeRuleName = Annotated[EdgeRule | None, option("Where a score on an edge goes (default floor).", _BINS)]
StrategyName = Annotated[Strategy, option("Equal widths, or equal mass in each group.", _BINS)]


def parse_bins(text: str | None) -> Bins | None:
    try:
        return None if text is None else [float(edge) for edge in text.split(",")] if "," in text else int(text)
    except ValueError:
        raise CalframeError(f"--bins takes a count, or edges such as 0,0.5,0.9,1; got {shown(text)}.") from None


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Summing:
    """How rows are summed into bins."""

    weight: Weight = None
    bins: BinsText = None
    edge_rule: EdgeRuleName = None
    strategy: StrategyName = "uniform"

    def arguments(self) -> dict[str, Any]:
        return vars(self) | {"bins": parse_bins(self.bins)}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Method(Summing):
    """The same, with intervals."""

    cluster: Cluster = None
    level: Level = 0.95


Format = Annotated[Literal["table", "csv", "json"], option("How to print the result.", _OUTPUT)]


def output_option(help: str) -> Parameter:
    return option(help, _OUTPUT, name=["--output", "-o"])


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Output:
    format: Format = "table"
    output: Annotated[str | None, output_option("Write to a .csv, .tsv, .json, .jsonl, .parquet or .arrow file.")] = (
        None
    )


TableFile = Annotated[str, output_option("The file to write: .parquet, or .csv, .tsv, .json, .jsonl or .arrow.")]

# cyclopts wants a default for each flattened group.
LAYOUT, SELECTION, SUMMING, METHOD, OUTPUT = Layout(), Selection(), Summing(), Method(), Output()

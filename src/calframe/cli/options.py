"""The shared options as flags, made from their one declaration in `engine/spec.py`."""

import inspect
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from cyclopts import Group, Parameter

from calframe.core.binning import Bins
from calframe.errors import CalframeError, shown

T = TypeVar("T")

_GROUPS = {
    name: Group(name, sort_key=position)
    for position, name in enumerate(
        ("Options", "Rows", "Columns", "Output", "Vectors", "Bins", "Uncertainty", "Reading")
    )
}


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


def option(help: str, group: str = "Options", **more: Any) -> Parameter:
    return Parameter(help=help, group=_GROUPS[group], **more)


def takes(declared: type, without: Collection[str] = ()) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Give a command a flag for each declared option. Those that were set reach it as `**options`."""

    def decorate(command: Callable[..., T]) -> Callable[..., T]:
        flags = {
            name: hint.__metadata__[0]
            for name, hint in declared.__annotations__.items()
            if hasattr(hint, "__metadata__") and name not in without
        }

        @wraps(command)
        def run(*arguments: Any, **given: Any) -> T:
            return command(
                *arguments,
                **{
                    name: _PARSERS.get(name, _as_given)(value) if name in flags else value
                    for name, value in given.items()
                },
            )

        own = [each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
        shared = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=False if flag.type is bool else None,
                annotation=Annotated[
                    flag.type if flag.type is bool else flag.type | None, option(flag.help, flag.group)
                ],
            )
            for name, flag in flags.items()
        ]
        del run.__wrapped__
        run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
        return run

    return decorate


def _as_given(value: T) -> T:
    return value


def _parse_bins(text: str) -> Bins:
    if text == "logit":
        return "logit"
    try:
        return [float(edge) for edge in text.split(",")] if "," in text else int(text)
    except ValueError:
        raise CalframeError(f"--bins takes a count, logit, or edges such as 0,0.5,0.9,1; got {shown(text)}.") from None


def _parse_derive(texts: list[str]) -> dict[str, str]:
    formulas: dict[str, str] = {}
    for text in texts:
        found = re.fullmatch(r'\s*(?:"([^"]+)"|([^=<>!]+?))\s*=(?!=)\s*(.+)', text, re.S)
        if not found or (name := found[1] or found[2]) in formulas:
            raise CalframeError(
                f"--derive takes 'NAME = SQL', such as 'p = percent / 100', once a name; got {shown(text)}."
            )
        formulas[name] = found[3]
    return formulas


_PARSERS: dict[str, Callable[[Any], Any]] = {"bins": _parse_bins, "derive": _parse_derive}

Across = Annotated[str | None, option("The column that names the models (default model).")]
Metric = Annotated[str, option("ece, brier, log_loss, accuracy, auc, multiclass_log_loss or multiclass_brier.")]
Id = Annotated[list[str] | None, option("The example's id, which pairs the models' rows; repeatable.")]
PerGroup = Annotated[
    bool, option("Judge each --by group alone, with no allowance for how many there are.", "Uncertainty")
]
Every = Annotated[str | None, option("The period: such as 1d, 1w, 1mo, or a number.")]
DateFormat = Annotated[str | None, option("How text dates are spelled, such as '%d/%m/%Y'.")]
Format = Annotated[Literal["table", "csv", "json", "markdown"], option("How to print the result.", "Output")]


def output_option(help: str) -> Parameter:
    return option(help, "Output", name=["--output", "-o"])


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Output:
    format: Format = "table"
    output: Annotated[
        str | None, output_option("Write to a .csv, .tsv, .json, .jsonl, .md, .parquet or .arrow file.")
    ] = None

    @property
    def is_for_people(self) -> bool:
        if self.output is None:
            return self.format in ("table", "markdown")
        return Path(self.output).suffix.lower() == ".md"


TableFile = Annotated[str, output_option("The file to write: .parquet, or .csv, .tsv, .json, .jsonl or .arrow.")]

# cyclopts wants a default for a flattened group.
OUTPUT = Output()

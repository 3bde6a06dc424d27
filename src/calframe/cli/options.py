"""The shared options as flags, made from their one declaration in `prepare/spec.py`."""

import inspect
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from cyclopts import Group, Parameter

from calframe.core.binning import Bins
from calframe.io.writing.documents import DIGITS, DOCUMENTS
from calframe.messages.errors import CalframeError, command_words, quote, spell_flag
from calframe.messages.suggestions import CommandLine, find_nearest_option, use_call
from calframe.prepare.spec import Flag, read_option_meanings

Command: TypeAlias = Callable[..., int | None]

_TITLES = ("Options", "Rows", "Columns", "Output", "Vectors", "Bins", "Uncertainty", "Reading")
_GROUPS = {title: Group(title, sort_key=position) for position, title in enumerate(_TITLES)}


Sources = Annotated[
    list[str],
    Parameter(
        name="SOURCE",
        help="Files, folders or patterns, on disk or under s3://, gs:// or az://. A lone `-` is standard input.",
        allow_leading_hyphen=True,
    ),
]


def describe_parameter(help: str, group: str = "Options", **more: Any) -> Parameter:
    return Parameter(help=help, group=_GROUPS[group], **more)


def flag(kind: Any, help: str, group: str = "Options", **more: Any) -> Any:
    """The annotation of an option that may be left out. Its default is then that of the Python call."""
    return Annotated[kind if kind is bool else kind | None, describe_parameter(help, group, show_default=False, **more)]


def with_flags(declared: type | None = None, without: Collection[str] = (), **own: Any) -> Callable[[Command], Command]:
    """Give a command its `own` flags, and one for each declared option. Those that were set reach it as `**options`."""
    shared = {
        name: flag(declaration.type, _help_for(name, declaration), declaration.group)
        for name, hint in (declared.__annotations__ if declared else {}).items()
        for declaration in getattr(hint, "__metadata__", ())
        if name not in without
    }
    flags = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
        for name, hint in (own | shared).items()
    ]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(*arguments: Any, **given: Any) -> int | None:
            accepted = [each.name for each in (*named, *flags) if each.kind == each.KEYWORD_ONLY]
            has_table = any(each.annotation is Output for each in named)
            _refuse_unknown_flags(arguments, [*accepted, *(Output.__annotations__ if has_table else ())])
            given |= {name: parse(given[name]) for name, parse in _PARSERS.items() if name in shared and name in given}
            with use_call(CommandLine(words=command_words(), given=given, accepted=accepted)):
                return command(*arguments, **given)

        named = [each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
        del run.__wrapped__
        run.__signature__ = inspect.Signature([*named, *flags])  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in (*named, *flags)}
        return run

    return decorate


def _help_for(name: str, declaration: Flag) -> str:
    spelling = " Write 'NAME = SQL'." if name == "derive" else ""
    return read_option_meanings().get(name, "") + spelling + (" Repeatable." if declaration.type == list[str] else "")


def _refuse_unknown_flags(arguments: Sequence[Any], accepted: Collection[str]) -> None:
    """Refuse a source that looks like a flag.

    Sources may start with a dash, for `-`, so a mistyped option lands among them.
    """
    for source in (source for each in arguments if isinstance(each, list) for source in each):
        if source.startswith("-") and source != "-" and not Path(source).exists():
            raise CalframeError(describe_unknown_flag(source, accepted))


def describe_unknown_flag(word: str, accepted: Collection[str]) -> str:
    meant = find_nearest_option(word.partition("=")[0].strip("-").replace("-", "_"), accepted)
    hint = f"Did you mean {spell_flag(meant)}?" if meant else "See --help."
    return f"This command has no option {quote(word)}. {hint}"


def _parse_bins(text: str) -> Bins:
    if text == "logit":
        return "logit"
    try:
        return [float(edge) for edge in text.split(",")] if "," in text else int(text)
    except ValueError:
        raise CalframeError(f"--bins takes a count, logit, or edges such as 0,0.5,0.9,1; got {quote(text)}.") from None


def _parse_derive(texts: list[str]) -> dict[str, str]:
    formulas: dict[str, str] = {}
    for text in texts:
        found = re.fullmatch(r'\s*(?:"([^"]+)"|([^=<>!]+?))\s*=(?!=)\s*(.+)', text, re.S)
        if not found or (name := found[1] or found[2]) in formulas:
            raise CalframeError(
                f"--derive takes 'NAME = SQL', such as 'p = percent / 100', with each name once; got {quote(text)}."
            )
        formulas[name] = found[3]
    return formulas


_PARSERS: dict[str, Callable[[Any], Any]] = {"bins": _parse_bins, "derive": _parse_derive}


ID = flag(
    list[str],
    "The example's id, which pairs the models' rows; repeatable. It is found by default, and '' turns that off.",
)
ACROSS = flag(str, "The column that names the models; by default one such as model is found.")
BASELINE = flag(str, "Compare each model with this one, not every pair.")
PIVOT = flag(
    str, "Show one metric, with this key's values as columns. Markdown and LaTeX set the best in bold.", "Output"
)
EVERY = flag(str, "The period: such as 1d, 1w, 1mo, or a number.")
DATE_FORMAT = flag(str, "How text dates are spelled, such as '%d/%m/%Y'.")
OutputFormat = Annotated[
    Literal["table", "csv", "json", "markdown", "latex"], describe_parameter("How to print the result.", "Output")
]


def describe_output(help: str) -> Parameter:
    return describe_parameter(help, "Output", name=["--output", "-o"])


_MOST_DIGITS = 15
_TABLE_SUFFIXES = ".parquet, .csv, .tsv, .json, .jsonl, .arrow"


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Output:
    """The options that say where a table goes."""

    format: OutputFormat = "table"
    output: Annotated[str | None, describe_output(f"Write to a file: {_TABLE_SUFFIXES}, .md or .tex.")] = None
    digits: Annotated[
        int | None, describe_parameter("Round figures to so many decimals. Tables for reading have 4.", "Output")
    ] = None

    def __post_init__(self) -> None:
        if self.digits is not None and not 0 <= self.digits <= _MOST_DIGITS:
            raise CalframeError(f"--digits must be from 0 to {_MOST_DIGITS}, not {self.digits}.")

    @property
    def form(self) -> str:
        """The format. A file's name decides it, and any file for programs counts as CSV here."""
        if self.output is None:
            return self.format
        suffix = Path(self.output).suffix.lower()
        return next((name for name, document in DOCUMENTS.items() if document.suffix == suffix), "csv")

    @property
    def is_for_people(self) -> bool:
        return self.form in ("table", *DOCUMENTS)

    @property
    def decimals(self) -> int:
        """Those of a table for people."""
        return DIGITS if self.digits is None else self.digits


TableFile = Annotated[str, describe_output(f"The file to write: {_TABLE_SUFFIXES}.")]

# cyclopts wants a default for a flattened group.
DEFAULT_OUTPUT = Output()

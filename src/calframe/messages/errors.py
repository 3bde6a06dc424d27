"""Errors, warnings and notes, and the helpers that word them."""

import json
import logging
import os
import re
import shlex
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from importlib import import_module
from numbers import Real
from pathlib import Path
from typing import Any, TypeVar, cast

LOG = logging.getLogger("calframe")

Function = TypeVar("Function", bound=Callable[..., Any])
"""Decorators keep a function's exact type. With any other, editors no longer show its options' docstrings."""

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\xa0\u200b\ufeff\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_COMMAND_LINES: list[Sequence[str]] = []
"""The command line being run, if any.

It is a global because some messages are built on polars' threads, which would not see a context variable.
"""
_SILENT = ContextVar("silent", default=False)


class CalframeError(ValueError):
    """Input that calframe refuses. The message gives the cause and the fix."""

    def __init__(self, message: str = "") -> None:
        # polars adds its own account of the query to an error that passes through it.
        super().__init__(message.partition("\n\nThis error occurred")[0])


class BadRowsError(CalframeError):
    """Rows break a rule, such as a score outside [0, 1]."""

    def __init__(self, message: str = "", are_strays: bool = False) -> None:
        """`are_strays` says that the bad rows are missing values or a few outliers, which may be dropped.

        Otherwise a column is misread.
        """
        super().__init__(message)
        self.are_strays = are_strays


class UnreadableError(CalframeError):
    """A file cannot be decoded."""


class MissingExtraError(CalframeError, ImportError):
    """An optional part is not installed."""


class CalframeWarning(UserWarning):
    """A result was computed, but may not mean what it seems to."""


def hide_own_frames(function: Function) -> Function:
    """Make a refusal's traceback end at this call, so that its message is not buried. CALFRAME_DEBUG=1 keeps it all."""

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except CalframeError as refusal:
            if os.environ.get("CALFRAME_DEBUG"):
                raise
            raise refusal.with_traceback(None) from None

    return cast(Function, call)


def warn(message: str) -> None:
    """Warn that a result may mislead. Python shows the warning at the caller's own line."""
    import inspect

    if _SILENT.get():
        return
    package, level, frame = str(Path(__file__).parents[1]), 1, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, CalframeWarning, stacklevel=level)


def note(message: str, *, repeats_heading: bool = False) -> None:
    """Say what was chosen or counted. The command line prints these; Python logs them.

    Set `repeats_heading` if the result's heading says the same. The command line then prints the note only if the run
    fails first.
    """
    if not _SILENT.get():
        LOG.info("%s", message, extra={"repeats_heading": repeats_heading})


@contextmanager
def silence_messages() -> Iterator[None]:
    """Give no notes or warnings, while something is only being tried."""
    token = _SILENT.set(True)
    try:
        yield
    finally:
        _SILENT.reset(token)


@contextmanager
def on_command_line(arguments: Sequence[str]) -> Iterator[None]:
    """Make messages spell options as flags."""
    _COMMAND_LINES.append(arguments)
    try:
        yield
    finally:
        _COMMAND_LINES.pop()


def command_words() -> Sequence[str]:
    """The arguments of the command line that is being run."""
    return _COMMAND_LINES[-1]


def spell_option(name: str, value: object = None, *, always_quote: bool = False) -> str:
    """Spell an option as the caller would write it: `--invalid drop`, or `invalid="drop"`."""
    if not _COMMAND_LINES:
        literal = json.dumps(value, ensure_ascii=False) if isinstance(value, str | list | dict) else value
        return f"{name}={'' if value is None else literal}"
    return spell_flag(name, value, always_quote=always_quote)


def spell_flag(name: str, value: object = None, *, always_quote: bool = False) -> str:
    """Spell an option for a shell."""
    flag = "--" + name.replace("_", "-")
    if value is None or value is True:
        return flag
    if isinstance(value, dict):
        value = [f"{column} = {formula}" for column, formula in value.items()]
    values = value if isinstance(value, list | tuple) else [value]
    if name in ("classes", "bins"):
        values = [",".join(map(str, values))]
    words = [quote_for_shell(str(each)) for each in values]
    if always_quote and not isinstance(value, int):
        words = [word if word[0] in "'\"" else f"'{word}'" for word in words]
    return " ".join(f"{flag}={word}" if _looks_like_a_flag(word) else f"{flag} {word}" for word in words)


def _looks_like_a_flag(word: str) -> bool:
    """Whether a value starts with a dash, perhaps after a quote, and is not a negative number.

    Such a value must follow an `=`.
    """
    return bool(re.match(r".?-(?![\d.]+'?$)", word)) and not word[0].isalnum()


def quote_for_shell(text: str) -> str:
    """Quote one argument.

    SQL is full of single quotes, so it gets double ones unless a shell would expand something between those.
    """
    return f'"{text}"' if "'" in text and not re.search(r'["$`\\!]', text) else shlex.quote(text)


def spell_options(given: Mapping[str, object]) -> str:
    """Spell several options."""
    return (" " if _COMMAND_LINES else ", ").join(
        spell_option(name, value, always_quote=True) for name, value in given.items()
    )


def escape_unprintable(text: str) -> str:
    """Spell out control and invisible characters, which could act on a terminal or make two names look alike."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def quote(value: object) -> str:
    """Quote a user's value, short and with control characters escaped."""
    text = "null" if value is None else repr(value) if isinstance(value, str | list) else str(value)
    return text if len(text) <= 120 else text[:117] + "..."


def quote_list(values: Iterable[object], most: int = 12) -> str:
    """Quote the first few of a user's values."""
    items = list(values)
    text = ", ".join(quote(item) for item in items[:most]) or "none"
    return text if len(items) <= most else f"{text} and {len(items) - most:,} more"


def pluralize(number: int, noun: str) -> str:
    """Write '1 row' or '2,000 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Refuse a value that an option does not have."""
    if value not in choices:
        raise CalframeError(f"{name} must be one of {quote_list(choices, 30)}, not {quote(value)}.")


def check_probability(name: str, value: float, example: float) -> None:
    """Refuse a probability that is not strictly between 0 and 1."""
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise CalframeError(f"{name} must lie between 0 and 1, such as {example}; got {quote(value)}.")


def missing_extra_error(feature: str, extra: str) -> CalframeError:
    """The error that tells how to install an optional part."""
    return MissingExtraError(
        f'{feature} needs the "{extra}" extra. In a clone of calframe, run: pip install ".[{extra}]"'
    )


def import_extra(module: str, feature: str, extra: str) -> Any:
    """Import a module that `feature` needs, or say which extra installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise missing_extra_error(feature, extra) from error


def first_line(error: BaseException) -> str:
    """The first line of a library's error, which speaks of the data. The rest advises on that library's own API."""
    return str(error).strip().split("\n")[0][:300]

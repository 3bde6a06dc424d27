"""Scratch copies of files that cannot be scanned as they are. A copy goes when its file is replaced."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from calframe.io.storage import File, new_scratch_file
from calframe.messages.errors import silence_messages

P = ParamSpec("P")
R = TypeVar("R")


@dataclass
class _Copies:
    """What was made from one version of a file."""

    results: dict[Hashable, Any] = field(default_factory=dict)
    paths: list[Path] = field(default_factory=list)
    is_kept: bool = False


_COPIES: dict[str, dict[tuple[int, float | str], _Copies]] = {}
"""By the file's path, and then by its size and time."""


def once_per_file(make: Callable[Concatenate[File, P], R]) -> Callable[Concatenate[File, P], R]:
    """Keep a function's results for as long as the file's copies last.

    The function is silenced, since only its first caller would get its messages.
    """

    @wraps(make)
    def cached(file: File, /, *arguments: P.args, **options: P.kwargs) -> R:
        results, key = _copies_of(file).results, (make, file, arguments, *options.items())
        if key not in results:
            with silence_messages():
                results[key] = make(file, *arguments, **options)
        result: R = results[key]
        return result

    return cached


def new_copy_of(file: File) -> Path:
    """An empty scratch file, which is deleted when `file` is replaced."""
    _copies_of(file).paths.append(path := new_scratch_file())
    return path


def keep_copies(file: File) -> None:
    """Keep a file's copies until the process ends, because a LazyFrame that the user holds reads them."""
    _copies_of(file).is_kept = True


def has_copies(file: File) -> bool:
    return bool(_copies_of(file).paths)


def discard_copies(path: str) -> None:
    for version, copies in _COPIES.pop(path, {}).items():
        if copies.is_kept:
            _COPIES.setdefault(path, {})[version] = copies
            continue
        for copy in copies.paths:
            # A workbook's sheet is copied to CSV, and that may have a tidy copy in turn.
            discard_copies(copy.resolve().as_posix())
            copy.unlink(missing_ok=True)


def _copies_of(file: File) -> _Copies:
    version = (file.size, file.modified)
    if version not in _COPIES.get(file.path, [version]) and not file.has_changed():
        discard_copies(file.path)
    return _COPIES.setdefault(file.path, {}).setdefault(version, _Copies())

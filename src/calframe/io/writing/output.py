"""Files that appear whole or not at all, and never in place of an input."""

import os
import secrets
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl

from calframe.io.listing import would_list
from calframe.io.storage import STDIN, TEMPORARY_PATHS, File, is_full_disk
from calframe.messages.errors import CalframeError, first_line, quote, quote_list


def check_output(path: str | os.PathLike[str], suffixes: Collection[str], inputs: Iterable[File] = ()) -> Path:
    """Refuse a path that could not be written, before the work is done rather than after."""
    name = os.fspath(path)
    target = Path(name).expanduser()
    if "://" in name:
        raise CalframeError(f"Cannot write {quote(name)}: output goes to local files. Copy it from there.")
    if target.suffix.lower() not in suffixes:
        raise CalframeError(
            f"Cannot tell what to write to {quote(name)}. End its name with one of {quote_list(suffixes)}."
        )
    if not target.parent.is_dir():
        raise CalframeError(f"Cannot write {quote(name)}: there is no folder {quote(str(target.parent))}. Create it.")
    if target.is_dir():
        raise CalframeError(f"Cannot write {quote(name)}: it is a folder. Name a file.")
    if Path(os.path.realpath(target)).is_symlink():
        raise CalframeError(f"Cannot write {quote(name)}: it is a link that leads back to itself. Remove it.")
    local = [file for file in inputs if not file.remote]
    if target.exists() and any(os.path.samestat(target.stat(), _stat_original(file)) for file in local):
        raise CalframeError(f"{quote(name)} is one of the inputs, so it will not be overwritten. Write elsewhere.")
    for source in dict.fromkeys(file.source for file in local if file.source):
        if would_list(source, target):
            raise CalframeError(
                f"{quote(name)} lies within the source {quote(source)}, which would read it too next time, so its rows "
                "could count twice. Write elsewhere, or start its name with '_'."
            )
    return target


def _stat_original(file: File) -> os.stat_result:
    """Standard input is read through a copy, but a shell may have opened a file for it."""
    with suppress(OSError, ValueError):
        if file.name == STDIN:
            return os.fstat(sys.stdin.fileno())
    return Path(file.path).stat()


@contextmanager
def write_atomically(target: Path, is_folder: bool = False) -> Iterator[Path]:
    """Give a hidden path to write to, which takes the target's place only if all goes well."""
    real = target.resolve()
    draft = real.with_name(f".{secrets.token_hex(6)}.calframe{target.suffix.lower()}")
    TEMPORARY_PATHS.add(draft)
    try:
        draft.mkdir() if is_folder else draft.touch()
        if real.exists():
            shutil.copymode(real, draft)
        yield draft
        draft.replace(real)
    except (OSError, UnicodeError, pl.exceptions.PolarsError) as error:
        fix = " Free some space there, or write elsewhere." if is_full_disk(error) else ""
        cause = getattr(error, "strerror", None) or first_line(error)
        raise CalframeError(f"Cannot write {quote(str(target))}: {cause}.{fix}") from error
    finally:
        with suppress(OSError):
            shutil.rmtree(draft) if is_folder else draft.unlink()
        TEMPORARY_PATHS.discard(draft)

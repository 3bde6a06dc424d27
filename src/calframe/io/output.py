"""Files that appear whole or not at all, and never in place of an input."""

import os
import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from calframe.errors import CalframeError, listed, shown
from calframe.io.storage import File


def check_output(path: str | os.PathLike[str], suffixes: Collection[str], inputs: Iterable[File] = ()) -> Path:
    """Refuse a path that could not be written, before the work is done rather than after."""
    name = os.fspath(path)
    target = Path(name).expanduser()
    if "://" in name:
        raise CalframeError(f"Cannot write {shown(name)}: output goes to local files. Copy it from there.")
    if target.suffix.lower() not in suffixes:
        raise CalframeError(f"Cannot tell what to write to {shown(name)}. End its name with one of {listed(suffixes)}.")
    if not target.parent.is_dir():
        raise CalframeError(f"Cannot write {shown(name)}: there is no folder {shown(str(target.parent))}. Create it.")
    if target.is_dir():
        raise CalframeError(f"Cannot write {shown(name)}: it is a folder. Name a file.")
    if target.exists() and any(not file.remote and target.samefile(file.path) for file in inputs):
        raise CalframeError(f"{shown(name)} is one of the inputs, so it will not be overwritten. Write elsewhere.")
    return target


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Give a hidden path to write to, which takes the target's place only if all goes well."""
    real = target.resolve()
    draft = real.with_name(f".{secrets.token_hex(6)}.calframe{target.suffix.lower()}")
    try:
        yield draft
        draft.replace(real)
    except OSError as error:
        raise CalframeError(f"Cannot write {shown(str(target))}: {error.strerror or error}.") from error
    finally:
        draft.unlink(missing_ok=True)

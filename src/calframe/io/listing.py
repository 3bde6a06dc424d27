"""From files, folders and patterns to the list of data files."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from calframe.io import stores
from calframe.io.formats import FORMATS, SUFFIXES
from calframe.io.path_keys import parse_folder_keys
from calframe.io.storage import STDIN, File, find_file, is_remote, local_file, remote_file, spool_pipe, with_slashes
from calframe.messages.errors import CalframeError, first_line, note, pluralize, quote, quote_list
from calframe.values.order import natural_key

_USUAL_BOOKKEEPING = r"README.*|~\$.*|__MACOSX"
_WILDCARD = re.compile(r"[*?\[]")
_SECOND_CHOICE = (".npy", ".npz", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
"""Beside other tables in a folder these are usually embeddings or notes, so they count only where there are none."""


class FileSelector:
    """Knows which of one program's files hold data."""

    bookkeeping: str = ""
    """A regular expression for the names of the program's other files and folders, which are skipped in silence."""

    def select_files(self, found: list[File]) -> list[File]:
        """Take stale files out of all that one folder or pattern reached. A new `File` may stand for several."""
        return found

    def review_files(self, files: list[File]) -> list[File]:
        """A last look at the data files of all the sources, including those that were named one by one."""
        return files


def list_files(
    sources: Sequence[str], encoding: str | None = None, selectors: Sequence[FileSelector] = ()
) -> list[File]:
    """Every data file that the sources reach, once each, in a fixed order."""
    if not sources:
        raise CalframeError("No source was given. Name a file, a folder or a pattern.")
    # A shell expands `dump/*` before we see it, so bookkeeping files can arrive by name.
    named = [source for source in sources if not _is_sidecar(source, selectors)] or sources
    if named == sorted(named):
        # A shell also sorts them as text, which puts part-10 before part-2. Any other order is the user's own.
        named = sorted(named, key=natural_key)
    found = (file for source in dict.fromkeys(named) for file in _expand_source(source, selectors))
    files = [replace(file, encoding=encoding) if encoding else file for file in _keep_each_once(found)]
    for selector in selectors:
        files = selector.review_files(files)
    return files


def _keep_each_once(files: Iterable[File]) -> Iterator[File]:
    """Each file once. But where `model=prod` is a link to `model=v2`, it is a file of each."""
    by_path: dict[str, list[File]] = {}
    for file in files:
        kept = by_path.setdefault(file.path, [])
        if all(_list_differing_keys(file, other) for other in kept):
            kept.append(file)
    for first, *others in by_path.values():
        keys = tuple(key for other in others for key in _list_differing_keys(first, other))
        # Readers tell files apart by their paths.
        linked = (replace(file, path=str(Path(file.name).absolute()), linked_keys=keys) for file in (first, *others))
        yield from linked if others else [first]


def _list_differing_keys(file: File, other: File) -> list[str]:
    ours, theirs = parse_folder_keys(file.name), parse_folder_keys(other.name)
    return [key for key, value in ours.items() if theirs.get(key, value) != value]


def would_list(source: str, path: Path) -> bool:
    """Whether a local folder or pattern would take a file at this path for data."""
    top, pattern = _split_pattern(source)
    real, root = Path(os.path.realpath(path)), os.path.realpath(top)
    parts = real.relative_to(root).parts if real.is_relative_to(root) else ()
    return bool(parts) and _matches(parts, pattern) and not any(map(_is_hidden, parts)) and _is_data(real.name)


def _is_data(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith("~$")


def _is_hidden(name: str) -> bool:
    return name[0] in "._" and "=" not in name


def _is_bookkeeping(name: str, selectors: Sequence[FileSelector]) -> bool:
    return bool(
        re.fullmatch("|".join([_USUAL_BOOKKEEPING, *(selector.bookkeeping for selector in selectors)]), name, re.I)
    )


def _is_sidecar(source: str, selectors: Sequence[FileSelector]) -> bool:
    return not _is_data(source) and _is_bookkeeping(PurePath(source).name, selectors) and Path(source).is_file()


def _expand_source(source: str, selectors: Sequence[FileSelector]) -> list[File]:
    if source == "-":
        return [spool_pipe(STDIN)]
    remote = is_remote(source)
    if "://" in source and not remote:
        raise CalframeError(
            f"Cannot read {quote(source)}: only local paths and {', '.join(stores.PREFIXES)} are supported."
        )
    source = with_slashes(os.path.expanduser(source))  # noqa: PTH111
    try:
        found = _list_in_store(source) if remote else _list_on_disk(source)
    except OSError as error:
        raise CalframeError(f"Cannot list {quote(source)}: {first_line(error)}.") from error
    if isinstance(found, File):
        return [found]
    if not found and (remote or not Path(source).is_dir()):
        raise CalframeError(f"No file or folder matches {quote(source)}. Check the path.")
    return _select_data_files(source, sorted(found, key=lambda file: natural_key(file.name)), selectors)


def _select_data_files(source: str, found: list[File], selectors: Sequence[FileSelector]) -> list[File]:
    """Keep the data files among those that a folder or a pattern reached."""
    top, pattern = _split_pattern(source)
    asked = PurePath(source).suffix if pattern else ""
    candidates = found
    for selector in selectors:
        candidates = selector.select_files(candidates)
    stand_ins = set() if candidates is found else set(candidates) - set(found)
    files: list[File] = []
    others: list[File] = []
    hidden: set[str] = set()
    for file in candidates:
        *folders, name = filter(None, file.name.removeprefix(top).split("/"))
        if folder := next(filter(_is_hidden, folders), None):
            if _is_data(name) and folder[0] != "." and not _is_bookkeeping(folder, selectors):
                hidden.add(folder)
        elif _is_hidden(name):
            continue
        elif _is_data(name) or (asked and name.endswith(asked)) or file in stand_ins:
            files.append(file)
        elif not _is_bookkeeping(name, selectors):
            # Hive writes Parquet files with no extension.
            is_parquet = "." not in name and file.size and file.head(4) == b"PAR1"
            (files if is_parquet else others).append(file)
    if tables := [file for file in files if not file.name.lower().endswith(_SECOND_CHOICE)]:
        files, others = tables, others + [file for file in files if file.name.lower().endswith(_SECOND_CHOICE)]
    if not files:
        *names, last = (file_format.name for file_format in FORMATS)
        examples = quote_list((PurePath(file.name).name for file in others), 2)
        instead = f" It holds {examples}. Write the table in one of those formats, with gzip or no compression."
        raise CalframeError(f"{quote(source)} holds no {', '.join(names)} or {last} files.{instead if others else ''}")
    if others:
        note(f"Skipped {pluralize(len(others), 'file')} of other kinds: {quote_list((f.name for f in others), 3)}.")
    if hidden:
        note(
            f"Skipped the data in {quote_list(sorted(hidden))}, whose name starts with '_'. Name it as a source to "
            "read it."
        )
    return files


def _split_pattern(source: str) -> tuple[str, list[str]]:
    """The deepest folder that a source names outright, and the pattern below it."""
    if is_remote(source):
        top = _WILDCARD.split(source)[0].rpartition("/")[0] if _WILDCARD.search(source) else source.rstrip("/")
        return top, [part for part in source.removeprefix(top).split("/") if part]
    # The literal name comes first: `set[1]` is a folder before it is a pattern.
    path = Path(source)
    folder = next((parent for parent in (path, *path.parents) if parent.is_dir()), Path())
    pattern = list(path.relative_to(folder).parts)
    if not pattern:
        return source, []
    return "" if folder == Path() else folder.as_posix(), pattern


def _list_on_disk(source: str) -> File | list[File]:
    path = Path(source)
    if path.exists() and not path.is_dir():
        return local_file(source) if path.is_file() else spool_pipe(source)
    top, pattern = _split_pattern(source)
    return list(_walk(top, (), pattern, source, set()))


def _walk(folder: str, below: tuple[str, ...], pattern: list[str], source: str, seen: set[str]) -> Iterator[File]:
    """The files below a folder that match a pattern.

    `glob` would skip a folder that it cannot read, where this must fail, and importing pyarrow for its walk is slow.
    """
    real = os.path.realpath(folder)
    if real in seen:
        return
    for entry in sorted(os.scandir(real), key=lambda entry: entry.name):
        name, parts = os.path.join(folder, entry.name), (*below, entry.name)  # noqa: PTH118
        if entry.name[0] == "." or not _matches(parts, pattern, partly=True):
            continue
        if entry.is_dir():
            yield from _walk(name, parts, pattern, source, seen | {real})
        elif _matches(parts, pattern):
            # Resolving each path afresh would cost more than reading a small file's footer.
            status, path = entry.stat(), os.path.realpath(entry.path) if entry.is_symlink() else entry.path
            yield File(path, name, status.st_size, status.st_mtime_ns, source=source)


def _list_in_store(source: str) -> File | list[File]:
    literal = None if source.endswith("/") else find_file(source)
    if literal and literal.size:
        return literal
    # An empty object may only mark a folder. And as on disk, `set[1]` is a folder before it is a pattern.
    entries = stores.list_objects(source)
    top, pattern = (source, []) if entries else _split_pattern(source)
    if pattern:
        entries = stores.list_objects(top)
    found = [
        remote_file(entry, source)
        for entry in entries
        if _matches(list(filter(None, entry.url.removeprefix(top).split("/"))), pattern)
    ]
    return found or literal or []


def _matches(parts: Sequence[str], pattern: list[str], *, partly: bool = False) -> bool:
    """Whether a pattern matches a path, or a folder above it.

    With `partly`, also whether it could match a path below it.
    """
    if not pattern or not parts:
        return not pattern or partly
    if pattern[0] == "**":
        return partly or any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts)))
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:], partly=partly)

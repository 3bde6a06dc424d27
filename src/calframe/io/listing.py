"""From files, folders and patterns to the list of data files."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from calframe.core.columns import first_line
from calframe.errors import CalframeError, counted, listed, note, shown
from calframe.io.storage import S3, STDIN, File, local_file, s3, spooled

_DATA = re.compile(r"\.(parquet|parq|pq|arrow|arrows|ipc|feather|csv|tsv|jsonl|ndjson|json)(\.gz|\.gzip)?$", re.I)
_SIDECAR = re.compile(r"^(_SUCCESS|_metadata|_common_metadata|_(started|committed)_.*|README.*|.*\.crc)$", re.I)
_WILDCARD = re.compile(r"[*?\[]")


def list_files(sources: Sequence[str]) -> list[File]:
    """Every data file that the sources reach, once each, in a fixed order."""
    if not sources:
        raise CalframeError("No source was given. Name a file, a folder or a pattern.")
    # A shell expands `dump/*` before we see it, so bookkeeping files can arrive by name.
    named = [source for source in sources if not _is_sidecar(source)] or sources
    found: dict[str, File] = {}
    for source in dict.fromkeys(named):
        for file in _expand(source):
            found.setdefault(file.path, file)
    return list(found.values())


def _is_sidecar(source: str) -> bool:
    return bool(_SIDECAR.match(PurePath(source).name)) and not _DATA.search(source) and Path(source).is_file()


def _expand(source: str) -> list[File]:
    if source == "-":
        return [spooled(STDIN)]
    if "://" in source and not source.startswith(S3):
        raise CalframeError(f"Cannot read {shown(source)}: only local paths and s3:// are supported.")
    source = os.path.expanduser(source)  # noqa: PTH111
    try:
        found = _in_s3(source) if source.startswith(S3) else _on_disk(source)
    except OSError as error:
        hint = " Check the bucket's name and the AWS_ variables." if source.startswith(S3) else ""
        raise CalframeError(f"Cannot list {shown(source)}: {first_line(error)}.{hint}") from error
    if isinstance(found, File):
        return [found]
    if found is None:
        raise CalframeError(f"No file or folder matches {shown(source)}. Check the path.")
    return _data_among(source, found)


def _data_among(source: str, candidates: list[File]) -> list[File]:
    """Keep the data files among those that a folder or a pattern reached."""
    fixed = _WILDCARD.split(source)[0]
    depth = len(PurePath(fixed + ("x" if fixed != source else "/x")).parts) - 1
    asked = PurePath(source).suffix if fixed != source else ""
    files: list[File] = []
    others: list[File] = []
    for file in sorted(candidates, key=lambda file: file.name):
        path = PurePath(file.name)
        if any(part[0] in "._" and "=" not in part for part in path.parts[depth:]):
            continue
        if _DATA.search(path.name) or (asked and path.suffix == asked):
            files.append(file)
        elif not _SIDECAR.match(path.name):
            # Hive writes Parquet files with no extension.
            (files if not path.suffix and file.head(4) == b"PAR1" else others).append(file)
    if not files:
        raise CalframeError(f"{shown(source)} holds no Parquet, Arrow, CSV, TSV or JSON files. Check the path.")
    if others:
        note(f"Passed over {counted(len(others), 'file')} of other kinds: {listed((f.name for f in others), 3)}.")
    return files


def _on_disk(source: str) -> File | list[File] | None:
    path = Path(source)
    # The literal name comes first: `run[1].parquet` is a file before it is a pattern.
    if path.is_dir():
        return list(_walk(source))
    if path.exists():
        return local_file(source) if path.is_file() else spooled(source)
    folder = next((parent for parent in path.parents if parent.is_dir()), Path())
    pattern = str(Path(glob.escape(str(folder))) / path.relative_to(folder))
    matches = glob.glob(pattern, recursive=True)  # noqa: PTH207
    return [file for match in matches for file in _walk(match)] if matches else None


def _walk(top: str) -> Iterator[File]:
    if not Path(top).is_dir():
        yield local_file(top)
        return

    def refuse(error: OSError) -> None:
        raise error

    seen = set()
    for folder, children, names in os.walk(top, onerror=refuse, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen:
            children.clear()
            continue
        seen.add(real)
        children.sort()
        for name in names:
            if name[0] == ".":
                continue
            path = f"{folder.rstrip('/')}/{name}"
            status = os.lstat(path)
            # Resolving each path afresh would cost more than reading a small file's footer.
            linked = stat.S_ISLNK(status.st_mode)
            yield (local_file(path) if linked else File(f"{real}/{name}", path, status.st_size, status.st_mtime_ns))


def _in_s3(source: str) -> File | list[File] | None:
    from pyarrow import fs

    def as_file(info: fs.FileInfo) -> File:
        return File(S3 + info.path, S3 + info.path, info.size, info.mtime_ns or 0)

    key = source[len(S3) :].rstrip("/")
    literal = s3().get_file_info(key)
    if literal.is_file:
        return as_file(literal)
    is_pattern = literal.type == fs.FileType.NotFound
    folder = _WILDCARD.split(key)[0].rpartition("/")[0] if is_pattern else key
    if is_pattern and not (folder and _WILDCARD.search(key)):
        return None
    infos = s3().get_file_info(fs.FileSelector(folder, recursive=True, allow_not_found=True))
    return [
        as_file(info)
        for info in infos
        if info.is_file and (not is_pattern or _matches(info.path.split("/"), key.split("/")))
    ] or None


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Whether a pattern matches a path or a folder above it, with `*` stopping at slashes as on disk."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts)))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])

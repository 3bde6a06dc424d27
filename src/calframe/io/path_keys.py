"""Columns that paths carry: hive partitions, and the file's name."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import PurePath
from urllib.parse import unquote

from calframe.values.numbers import INTEGER


def parse_hive_keys(names: Sequence[str]) -> list[dict[str, str | int | None]]:
    """The values of each path's `key=value` folders. A key is an integer only if all its values are."""
    found = [parse_folder_keys(name) for name in names]
    text = {
        key for pairs in found for key, value in pairs.items() if value is not None and not re.match(INTEGER, value)
    }
    return [
        {key: value if key in text or value is None else int(value) for key, value in pairs.items()} for pairs in found
    ]


def parse_folder_keys(name: str) -> dict[str, str | None]:
    """The keys and values of a path's `key=value` folders, as text."""
    if "=" not in name:
        return {}
    pairs = (folder.partition("=") for folder in PurePath(name).parts[:-1])
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def shortest_distinct_names(names: Sequence[str]) -> list[str]:
    """Each path's last part, with as many folders before it as it takes to tell them all apart."""
    paths = [PurePath(name).parts for name in names]
    for depth in range(1, max(map(len, paths), default=1)):
        endings = ["/".join(parts[-depth:]) for parts in paths]
        if len(set(endings)) == len(endings):
            return endings
    return list(names)


def polars_can_read_keys(path: str, name: str, columns: Collection[str]) -> bool:
    """Whether polars, given the real `path`, would find the same keys that `name` has, and none that is also a
    column.
    """
    folders = [part for part in PurePath(path).parts if "=" in part] if "=" in path else []
    pairs = parse_folder_keys(path)
    return (
        len(folders) == len(pairs) > 0
        and all(re.fullmatch(r"[\w.-]+=[\w.:+ -]+", folder) for folder in folders)
        and parse_folder_keys(name).items() <= pairs.items()
        and not any(key in columns for key in pairs)
    )


def name_models(paths: Sequence[str]) -> list[str]:
    """Name models by their files or folders, without the extensions unless only those differ."""
    names = shortest_distinct_names([os.path.abspath(path) for path in paths])  # noqa: PTH100
    stems = [re.sub(r"\.[A-Za-z]+(\.gz)?$", "", name) for name in names]
    return stems if len(set(stems)) == len(stems) else names

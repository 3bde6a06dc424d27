"""Choosing the columns that may be models, splits, runs or ids, from their names and first rows."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import polars as pl

from calframe.core.columns import col
from calframe.core.steps import Derive
from calframe.core.stored import EXAMPLES
from calframe.io.dataset import Dataset
from calframe.io.path_keys import shortest_distinct_names
from calframe.io.runner import peek
from calframe.messages.errors import CalframeError, quote_list, silence_messages
from calframe.messages.suggestions import Fix, suggest
from calframe.prepare.design.roles import (
    FILE,
    has_a_roles_name,
    is_example_id,
    is_scope,
    list_file_stems,
    list_splits_in,
    may_be_example_id,
    name_split,
)
from calframe.prepare.design.survey import without_conditions
from calframe.values.keys import is_text

_FIRST_ROWS = 2_000
_MOST_IDS = 3
_MOST_SETTINGS = 10
"""With more different numbers in [0, 1], a column holds scores."""


@dataclass(frozen=True)
class Candidates:
    """The columns that are worth a closer look."""

    named: list[str]
    """Those whose names fit a rule."""
    splits: list[str]
    """Those whose first rows name a split."""
    scopes: list[str]
    ids: list[str]

    @classmethod
    def of(cls, dataset: Dataset, taken: Collection[str], holds_tallies: bool) -> Self:
        """Of a table's columns, other than those that are `taken`."""
        free = {
            name: dtype
            for name, dtype in dataset.columns.items()
            if name not in taken and not (dtype.is_nested() or dtype in (pl.Object, pl.Binary))
        }
        fits = list(filter(has_a_roles_name, free))
        scopes = list(filter(is_scope, free))
        # Text files may spell one column in several letter cases.
        unique = {name.casefold(): name for name in reversed(free)}.values()
        ids = [name for name in free if name in unique and may_be_example_id(name) and name not in (*fits, *scopes)]
        ids = sorted(ids, key=lambda name: not is_example_id(name))[: 0 if holds_tallies else _MOST_IDS]
        texts = [
            name
            for name, dtype in free.items()
            if is_text(dtype) and name not in (*fits, *ids) and dataset.readers[0].may_start_with(name, _names_a_split)
        ]
        refuse_unreadable(dataset, fits)
        first = _read_first_values(dataset, [*fits, *keep_readable(dataset, texts)])
        named = [name for name in fits if name == "iou_threshold" or not _is_a_measurement(first[name])]
        splits = [name for name in first if is_text(first[name].dtype) and any(map(_names_a_split, first[name]))]
        if FILE not in taken and may_files_differ(dataset):
            named.append(FILE)
        return cls(named, splits, keep_readable(dataset, scopes), ids)


def keep_readable(dataset: Dataset, names: Sequence[str]) -> list[str]:
    """Those of some columns that every file has, in types that can be combined."""
    try:
        with silence_messages():
            dataset.prepare_columns(names)
    except CalframeError:
        return [name for name in names if keep_readable(dataset, [name])] if names[1:] else []
    return list(names)


def with_missing_roles_as_null(dataset: Dataset, names: Iterable[str]) -> Dataset:
    """Let files lack those of these columns that may be models or runs, or spell them in another letter case."""
    for name in (name for name in names if has_a_roles_name(name) and name != FILE):
        if name not in dataset.types or all(name in own.schema or name in own.path_columns for own in dataset.readers):
            continue
        if keep_readable(dataset, [name]):
            # A text file finds the other spelling by itself.
            dataset = dataset.prepare_columns([name])
            continue
        spellings = [other for other in dataset.types if other.casefold() == name.casefold()]
        dataset = reduce(Dataset.with_nulls_for, spellings, dataset)
        dataset = dataset.with_step(Derive(pl.coalesce(map(col, spellings)), name)) if spellings[1:] else dataset
    return dataset


def refuse_unreadable(dataset: Dataset, names: Sequence[str]) -> None:
    """Refuse models or runs that cannot be read from every file, since their rows would be pooled unseen."""
    readable = keep_readable(dataset, names)
    if lost := [name for name in names if name not in readable]:
        try:
            dataset.prepare_columns(lost)
        except CalframeError as error:
            pool = Fix("To pool them", adds={"pool": lost})
            raise CalframeError(
                f"{error} So the rows cannot be told apart by {quote_list(lost)}.{suggest(pool, try_first=False)}"
            ) from None


def list_folder_values(dataset: Dataset, name: str) -> list[str]:
    return [str(value) for value in dataset.path_values.get(name, ()) if value is not None]


def _read_first_values(dataset: Dataset, names: Sequence[str]) -> dict[str, pl.Series]:
    """The different values in each column's first rows. Folder keys and Enums need no reading."""
    known = {name: pl.Series(values) for name in names if (values := list_folder_values(dataset, name))}
    known |= {name: dtype.categories for name in names if isinstance(dtype := dataset.schema[name], pl.Enum)}
    if not (others := [name for name in names if name not in known]):
        return known
    start = without_conditions(dataset).prepare_columns(others).head(_FIRST_ROWS)
    first = peek(start, lambda rows: rows.select(map(col, others)).head(_FIRST_ROWS))
    return known | {column.name: column.drop_nulls().unique() for column in first}


def _names_a_split(text: str) -> bool:
    return name_split(text[:20]) is not None


def _is_a_measurement(values: pl.Series) -> bool:
    """Whether a column named like a model or a seed rather holds a model's scores, or a seed for each row."""
    are_scores = values.dtype.is_float() and values.is_between(0, 1).all() and len(values) > _MOST_SETTINGS
    return are_scores or len(values) > _FIRST_ROWS / 2


def may_files_differ(dataset: Dataset) -> bool:
    """Whether the files may be models or splits, by their names and columns, and no column tells them apart yet."""
    if not dataset.files[1:] or FILE in dataset.schema or dataset.is_frozen:
        return False
    has_ids = EXAMPLES in dataset.columns or any(map(may_be_example_id, dataset.columns))
    if not (has_ids or list_splits_in(*list_file_stems([dataset.files[0].name]))):
        return False
    stems = list_file_stems(shortest_distinct_names([file.name for file in dataset.files]))
    return len(stems) > 1 and (has_ids or all(map(list_splits_in, stems)))

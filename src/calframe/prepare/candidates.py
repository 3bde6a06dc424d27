"""Choosing the columns that may be models, splits, runs or ids, from their names and first rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from calframe.core.columns import col
from calframe.io.dataset import Dataset
from calframe.io.path_keys import shortest_distinct_names
from calframe.io.runner import peek
from calframe.messages.errors import CalframeError, quote
from calframe.messages.suggestions import Fix, suggest
from calframe.prepare.roles import (
    FILE,
    SCOPES,
    has_a_roles_name,
    is_example_id,
    list_file_stems,
    list_splits_in,
    may_be_example_id,
    name_split,
    spell_plainly,
)
from calframe.prepare.survey import without_conditions
from calframe.values.keys import is_text

_FIRST_ROWS = 2_000
_MOST_IDS = 3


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
        # Among rows, a stored column called file is an example's own, such as its image.
        fits = [name for name in free if has_a_roles_name(name) and (holds_tallies or name != FILE)]
        scopes = [name for name in free if SCOPES.fullmatch(spell_plainly(name))]
        ids = [name for name in free if may_be_example_id(name) and name not in (*fits, *scopes) and not holds_tallies]
        ids = sorted(ids, key=lambda name: not is_example_id(name))[:_MOST_IDS]
        texts = [
            name
            for name, dtype in free.items()
            if is_text(dtype) and name not in (*fits, *ids) and dataset.readers[0].may_start_with(name, _names_a_split)
        ]
        _refuse_unreadable(dataset, fits)
        first = _read_first_values(dataset, [*fits, *keep_readable(dataset, texts)])
        named = [name for name in fits if name == "iou_threshold" or not _is_a_measurement(first[name])]
        splits = [name for name in first if is_text(first[name].dtype) and any(map(_names_a_split, first[name]))]
        if FILE not in (*taken, *dataset.columns) and _may_files_differ(dataset, has_ids=bool(ids)):
            named.append(FILE)
        return cls(named, splits, keep_readable(dataset, scopes), ids)


def keep_readable(dataset: Dataset, names: Sequence[str]) -> list[str]:
    """Those of some columns that every file has, in types that can be combined."""
    try:
        dataset.prepare_columns(names)
    except CalframeError:
        return [name for name in names if keep_readable(dataset, [name])] if names[1:] else []
    return list(names)


def _refuse_unreadable(dataset: Dataset, names: Sequence[str]) -> None:
    """Refuse a model or a run that only some files name, since their rows would be pooled unseen."""
    for name in (name for name in names if name not in keep_readable(dataset, names)):
        try:
            dataset.prepare_columns([name])
        except CalframeError as error:
            fixes = (
                Fix("To keep each file apart", adds={"by": FILE, "pool": name}),
                Fix("To pool them", adds={"pool": name}),
            )
            raise CalframeError(
                f"{error} So the rows cannot be told apart by {quote(name)}.{suggest(*fixes)}"
            ) from None


def _read_first_values(dataset: Dataset, names: Sequence[str]) -> dict[str, pl.Series]:
    """The different values in each column's first rows. Folder keys and Enums need no reading."""
    known = {
        name: pl.Series(map(str, dataset.path_values[name] - {None})) for name in names if name in dataset.path_values
    }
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
    are_scores = values.dtype.is_float() and values.is_between(0, 1).all() and not values.is_in([0.0, 1.0]).all()
    return are_scores or len(values) > _FIRST_ROWS / 2


def _may_files_differ(dataset: Dataset, has_ids: bool) -> bool:
    """Whether the files' names allow them to be models or splits. A frame has no files, whatever it was read from."""
    if dataset.is_frozen or not dataset.files[1:]:
        return False
    stems = list_file_stems(shortest_distinct_names([file.name for file in dataset.files]))
    return len(stems) > 1 and (has_ids or all(map(list_splits_in, stems)))

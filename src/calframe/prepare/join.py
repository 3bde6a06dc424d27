"""A second table's columns, such as labels, added to the rows as they stream past."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import polars as pl

from calframe.core.columns import col, sql_name
from calframe.core.rules import Rule
from calframe.core.steps import HAS_PARTNER, INTERNAL, Derive, Step
from calframe.io.dataset import Dataset
from calframe.io.runner import peek
from calframe.io.storage import File
from calframe.layouts.layout import AdvisedRule
from calframe.messages.doubts import Doubt
from calframe.messages.errors import CalframeError, note, pluralize, quote, quote_list, spell_option
from calframe.messages.suggestions import DROP, Fix
from calframe.prepare.design.roles import may_be_example_id
from calframe.values.keys import align_keys

_HANDLES_NULL = re.compile(r"coalesce|ifnull|fill_null|is[\s_]+(not[\s_]+)?null", re.I)


@dataclass(frozen=True, eq=False)
class Join(Step):
    """A left join to a table in memory. It adds that table's columns, and `HAS_PARTNER`."""

    other: pl.DataFrame
    on: tuple[str, ...]
    """The keys. With none, rows are joined by position."""
    place: str
    """What messages call the second table."""
    files: list[File]
    folder_keys: tuple[str, ...]
    """The added columns that come from the second table's folders, such as the day on which a label arrived."""
    vector_classes: Mapping[str, list[tuple[str, ...]]]
    """The second table's `Dataset.vector_classes`."""
    numbered_columns: Sequence[str]
    """The second table's `Dataset.numbered_columns`."""
    has_few_rows: bool = False

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.on

    @property
    def outputs(self) -> tuple[str, ...]:
        return (*(name for name in self.other.columns if name not in self.on), HAS_PARTNER)

    def spans_rows(self, schema: pl.Schema) -> bool:
        return not self.on

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        added = [col(name) for name in self.outputs[:-1]]
        if not self.on:
            position = f"{INTERNAL}position"
            columns = (pl.lit(column).gather(pl.col(position), null_on_oob=True) for column in self.other)
            return frame.with_row_index(position).with_columns(*columns, **{HAS_PARTNER: True}).drop(position)
        schema, ours, theirs = frame.collect_schema(), {}, {}
        for at, name in enumerate(self.on):
            key = f"{INTERNAL}on_{at}"
            ours[key], theirs[key] = align_keys((col(name), schema[name]), (col(name), self.other.schema[name]))
        other = self.other.lazy().select(*added, **theirs).with_columns(**{HAS_PARTNER: True})
        frame = frame.with_columns(**ours)
        # Looking through the second table for a few keys is far quicker than making a hash table of it.
        other = other.join(frame, on=list(ours), how="semi") if self.has_few_rows else other
        return frame.join(other, on=list(ours), how="left", maintain_order="left").drop(ours)

    def for_few_rows(self) -> Self:
        return replace(self, has_few_rows=True)

    @property
    def rule(self) -> Rule:
        """That each row has a partner. It is checked on the rows after this step."""
        value = (
            pl.concat_str(self.on, separator=", ") if len(self.on) > 1 else col(self.on[0]) if self.on else pl.lit(0)
        )
        advice = Fix("Check the key, or else evaluate only the rows that have a partner", DROP.sets)
        return AdvisedRule(", ".join(self.on), f"have a partner in {self.place}", value, pl.col(HAS_PARTNER), advice)


def join_table(dataset: Dataset, other: Dataset, on: Sequence[str]) -> Dataset:
    """Add the columns of `other`, which is read into memory and checked now.

    Without `on`, the keys are the columns that both tables have. If they share none, or `on` is an empty
    name, rows are joined by position.
    """
    other = other.prepare_all_columns()
    place = quote(other.files[0].name) if len(other.files) == 1 else "the joined table"
    names_in_other = {} if list(on) == [""] else _match_key_names(dataset.columns, other.columns, on)
    keys = tuple(names_in_other)
    other = other.prepare_columns(names_in_other.values(), names_in_other.values())
    for name, reason in other.unusable.items():
        note(f"The column {quote(name)} of {place} is left out: {reason}.")
    other = other.without_columns(other.unusable)
    table = (
        other.scan()
        .select(map(col, other.columns))
        .rename({name: key for key, name in names_in_other.items()})
        .collect()
    )
    if clashing := [name for name in table.columns if name in dataset.columns and name not in keys]:
        table = table.rename({name: f"{name}_joined" for name in clashing})
        note(f"Both tables have {quote_list(clashing)}, so the names from {place} gain '_joined'.")
    if keys:
        dataset = dataset.prepare_columns(keys, keys)
        aligned = (
            align_keys((col(key), dataset.schema[key]), (col(key), table.schema[key]))[1].alias(key) for key in keys
        )
        _refuse_repeats(table.select(aligned), place)
        note(f"Joining {place} on {quote_list(keys)}.")
    else:
        dataset = dataset.verify_types()
        rows = sum(reader.row_count() for reader in dataset.readers)
        if not on:
            _ask_about_ids(dataset.columns, table.columns, place, can_go_by_position=rows == table.height)
        if rows != table.height:
            raise CalframeError(
                f"The data has {pluralize(rows, 'row')} and {place} has {table.height:,}, and they share no column, so "
                f"they cannot be joined. Give both a column of the same name that identifies an example."
            )
        order = (
            " Files are taken in natural order, part-2 before part-10." if dataset.files[1:] or other.files[1:] else ""
        )
        note(f"Joining {place} by row position: both have {pluralize(rows, 'row')}.{order}")
    from_paths = tuple(f"{name}_joined" if name in clashing else name for name in other.path_values if name not in keys)
    join = Join(table, keys, place, other.files, from_paths, other.vector_classes, other.numbered_columns)
    return dataset.with_step(join, keys)


def _ask_about_ids(ours: Iterable[str], theirs: Iterable[str], place: str, can_go_by_position: bool) -> None:
    """Ask if both tables hold ids, under different names. Their rows then need not be in the same order."""
    readings = [
        Fix(f"If {quote(own)} is {quote(other)}", {"join_on": other}, {"derive": {other: sql_name(own)}})
        for own, other in product(filter(may_be_example_id, ours), filter(may_be_example_id, theirs))
    ]
    if readings:
        by_position = [Fix("If the rows are in the same order", {"join_on": ""})] if can_go_by_position else []
        raise Doubt(
            f"The data and {place} share no column, but both hold ids.", [*readings, *by_position], "join_on"
        ).error()


def allow_rows_without_partner(dataset: Dataset) -> Dataset:
    """A row needs no partner, if each formula on the joined columns says what a null means, as `coalesce` does.

    That is how a table of only the events is joined. But if no row at all has a partner, the key is wrong.
    """
    at, join = next((at, step) for at, step in enumerate(dataset.steps) if isinstance(step, Join))
    formulas = [
        step for step in dataset.steps[at:] if isinstance(step, Derive) and set(step.inputs) & set(join.outputs)
    ]
    if not formulas or not all(_HANDLES_NULL.search(str(step.formula)) for step in formulas):
        return dataset
    has_none = peek(dataset, lambda rows: rows.select(HAS_PARTNER).drop_nulls().head(1)).is_empty()
    if has_none and join.other.height:
        return dataset
    return dataset.with_step(Derive(pl.col(HAS_PARTNER).fill_null(True), HAS_PARTNER))


def _match_key_names(ours: Collection[str], theirs: Collection[str], on: Sequence[str]) -> dict[str, str]:
    """Each key's name in the first table, and its name in the second.

    Letter case is ignored where no name matches exactly.
    """
    by_case = {name.casefold(): name for name in theirs}
    keys = on or [name for name in theirs if name in ours] or [name for name in ours if name.casefold() in by_case]
    return {key: key if key in theirs else by_case.get(key.casefold(), key) for key in keys}


def _refuse_repeats(keys: pl.DataFrame, place: str) -> None:
    present = keys.drop_nulls()
    if present.n_unique() < present.height:
        repeated = present.filter(present.is_duplicated())
        raise CalframeError(
            f"The key {quote_list(keys.columns)} repeats in {place} ({quote_list(repeated.row(0))}; "
            f"{pluralize(repeated.height, 'row')} in all), which would double predictions. Keep one row for each, or "
            f"name the columns that tell them apart with {spell_option('join_on')}."
        )


def join_rules(dataset: Dataset) -> tuple[Rule, ...]:
    return tuple(step.rule for step in dataset.steps if isinstance(step, Join) and step.on)


def list_tables(dataset: Dataset) -> list[Dataset | Join]:
    """The dataset and its joins, each of which knows its own files and stored class names."""
    return [dataset, *(step for step in dataset.steps if isinstance(step, Join))]


def list_numbered_columns(dataset: Dataset) -> list[str]:
    """`Dataset.numbered_columns`, with those of any joined table."""
    numbered = (name for table in list_tables(dataset) for name in table.numbered_columns)
    return [name for name in numbered if dataset.schema.get(name) == pl.Enum]

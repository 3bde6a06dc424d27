"""Reading what the rules in `roles.py` go by: a few columns' values, and a sample of the examples that they hold."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import polars as pl

from calframe.core.columns import Role, as_one_id, col, inputs_of
from calframe.core.hashing import BLOCKS, hash_id, hash_to_bucket
from calframe.core.steps import INTERNAL, Where
from calframe.io.dataset import Dataset
from calframe.io.partition import Partition
from calframe.io.runner import Runner, peek, read_partition

_ROWS, _EXAMPLE, _ALL = (f"{INTERNAL}{name}" for name in ("rows", "example_hash", "all"))
_SMALL_TABLE = 200_000
"""Up to this many rows, every example is looked at. A larger table gives those of one block."""
_FIRST_PARTITIONS, _FIRST_ROWS = 4, 2_000
_MOSTLY = 0.5
_RARE_REPEATS = 0.01
"""With a smaller share of repeated rows, no interval would change."""
_EQUAL_SIZES = 0.99


@dataclass(frozen=True, eq=False)
class Examples:
    """The rows of a sample of ids, counted for each combination of the surveyed columns.

    An id is sampled with all its rows, wherever they lie, so the answers do not depend on the rows' order.
    """

    id: tuple[Role, ...]
    counts: pl.DataFrame
    ids: int
    """About how many different ids the whole table has."""

    @property
    def least_hash(self) -> int | None:
        """Of all the ids, since the block that is sampled is that of the least hashes."""
        return cast(int | None, self.counts[_EXAMPLE].min())

    def fill(self, name: str, within: Collection[str]) -> bool:
        """Whether most of the examples come with most of a column's values."""
        groups = list(map(col, (_ALL, *within)))
        held = self.counts.select(*groups, col(name), _EXAMPLE).unique()
        grids = held.group_by(groups).agg((col(name).n_unique().cast(int) * pl.n_unique(_EXAMPLE)).alias(_ROWS))
        return held.height >= _MOSTLY * int(grids[_ROWS].sum())

    def repeat_within(self, columns: Collection[str]) -> bool:
        """Whether an id has several rows that agree on these columns."""
        rows = int(self.counts[_ROWS].sum())
        return bool(rows - self.counts.n_unique(list(map(col, (_EXAMPLE, *columns)))) > _RARE_REPEATS * rows)

    def overlap(self, across: Collection[str], within: Collection[str]) -> float:
        """How far the values of `across` hold the same examples: 0 if none recurs, and 1 if the largest holds all."""
        groups = [_ALL, *(name for name in within if name not in across)]
        held = self.counts.select(map(col, [*groups, *across, _EXAMPLE])).unique()
        largest = held.group_by(map(col, [*groups, *across])).len(_ROWS).group_by(map(col, groups)).agg(pl.max(_ROWS))
        could_recur = held.height - int(largest[_ROWS].sum())
        return (held.height - held.n_unique([*map(col, groups), _EXAMPLE])) / could_recur if could_recur else 0.0

    def recur(self, across: Collection[str], within: Collection[str]) -> bool:
        return self.overlap(across, within) >= _MOSTLY


@dataclass(frozen=True, eq=False)
class Survey:
    """Answers questions about a few columns. Each count of their values is made when first needed, and only once."""

    dataset: Dataset
    keys: Mapping[str, Role]
    """What the user divides the rows by."""
    candidates: Mapping[str, Role]
    """The columns that may have a role."""
    is_filtered_by_model: bool
    """Whether the user's condition reads what the model said. Examples are then sampled without it."""
    rows_each: pl.Expr | None = None
    """How many rows each row stands for, in stored tallies and counted rows."""

    def values(self, name: str) -> pl.Series:
        """A column's different values, among the rows that the user's condition keeps."""
        return (
            (self._candidate_counts if name in self.candidates else self._counts)
            .select(col(name).unique().sort())
            .to_series()
        )

    def varies_within(self, name: str, columns: Collection[str]) -> bool:
        """Whether a candidate has several values among some rows that agree on these columns."""

        def varies_in(counts: pl.DataFrame, groups: Collection[str]) -> bool:
            index = list(map(col, (_ALL, *groups)))
            return counts.n_unique([*index, col(name)]) > counts.n_unique(index)

        # Reading the keys in full is the last resort: footers can rule it out, and the first rows can show it.
        constants = self._constants
        if name in constants and not varies_in(constants, [own for own in columns if own in constants]):
            return False
        if len(self.values(name)) < 2:
            return False
        if self.keys.keys().isdisjoint([name, *columns]):
            return varies_in(self._candidate_counts, columns)
        return varies_in(self._first_rows, columns) or varies_in(self._counts, columns)

    def has_every_combination(self, first: str, second: str, within: Collection[str]) -> bool:
        """Whether each value of one candidate comes with each of another's, in every group of these columns."""
        pairs = pl.struct(col(first), col(second)).n_unique()
        is_whole = (pairs == col(first).n_unique() * col(second).n_unique()).alias(_ROWS)
        return bool(self._counts.group_by(_ALL, *map(col, within)).agg(is_whole)[_ROWS].all())

    def has_equal_sizes(self, name: str, within: Collection[str]) -> bool:
        """Whether a candidate's values have as many rows each, among the rows that agree on these columns."""
        groups, rows = list(map(col, (_ALL, *within))), pl.col(_ROWS)
        counts = (
            self._count(without_conditions(self.dataset), self._columns) if self.is_filtered_by_model else self._counts
        )
        sizes = counts.group_by(*groups, col(name)).agg(rows.sum())
        return bool(sizes.select(((rows >= _EQUAL_SIZES * rows.max().over(groups)) & (rows > 1)).all()).item())

    def sample_examples(self, id: tuple[Role, ...]) -> Examples:
        dataset = without_conditions(self.dataset) if self.is_filtered_by_model else self.dataset
        dataset = dataset.prepare_columns(inputs_of(id))
        role = as_one_id(id, dataset.schema)
        hashed = hash_id(role, dataset.schema)
        columns = {**self._columns, _EXAMPLE: Role(_EXAMPLE, hashed, role.inputs)}
        first = peek(dataset, lambda rows: _select(rows, columns).head(_SMALL_TABLE + 1))
        counts, scale = first.group_by(pl.all()).len(_ROWS), 1
        if first.height > _SMALL_TABLE:
            sampled = self._count(dataset.with_step(Where(hash_to_bucket(hashed, BLOCKS) == 0)), columns)
            # An empty block means that there are only a few ids, which the first rows then show.
            counts, scale = (sampled, BLOCKS) if sampled.height else (counts, 1)
        counts = counts.drop_nulls(_EXAMPLE)
        if self.is_filtered_by_model:
            counts = counts.join(self._counts, on=self._counts.drop(_ROWS).columns, how="semi", nulls_equal=True)
        return Examples(id, counts, scale * counts[_EXAMPLE].n_unique())

    @property
    def _columns(self) -> dict[str, Role]:
        return {**self.keys, **self.candidates}

    @cached_property
    def _partitions(self) -> list[Partition]:
        return Runner().partitions(self.dataset)

    @cached_property
    def _constants(self) -> pl.DataFrame:
        """A row for each partition, of the columns that are known to hold one value in every partition."""
        known = [partition.constants for partition in self._partitions]
        columns = (name for name, role in self._columns.items() if role.is_column)
        shared = [name for name in columns if all(name in own for own in known)]
        return pl.DataFrame({_ALL: [0] * len(known), **{name: [repr(own[name]) for own in known] for name in shared}})

    @cached_property
    def _first_rows(self) -> pl.DataFrame:
        """Those of a few partitions, from all over."""
        step = -(-len(self._partitions) // _FIRST_PARTITIONS)

        def read(partition: Partition) -> pl.DataFrame:
            return _select(partition.scan(), self._columns).head(_FIRST_ROWS).collect()

        return pl.concat(read_partition(read, partition) for partition in self._partitions[::step])

    @cached_property
    def _candidate_counts(self) -> pl.DataFrame:
        return self._count(self.dataset, self.candidates)

    @cached_property
    def _counts(self) -> pl.DataFrame:
        return self._count(self.dataset, self._columns) if self.keys else self._candidate_counts

    def _count(self, dataset: Dataset, columns: Mapping[str, Role]) -> pl.DataFrame:
        """The number of rows for each combination of these columns' values."""
        runner = Runner()
        counts = pl.concat(runner.read(partial(self._count_partition, columns), runner.partitions(dataset)))
        return counts.group_by(pl.exclude(_ROWS)).sum()

    def _count_partition(self, columns: Mapping[str, Role], partition: Partition) -> pl.DataFrame:
        rows, size = partition.scan(), partition.range.rows
        is_constant = set(inputs_of(columns.values())) <= set(partition.constants)
        if is_constant and size is not None and not partition.steps and self.rows_each is None:
            # Folder names and footers tell it all.
            return _select(rows, columns).head(1).with_columns(pl.lit(size, pl.Int64).alias(_ROWS)).collect()
        total = (
            pl.len()
            if self.rows_each is None
            else self.rows_each.cast(pl.Float64, strict=False).fill_nan(0).clip(0, 1e12).sum()
        )
        keys = [role.expr.alias(name) for name, role in columns.items()]
        return rows.group_by(pl.lit(0).alias(_ALL), *keys).agg(total.cast(pl.Int64).alias(_ROWS)).collect()


def without_conditions(dataset: Dataset) -> Dataset:
    return replace(dataset, steps=tuple(step for step in dataset.steps if not isinstance(step, Where)))


def _select(rows: pl.LazyFrame, columns: Mapping[str, Role]) -> pl.LazyFrame:
    return rows.select(pl.lit(0).alias(_ALL), *(role.expr.alias(name) for name, role in columns.items()))

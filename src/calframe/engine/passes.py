"""One pass over a dataset: as a single plan, or a partition at a time in memory that follows the groups."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import xor

import polars as pl

from calframe.core.grids import Grid
from calframe.core.rows import WHOLE_KEY, PlainRows
from calframe.core.sums import Sum
from calframe.core.tally import merge, tally
from calframe.engine.runner import PARTITION_ROWS, Runner
from calframe.io.dataset import Dataset
from calframe.io.partition import Partition

CELL_BUDGET = 2_000_000
"""About how many cells to hold at once. With more, the groups are shared out among several passes."""
PACKED_ROWS = 1_000_000
"""From here on a lazy plan packs its keys. That is faster, but a filter on those keys no longer reaches the scan."""

_PROBE_ROWS = 100_000
_SURVEY_SHARES = 64


class TooManyGroupsError(Exception):
    """Carries an estimate of how many there are."""


class _CrowdedError(Exception):
    """Carries the tally that has grown too large."""


@dataclass(frozen=True)
class Share:
    """The groups whose `keys` hash to one of `count` parts."""

    keys: tuple[str, ...]
    position: int
    count: int

    def of(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        schema = rows.collect_schema()
        # A Categorical hashes by its code, which differs between processes.
        values = (pl.col(key).cast(pl.String) if schema[key] == pl.Categorical else pl.col(key) for key in self.keys)
        hashed = reduce(xor, (value.hash(seed).fill_null(0) for seed, value in enumerate(values)))
        return rows.filter(hashed % self.count == self.position)


@dataclass(frozen=True, eq=False)
class Pass:
    """What to tally."""

    rows: PlainRows
    grid: Grid
    sums: tuple[Sum, ...]
    blocks: bool = False
    share: Share | None = None

    def plan(self, dataset: Dataset) -> pl.LazyFrame:
        """The whole pass as one lazy query."""
        tallies = []
        for partition in dataset.partitions(PARTITION_ROWS):
            large = (partition.range.rows or 0) >= PACKED_ROWS
            keys = zip(self.rows.key_columns, self.rows.keys, strict=False)
            packable = [column for column, key in keys if large and not set(key.inputs) & set(dataset.from_paths)]
            tallies.append(self.tally(partition, packable))
        # Two at a time, since one merge of them all would hold every partition's cells at once.
        while tallies[1:]:
            tallies = [self.merged(tallies[at : at + 2]) for at in range(0, len(tallies), 2)]
        return tallies[0]

    def run(self, dataset: Dataset, runner: Runner, max_groups: float = math.inf) -> Iterator[pl.DataFrame]:
        """Tallies that share no group: usually one."""
        try:
            whole = self._all_groups(dataset, runner)
        except _CrowdedError as error:
            keys = _keys_to_share_by(error.args[0], self.rows.key_columns)
        else:
            yield whole
            return
        survey = replace(self, sums=())._one_share(dataset, runner, Share(keys, 0, _SURVEY_SHARES))
        # A few huge groups cannot be shared out.
        seen = survey.n_unique(self.rows.key_columns)
        groups, cells = (seen * _SURVEY_SHARES, survey.height * _SURVEY_SHARES) if seen >= 4 else (0, 0)
        if groups > 1.25 * max_groups:
            raise TooManyGroupsError(groups)
        count = max(1, math.ceil(cells / CELL_BUDGET))
        for position in range(count):
            yield self._one_share(dataset, runner, Share(keys, position, count))

    def tally(self, partition: Partition, packable: Sequence[str] | None = None) -> pl.LazyFrame:
        rows, keys = self.rows.of(partition.scan()), self.rows.key_columns
        return tally(
            self.share.of(rows) if self.share else rows,
            keys,
            self.grid,
            self.sums,
            blocks=self.blocks,
            constants=self._constants(partition, rows.collect_schema()),
            packable=keys if packable is None else packable,
            most_rows=partition.most_rows,
        )

    def merged(self, tallies: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
        index = [*self.rows.key_columns, "cell", *(["block"] if self.blocks else [])]
        return merge(pl.concat(tallies), index, self.sums) if tallies[1:] else tallies[0]

    def _constants(self, partition: Partition, schema: pl.Schema) -> pl.DataFrame:
        if not self.rows.keys:
            return pl.select(WHOLE_KEY)
        known = partition.constants
        return pl.select(
            pl.lit(known[key.name]).cast(schema[column]).alias(column)
            for column, key in zip(self.rows.key_columns, self.rows.keys, strict=True)
            if key.plain and key.name in known and not schema[column].is_temporal()
        )

    def _all_groups(self, dataset: Dataset, runner: Runner) -> pl.DataFrame:
        """A large dataset's first rows show how many cells to expect, and so how large a partition may be."""
        partitions = runner.partitions(dataset)
        if sum(partition.range.rows or 0 for partition in partitions) <= 2 * CELL_BUDGET:
            return self._collected(partitions, runner)
        probe = replace(self, sums=())._collected([replace(partitions[0], limit=_PROBE_ROWS)], runner)
        rows, divisible = int(probe["count"].sum()), bool(self.rows.keys)
        if divisible and probe.height > 0.9 * rows:
            raise _CrowdedError(probe)
        if probe.height < 0.15 * rows:
            # So few cells stay in the processor's cache however many rows pass, and each query costs about 10 ms.
            partitions = runner.partitions(dataset, 4 * PARTITION_ROWS)
        return self._collected(partitions, runner, most_cells=1.5 * CELL_BUDGET if divisible else math.inf)

    def _one_share(self, dataset: Dataset, runner: Runner, share: Share) -> pl.DataFrame:
        """Only a share of each partition's rows is grouped, so the partitions can be that much larger."""
        return replace(self, share=share)._collected(runner.partitions(dataset, PARTITION_ROWS * share.count), runner)

    def _collected(self, partitions: list[Partition], runner: Runner, most_cells: float = math.inf) -> pl.DataFrame:
        pending: list[pl.DataFrame] = []
        for cells in runner.collect(self.tally, partitions):
            pending.append(cells)
            # Merging only once the newcomers outnumber the merged cells keeps the total work linear.
            if sum(part.height for part in pending[1:]) > max(pending[0].height, CELL_BUDGET // 2):
                pending = [self.merged([part.lazy() for part in pending]).collect()]
                if pending[0].height > most_cells:
                    raise _CrowdedError(pending[0])
        return self.merged([part.lazy() for part in pending]).collect()


def _keys_to_share_by(cells: pl.DataFrame, keys: list[str]) -> tuple[str, ...]:
    """One key with many values if there is one, since polars can filter on it before decoding the rest."""
    widest = max(keys, key=lambda key: cells[key].n_unique())
    return (widest,) if cells[widest].n_unique() >= 64 * _SURVEY_SHARES else tuple(keys)

"""A study whose source is tallies rather than rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_
from typing import Self

import polars as pl

from calframe.api.study import Study, T
from calframe.core.binning import Binning
from calframe.core.rows import Roles
from calframe.core.stored import STORED_SUMS, TALLY_COLUMNS, check_versions, common_binning, is_tally, stored_rules
from calframe.core.sums import Sum
from calframe.core.tally import BAD_CELL, Grid, pool
from calframe.errors import CalframeError, counted, option, shown, warn
from calframe.execution.diagnosis import check_rules
from calframe.io.dump import Dump, Shard
from calframe.io.files import Files
from calframe.io.source import Frame


@dataclass(frozen=True, eq=False)
class StoredStudy(Study):
    has_rows = False

    @property
    def binning(self) -> Binning:
        return self._once("binning", self._stored_binning)

    def run(self, compute: Callable[[Self], T]) -> T:
        if self.dump.files:
            return super().run(compute)
        # A lazy tally stands for a pass over all its rows, and is looked at three times here.
        return compute(replace(self, dump=Dump(Frame(self.dump.scan().collect()))))

    def _stored_binning(self) -> Binning:
        check_versions(self._distinct("tally_version"))
        self.dump.reading(TALLY_COLUMNS)
        stored = common_binning(self._distinct("binning")) or self.requested or Binning()
        if self.requested and self.requested != stored:
            raise CalframeError(
                f"This tally has {stored}, and cannot be cut again into {self.requested}. "
                "Leave the binning options out, or tally the rows again."
            )
        return stored

    def tallies(
        self, grid: Grid | None, sums: tuple[Sum, ...], *, blocks: bool = False, max_groups: float = math.inf
    ) -> Iterator[pl.DataFrame]:
        assert grid is None, "callers check with `require_rows`"
        rules, index = stored_rules(self.binning), [*self.keys, "cell"]

        def query(shard: Shard) -> pl.LazyFrame:
            whole = reduce(and_, (rule.holds for rule in rules))
            cells = shard.scan().select(
                pl.col("dropped").cast(pl.Int64),
                *(stored.col.cast(pl.Float64) for stored in sums),
                **self.roles.key_expressions,
                cell=pl.col("bin").cast(pl.Int32, strict=False).fill_null(BAD_CELL),
                count=pl.when(whole).then(pl.col("count").cast(pl.Int64)),
            )
            # A damaged row is kept apart from the others, so that it cannot hide in a sum.
            return pool(cells.with_columns(damaged=pl.col("count").is_null()), [*index, "damaged"], sums)

        parts = pl.concat(self.runner.collect(query, self.runner.shards(self.dump)))
        if parts["damaged"].any():
            check_rules(self.dump, rules, self.runner, droppable=False)
        tally = pool(parts.lazy(), index, sums).collect()
        if (dropped := int(tally["dropped"].sum())) and not self.reports_dropped and sums != STORED_SUMS:
            warn(
                f"These tallies were made without {counted(dropped, 'bad row')}; "
                f"{option('invalid', 'drop')} shows where."
            )
        yield self._with_a_group(tally, sums)

    def _distinct(self, column: str) -> list[str]:
        found = self.runner.collect(lambda shard: shard.scan().select(column).unique(), self.runner.shards(self.dump))
        return pl.concat(found)[column].unique().to_list()

    def _inputs(self, roles: Roles) -> list[str]:
        return [name for key in (*roles.keys, *roles.extras.values()) for name in key.inputs]

    def _check_types(self) -> None:
        if self.roles.weight or self.roles.unit or self.roles.soft:
            self.require_rows("A weight, target, cluster or id")


def holds_tallies(dump: Dump) -> bool:
    """Whether a dump is tallies. A mix of tallies and rows is refused."""
    if isinstance(dump.source, Files):
        kinds = {is_tally(part.schema): part.file.name for part in dump.source.parts}
        if len(kinds) > 1:
            raise CalframeError(
                f"{shown(kinds[True])} is a tally, but {shown(kinds[False])} holds rows, and the two cannot be mixed. "
                "Tally the rows first, or keep tallies in a folder of their own."
            )
    return is_tally(dump.schema)

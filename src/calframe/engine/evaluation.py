"""A Spec on a Dataset: the one place where a call's options become checked tallies, and a result its table."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import polars as pl

from calframe.core.binning import Binning
from calframe.core.columns import Role, check_key_names, inputs_of, spans_rows
from calframe.core.grids import Grid, score_ordinal
from calframe.core.reduce import on_tally
from calframe.core.rows import SCORE, WHOLE, WHOLE_KEY, PlainRows
from calframe.core.sums import Sum
from calframe.core.tally import BAD_CELL, CELL, set_bad_rows_aside
from calframe.engine.bad_rows import check_rules, check_steps
from calframe.engine.inputs import Opened, Table
from calframe.engine.passes import Pass
from calframe.engine.quantiles import QuantileSearch, quantile_grid
from calframe.engine.reading import read_as_asked
from calframe.engine.runner import Runner, peek
from calframe.engine.spec import Spec
from calframe.errors import BadRowsError, CalframeError, UnreadableError, note, warn
from calframe.io.dataset import Dataset
from calframe.io.join import Join
from calframe.io.storage import File
from calframe.layouts.layout import Doubt, Evidence, Layout, Named, RereadError

T = TypeVar("T")


@dataclass(eq=False)
class Evaluation(Opened):
    source: Dataset
    spec: Spec
    runner: Runner
    lazy: bool
    apart: tuple[Role, ...]
    """Columns that the question keeps apart itself, as `compare` does the models."""
    dataset: Dataset
    layout: Layout
    named: Named
    rows: PlainRows
    running: bool = False
    """Whether this is a working copy within `run`."""
    planning: bool = False
    """Whether tallies are left as lazy plans."""
    expects_rows: bool = False
    settled: set[str] = field(default_factory=set)
    """The checks that this run has made already."""
    known: dict[str, Any] = field(default_factory=dict, init=False)
    has_rows: ClassVar[bool] = True

    @classmethod
    def open(cls, source: Dataset, spec: Spec, runner: Runner, lazy: bool, apart: tuple[Role, ...]) -> Self:
        """Check all that can be checked without reading a row."""
        dataset, layout, named = read_as_asked(source, spec, apart)
        return cls(source, spec, runner, lazy, apart, dataset, layout, named, layout.rows).with_rows()

    @property
    def keys(self) -> list[str]:
        return self.rows.key_columns

    @property
    def key_names(self) -> list[str]:
        return [key.name for key in self.rows.keys]

    @property
    def files(self) -> list[File]:
        """Every file that it reads."""
        return [
            *self.dataset.files,
            *(file for step in self.dataset.steps if isinstance(step, Join) for file in step.files),
        ]

    @property
    def binning(self) -> Binning:
        return self.spec.binning

    @property
    def bin_count(self) -> pl.Expr:
        return self.of_binning(lambda binning: binning.count, pl.Int32())

    def of_binning(self, fact: Callable[[Binning], Any], dtype: pl.DataType) -> pl.Expr:
        """Something about the bins, for each cell of a tally."""
        return pl.lit(fact(self.binning), dtype)

    def with_rows(self, **changes: Any) -> Self:
        """With other keys, extras and so on."""
        rows = replace(self.rows, **changes)
        dataset = self.dataset.reading(inputs_of(rows.roles), [key.name for key in rows.keys if key.plain])
        rows.check_types(dataset.schema)
        if any(not role.plain and spans_rows(role.expr, dataset.schema) for role in rows.roles):
            dataset = replace(dataset, indivisible=True)
        return replace(self, dataset=dataset, rows=rows)

    def split_by(self, key: Role) -> Self:
        """With one more key, which `as_part` then renames."""
        return self.with_rows(keys=(*self.rows.keys, key))

    def as_part(self, table: pl.DataFrame) -> pl.DataFrame:
        """Call the last key `part`, so that the other keys are those of the evaluation that was split."""
        table = table.rename({self.keys[-1]: "part"})
        return table if len(self.keys) > 1 else table.with_columns(WHOLE_KEY)

    def require_rows(self, what: str) -> None:
        if not self.has_rows:
            raise CalframeError(
                f"{what} needs the rows, and a tally holds only sums per bin. Run it on the original dump."
            )

    def table(
        self,
        columns: Mapping[str, pl.DataType],
        compute: Callable[[Self], Table],
        *,
        order: Sequence[str] = (),
        one_pass: bool = False,
        expects_rows: bool = True,
    ) -> Table:
        """A public result: the keys by name and sorted, then `columns`.

        It extends a lazy caller's plan if `compute` takes `one_pass` and collects nothing, and is deferred if not.
        """
        columns = {**columns, **({"dropped": pl.Int64()} if self.spec.drops else {})}
        check_key_names(self.key_names, columns)

        def finished(working: Self) -> pl.LazyFrame:
            table = compute(replace(working, expects_rows=expects_rows)).lazy()
            table = table.sort(*working._key_order(), *order, maintain_order=True).select(*working.keys, *columns)
            return working.rows.name_keys(table.cast(pl.Schema(columns)))

        if not self.lazy or self.running:
            return self.run(lambda working: finished(working).collect())
        local = type(self.runner) is Runner and not self.dataset.is_text
        if one_pass and local and self.spec.binning.strategy == "uniform":
            return finished(replace(self, planning=True))
        schema = {key.name: key.dtype(self.dataset.schema) for key in self.rows.keys} | columns
        return pl.defer(lambda: self.run(lambda working: finished(working).collect()), schema=schema)

    def run(self, compute: Callable[[Self], T]) -> T:
        """Compute now. If the rows overturn a guess at the layout, or at a text file's types, start again."""
        if self.running:
            return compute(self)
        # An empty line deep in a text file would be counted as a dropped row, with no error to reveal it.
        if self.spec.drops and (verified := self.source.verified()) is not self.source:
            self._reopen(verified, self.spec)
        while True:
            try:
                for step in self.dataset.steps:
                    step.prepare()
                return compute(replace(self, running=True, settled=set()))
            except RereadError as reread:
                note(str(reread))
                named = {name: value for name, value in {**self.named, **reread.changes}.items() if value is not None}
                self._reopen(self.source, replace(self.spec, named=named))
            except (BadRowsError, UnreadableError, pl.exceptions.PolarsError):
                if (verified := self.source.verified()) is self.source:
                    raise
                self._reopen(verified, self.spec)

    def tallies(
        self, grid: Grid | None, sums: tuple[Sum, ...], *, blocks: bool = False, max_groups: float = math.inf
    ) -> Iterator[pl.LazyFrame]:
        """Checked tallies that share no group, with `dropped`, over the user's bins or another grid."""
        doubts = () if "doubts" in self.settled else self.layout.doubts
        suspects = {f"suspects_{at}": doubt.suspect for at, doubt in enumerate(doubts) if doubt.suspect}
        wanted = Pass(
            replace(self.rows, extras={**self.rows.extras, **suspects}),
            grid or self.bins(),
            (*sums, *(Sum(name, pl.col(name).fill_null(False), power=0) for name in suspects)),
            blocks,
        )

        def checked_within_plan(cells: pl.DataFrame) -> pl.DataFrame:
            try:
                return replace(self, settled=set())._checked(cells, doubts)
            except RereadError:
                again = replace(self, planning=False).run(lambda working: working.tally(grid, sums, blocks=blocks))
                again = again.with_columns(count=pl.col("count") + pl.col("dropped"), **dict.fromkeys(suspects, 0))
                return again.join(cells, on=self.keys, how="semi", nulls_equal=True)

        if self.planning:
            found = iter([on_tally(wanted.plan(self.dataset), checked_within_plan)])
        else:
            found = (self._checked(cells, doubts).lazy() for cells in wanted.run(self.dataset, self.runner, max_groups))
        for cells in found:
            yield set_bad_rows_aside(cells.drop(suspects), sums)
        self.settled.add("doubts")

    def tally(self, grid: Grid | None, sums: tuple[Sum, ...], *, blocks: bool = False) -> pl.DataFrame:
        """All the groups' cells at once."""
        return pl.concat(self.tallies(grid, sums, blocks=blocks)).collect()

    def unchecked_tally(self, grid: Grid, sums: tuple[Sum, ...]) -> pl.DataFrame:
        """For a grid that leaves bad rows out itself."""
        return pl.concat(Pass(self.rows, grid, sums).run(self.dataset, self.runner))

    def each_partition(self, query: Callable[[pl.LazyFrame], pl.LazyFrame]) -> Iterator[pl.DataFrame]:
        return self.runner.collect(lambda partition: query(partition.scan()), self.runner.partitions(self.dataset))

    def quantile_edges(self) -> pl.DataFrame:
        """The keys, and each group's own `edges`."""
        if "edges" not in self.known:
            search = QuantileSearch(self.keys, SCORE, score_ordinal, weighted=self.rows.weight is not None)
            self.known["edges"] = search.edges(self.unchecked_tally, self.binning.edges)
        edges: pl.DataFrame = self.known["edges"]
        return edges

    def bins(self) -> Grid:
        if self.binning.strategy == "uniform":
            return Grid.of_bins(self.binning)
        return quantile_grid(self.quantile_edges(), self.keys, SCORE, self.binning.count)

    def _reopen(self, source: Dataset, spec: Spec) -> None:
        """In place, so that whoever holds this evaluation can say how the rows were read in the end."""
        vars(self).update(vars(self.open(source, spec, self.runner, self.lazy, self.apart)))

    def _key_order(self) -> Iterator[pl.Expr]:
        """Numbers that are kept as they were typed still sort as numbers."""
        for column, key in zip(self.keys, self.rows.keys, strict=False):
            if key.name in self.dataset.spelled and key.dtype(self.dataset.schema) == pl.String:
                yield pl.col(column).cast(pl.Float64, strict=False)
            yield pl.col(column)
        yield from [] if self.rows.keys else [pl.col(WHOLE)]

    def _checked(self, cells: pl.DataFrame, doubts: Sequence[Doubt]) -> pl.DataFrame:
        """Judge what a tally shows of the layout and of bad rows."""
        rows, kept_apart = int(cells["count"].sum()), inputs_of([*self.rows.keys, *self.apart])
        for at, doubt in enumerate(doubts):
            suspects = int(cells[f"suspects_{at}"].sum()) if doubt.suspect else 0
            doubt.judge(Evidence(suspects, rows, partial(peek, self.dataset), kept_apart))
        bad = int(cells.filter(CELL == BAD_CELL)["count"].sum())
        if bad and "bad rows" not in self.settled:
            check_steps(self.dataset, self.runner, strict_only=self.spec.drops)
            if not self.spec.drops:
                check_rules(self.dataset, self.rows.rules(self.dataset.schema), self.runner)
                raise BadRowsError("Some rows were bad on the first reading and not on the second. Did they change?")
            self.settled.add("bad rows")
        return self._with_a_group(cells, rows - bad)

    def _with_a_group(self, cells: pl.DataFrame, rows: int) -> pl.DataFrame:
        """No rows and no keys are still one group, with a count of 0."""
        if not rows and self.expects_rows and "rows" not in self.settled:
            warn("There are no rows to evaluate, so there are no figures. Check the source and any filter.")
        self.settled.add("rows")
        if cells.height or self.rows.keys:
            return cells
        return cells.clear(1).with_columns(pl.exclude("cell").fill_null(strategy="zero"), CELL.fill_null(BAD_CELL))

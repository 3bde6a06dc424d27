"""An evaluation whose source is tallies rather than rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import and_
from typing import Any, Self

import polars as pl

from calframe.core.binning import Binning
from calframe.core.columns import Role, as_role, as_roles, inputs_of
from calframe.core.grids import Grid
from calframe.core.reduce import on_tally
from calframe.core.rows import PlainRows
from calframe.core.steps import Where
from calframe.core.stored import STORED_SUMS, TALLY_COLUMNS, check_versions, common_binning, is_tally, stored_rules
from calframe.core.sums import Sum
from calframe.core.tally import BAD_CELL, merge
from calframe.engine.bad_rows import check_rules
from calframe.engine.evaluation import Evaluation
from calframe.engine.reading import extended, pooling_doubts, then_formula
from calframe.engine.runner import Runner, peek
from calframe.engine.spec import Spec
from calframe.errors import CalframeError, counted, listed, option, shown, warn
from calframe.io.dataset import Dataset
from calframe.layouts.layout import Evidence, Layout

_ABOUT = ("tally_version", "binning")


@dataclass(eq=False)
class StoredEvaluation(Evaluation):
    stored_binning: list[Binning] = field(default_factory=list)
    """Empty until it is known. Working copies share the list."""
    has_rows = False

    @classmethod
    def open(cls, source: Dataset, spec: Spec, runner: Runner, lazy: bool, apart: tuple[Role, ...]) -> Self:
        for name, value in spec.named.items():
            if not (isinstance(value, str) and value == name) and str(value) != str([name]):
                raise CalframeError(f"A tally holds sums and no scores or labels. Leave {option(name)} out.")
        dataset = extended(source, spec)
        if spec.where is not None:
            _refuse_sums(option("where"), Where(spec.where).inputs)
            dataset = then_formula(dataset, Where(spec.where))
        try:
            dataset = dataset.reading(TALLY_COLUMNS)
        except CalframeError:
            # A newer format may well have other columns.
            check_versions(peek(dataset, lambda rows: rows.select("tally_version").unique()).to_series())
            raise
        others = {"weight": spec.weight, "unit": spec.cluster}
        rows = PlainRows(as_role("score"), keys=as_roles(spec.by, dataset.columns))
        rows = replace(rows, **{name: as_role(value) for name, value in others.items() if value is not None})  # type: ignore[arg-type]
        layout = Layout(rows, "From stored tallies.", doubts=tuple(pooling_doubts(dataset.schema)))
        return cls(source, spec, runner, lazy, apart, dataset, layout, {}, rows).with_rows()

    @property
    def binning(self) -> Binning:
        """A lazy tally stands for a pass over its rows, so it is asked only if no pass has shown this yet."""
        if not self.stored_binning:
            self._learn(peek(self.dataset, lambda rows: rows.select(_ABOUT).unique()))
        return self.stored_binning[0]

    def of_binning(self, fact: Callable[[Binning], Any], dtype: pl.DataType) -> pl.Expr:
        def repeated(cells: pl.Series) -> pl.Series:
            return pl.repeat(fact(self.binning) if len(cells) else None, len(cells), dtype=dtype, eager=True)

        return pl.col("cell").map_batches(repeated, dtype, is_elementwise=True)

    def with_rows(self, **changes: Any) -> Self:
        rows = replace(self.rows, **changes)
        if rows.weight or rows.unit:
            self.require_rows("A weight, cluster or id")
        _refuse_sums(option("by"), inputs := inputs_of(rows.keys))
        dataset = self.dataset.reading(inputs, [key.name for key in rows.keys if key.plain])
        return replace(self, dataset=dataset, rows=rows)

    def tallies(
        self, grid: Grid | None, sums: tuple[Sum, ...], *, blocks: bool = False, max_groups: float = math.inf
    ) -> Iterator[pl.LazyFrame]:
        assert (grid, set(sums) - set(STORED_SUMS)) == (None, set()), "callers check with `require_rows`"
        # A damaged row is kept apart from the others, so that it cannot hide in a sum.
        index = [*self.keys, "cell", *_ABOUT, "damaged"]

        def query(stored: pl.LazyFrame) -> pl.LazyFrame:
            cells = stored.select(
                *_ABOUT,
                pl.col("count", "dropped").cast(pl.Int64),
                *(each.col.cast(pl.Float64) for each in sums),
                **self.rows.key_expressions,
                cell=pl.col("bin").cast(pl.Int32, strict=False).fill_null(BAD_CELL),
                damaged=~reduce(and_, (rule.holds for rule in stored_rules())).fill_null(False),
            )
            return merge(cells, index, sums)

        check = partial(self._checked_sums, quietly=self.spec.drops or sums == STORED_SUMS)
        if self.planning:
            cells = on_tally(query(self.dataset.scan()), check)
        else:
            cells = check(pl.concat(self.each_partition(query))).lazy()
        yield merge(cells, [*self.keys, "cell"], sums)

    def _checked_sums(self, cells: pl.DataFrame, quietly: bool) -> pl.DataFrame:
        self._learn(cells.select(_ABOUT).unique())
        if cells["damaged"].any() or (cells["cell"] >= self.binning.count).any():
            check_rules(self.dataset, stored_rules(self.binning.count), self.runner, may_drop=False)
        if (dropped := int(cells["dropped"].sum())) and not quietly:
            warn(
                f"These tallies were made without {counted(dropped, 'bad row')}; "
                f"{option('invalid', 'drop')} shows where."
            )
        for doubt in self.layout.doubts if self.dataset.files else ():
            doubt.judge(Evidence(0, 0, partial(peek, self.dataset), inputs_of([*self.rows.keys, *self.apart])))
        return self._with_a_group(cells, int(cells["count"].sum()))

    def _learn(self, about: pl.DataFrame) -> None:
        check_versions(about["tally_version"])
        stored, spec = common_binning(about["binning"]) or self.spec.binning, self.spec
        own = stored.listed_edges or stored.count
        asked = Binning.of(
            own if spec.bins is None else spec.bins, spec.edge_rule or stored.edge_rule, spec.binning.strategy
        )
        if asked != stored:
            raise CalframeError(
                f"This tally has {stored}, and cannot be cut again into {asked}. "
                "Leave the binning options out, or tally the rows again."
            )
        self.stored_binning[:] = [stored]


def holds_tallies(dataset: Dataset) -> bool:
    """Whether a dataset is tallies. A mix of tallies and rows is refused."""
    kinds = {is_tally(reader.schema): reader.file.name for reader in dataset.readers}
    if len(kinds) > 1:
        raise CalframeError(
            f"{shown(kinds[True])} is a tally, but {shown(kinds[False])} holds rows, and the two cannot be mixed. "
            "Tally the rows first, or keep tallies in a folder of their own."
        )
    return is_tally(dataset.schema)


def _refuse_sums(what: str, columns: list[str] | tuple[str, ...]) -> None:
    if sums := [name for name in columns if name in TALLY_COLUMNS and name not in ("bin", *_ABOUT)]:
        raise CalframeError(
            f"In a tally, {listed(sums)} is a sum over one bin, so {what} cannot use it. Use the tally's keys, "
            "and filter the result for the rest."
        )

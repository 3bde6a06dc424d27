"""A public call, checked and ready to run: now, or when a lazy caller collects."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

import polars as pl

from calframe.core.columns import check_key_names, col
from calframe.engine.dask import DaskRunner
from calframe.engine.executor import Executor, plan_tally
from calframe.engine.request import Request, Tally
from calframe.io.dataset import Dataset
from calframe.io.runner import Runner, retry_with_verified_types
from calframe.io.storage import File
from calframe.messages.errors import hide_own_frames
from calframe.messages.suggestions import use_call
from calframe.prepare.evaluation import Evaluation
from calframe.prepare.inputs import Eager, Frame, as_kind_of
from calframe.prepare.spec import Spec
from calframe.values.order import natural_rank

T = TypeVar("T")
Analysis: TypeAlias = Callable[[Evaluation, Executor], T]
"""Computes a result from an evaluation, with an executor to read its rows."""


@dataclass(frozen=True)
class Answer(Generic[T]):
    result: T
    evaluation: Evaluation
    """How the data was read in the end, since a text file's later rows can change its types."""


def run(evaluation: Evaluation, analysis: Analysis[T], *, expects_rows: bool = False) -> Answer[T]:
    """Run an analysis now. If a text file's later rows overturn the types of its first, start again."""
    runner, spec = _runner_for(evaluation.spec), evaluation.spec

    def attempt(source: Dataset) -> Answer[T]:
        current = evaluation
        if source is not evaluation.source:
            current = Evaluation.of(source, spec, evaluation.from_lazy_frame)
        for step in current.dataset.steps:
            step.prepare()
        return Answer(analysis(current, Executor(runner, expects_rows)), current)

    # An empty line deep in a text file would be counted as a dropped row, with no error to reveal it.
    source = evaluation.source.verify_types() if spec.drops_bad_rows else evaluation.source
    with use_call(evaluation.call):
        return retry_with_verified_types(attempt, source)


@dataclass(frozen=True, eq=False)
class FromTallies:
    """An analysis that knows all its requests beforehand, and treats each group alone. It can extend a lazy plan."""

    requests: Sequence[Request]
    reduce: Callable[[Evaluation, Iterable[Tally]], pl.DataFrame]

    def __call__(self, evaluation: Evaluation, executor: Executor) -> pl.DataFrame:
        return self.reduce(evaluation, executor.tally(evaluation.finer, self.requests))


@dataclass(frozen=True, eq=False)
class Question:
    """A call whose result is a table: the keys, under their names and sorted, and then `columns`."""

    evaluation: Evaluation
    columns: Mapping[str, pl.DataType]
    analysis: Analysis[pl.DataFrame]
    """Gives the keys, `columns` and `dropped`."""
    order: Sequence[str] = ()
    """What to sort by after the keys."""
    expects_rows: bool = True
    other_files: Sequence[File] = ()
    """The files that it reads beside its evaluation's."""

    def __post_init__(self) -> None:
        check_key_names(self.evaluation.key_names, self._result_columns)

    def answer(self) -> Answer[pl.DataFrame]:
        return run(self.evaluation, self.table, expects_rows=self.expects_rows)

    def table_like(self, data: Frame | Eager) -> Frame:
        """The public call's result: a LazyFrame if its data is one, and otherwise a DataFrame."""
        return as_kind_of(data, self.lazy() if isinstance(data, pl.LazyFrame) else self.answer().result)

    def table(self, evaluation: Evaluation, executor: Executor) -> pl.DataFrame:
        """The result, as part of a run that is under way."""
        return evaluation.rows.restore_key_names(
            self._sort_and_cast(evaluation, self.analysis(evaluation, executor))
        ).collect()

    def lazy(self) -> pl.LazyFrame:
        """The caller's plan, extended by the tally if one scan is enough. Otherwise the whole run is deferred."""
        evaluation, analysis = self.evaluation, self.analysis
        if isinstance(analysis, FromTallies) and _fits_in_a_plan(evaluation, analysis.requests):
            return self._extend_plan(analysis)
        keys = {key.name: key.dtype(evaluation.dataset.schema) for key in evaluation.rows.keys}
        return pl.defer(hide_own_frames(lambda: self.answer().result), schema=keys | self._result_columns)

    @property
    def _result_columns(self) -> dict[str, pl.DataType]:
        return {**self.columns, **({"dropped": pl.Int64()} if self.evaluation.spec.drops_bad_rows else {})}

    def _extend_plan(self, analysis: FromTallies) -> pl.LazyFrame:
        """The caller's plan, then the tally, then one opaque step that checks and reduces it.

        The checks are Python, and standard errors join a tally to itself, which would block filter pushdown. A filter
        on a key can pass the opaque step.
        """
        evaluation, keys, (request,) = self.evaluation, self.evaluation.keys, analysis.requests

        @hide_own_frames
        def finish(cells: pl.DataFrame) -> pl.DataFrame:
            with use_call(evaluation.call):
                tally = Executor(expects_rows=self.expects_rows).finish_plan(evaluation, request, cells)
                return self._sort_and_cast(evaluation, analysis.reduce(evaluation, [tally])).collect()

        plan = plan_tally(evaluation, request)
        schema = {**plan.select(keys).collect_schema(), **self._result_columns}
        figures = plan.map_batches(
            finish, schema=schema, predicate_pushdown=True, projection_pushdown=False, slice_pushdown=False
        )
        # The grouping changes nothing, but keeps other filters and `head` from passing too.
        return evaluation.rows.restore_key_names(
            figures.group_by(keys, maintain_order=True).all().explode(*self._result_columns)
        )

    def _sort_and_cast(self, evaluation: Evaluation, table: pl.DataFrame) -> pl.LazyFrame:
        order = (pl.lit(natural_rank(table[key])).alias(key) for key in evaluation.keys)
        table = table.sort(*order, *self.order, maintain_order=True)
        return table.lazy().select(
            *evaluation.keys, *(col(name).cast(dtype) for name, dtype in self._result_columns.items())
        )


def _fits_in_a_plan(evaluation: Evaluation, requests: Sequence[Request]) -> bool:
    """Whether one lazy plan can serve.

    A text file's types may have to be inferred again, and an exact order takes more scans.
    """
    one_scan = len(requests) == 1 and requests[0].usually_takes_one_scan
    return one_scan and not (evaluation.spec.is_distributed or evaluation.dataset.is_text or evaluation.takes_means)


def _runner_for(spec: Spec) -> Runner:
    if spec.client is not None:
        return DaskRunner(spec.client)
    return DaskRunner.connect(spec.scheduler) if spec.scheduler else Runner()

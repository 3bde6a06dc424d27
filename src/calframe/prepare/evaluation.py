"""An Evaluation is what a call is about: its options, its data, and how that data is read.

Making one checks everything that can be checked before the rows are tallied.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import polars as pl

from calframe.core.columns import Role, as_roles, inputs_of, spans_rows
from calframe.core.rows import PlainRows, check_key_types
from calframe.core.stored import WEIGHTED_SUM_FALLBACKS, refuse_sums
from calframe.core.sums import Sum
from calframe.core.weights import with_weight_sums
from calframe.io.dataset import Dataset
from calframe.io.runner import Runner, retry_with_verified_types
from calframe.io.storage import STDIN, File
from calframe.layouts.layout import Layout
from calframe.messages.errors import BadRowsError, CalframeError, silence_messages, spell_option
from calframe.messages.suggestions import Call, TrialResult, as_list, current_call, use_call
from calframe.prepare.advice import list_row_rules, refuse_vectors_as_scores
from calframe.prepare.bad_rows import check_rules, check_steps, find_sole_outcome
from calframe.prepare.design.design import Design
from calframe.prepare.design.roles import MODEL_RULE, RUN_RULE
from calframe.prepare.inputs import Data, as_dataset
from calframe.prepare.join import list_tables
from calframe.prepare.origins import find_revealing_columns
from calframe.prepare.spec import TRIAL_ROWS, Options, Purpose, Spec
from calframe.prepare.steps import read_rows
from calframe.prepare.tallies import holds_tallies, read_tallies, refuse_tallies


@dataclass(frozen=True, eq=False)
class Evaluation:
    spec: Spec
    source: Dataset
    """The data as it was given."""
    dataset: Dataset
    """The same after the join, the formulas and the layout's steps."""
    layout: Layout
    rows: PlainRows
    design: Design
    has_rows: bool
    """False if the data is stored tallies."""
    from_lazy_frame: bool
    call: Call | None = field(default_factory=current_call)
    """What the user asked for. A lazy result makes its suggestions after that call has returned."""

    @classmethod
    def of(cls, source: Dataset, spec: Spec, from_lazy_frame: bool) -> "Evaluation":
        has_rows = not holds_tallies(source)

        def prepare(source: Dataset) -> Evaluation:
            is_a_plan = from_lazy_frame and not source.files
            draft = read_rows(source, spec) if has_rows else read_tallies(source, spec, is_a_plan)
            layout, design = draft.layout, draft.design
            evaluation = cls(spec, source, draft.dataset, layout, layout.rows, design, has_rows, from_lazy_frame)
            # With no changes, `with_rows` only checks and prepares the columns.
            return evaluation.with_rows().prepare_columns(keys=[*evaluation.averaged, *as_roles(design.across)])

        return retry_with_verified_types(prepare, source)

    @property
    def keys(self) -> list[str]:
        """The keys' internal column names, which they have until the result is handed over."""
        return self.rows.key_columns

    @property
    def key_names(self) -> list[str]:
        """The keys' names as the user knows them."""
        return [key.name for key in self.rows.keys]

    @property
    def averaged(self) -> list[Role]:
        """What the figures are the mean over: the categories, the runs, both or neither."""
        return [role for role in (self.design.average, self.design.run) if role]

    @property
    def finer(self) -> Self:
        """The evaluation whose groups are tallied. What is averaged over follows its keys."""
        return replace(self, rows=replace(self.rows, keys=(*self.rows.keys, *self.averaged))) if self.averaged else self

    @property
    def takes_means(self) -> bool:
        """Whether the figures of the tallied groups are averaged or sifted, before they are the result."""
        return bool(self.averaged or self.spec.min_count)

    @property
    def revealing_columns(self) -> list[str]:
        """The columns that give away some of the outcome."""
        return find_revealing_columns(self.layout, self.source.columns, self.dataset.columns)

    def names_models(self, name: str) -> bool:
        """Whether a column tells models or their runs apart, so that each of its values has all the examples."""
        design = self.design
        named = (self.layout.model_key, design.run_key, *(role.name for role in (design.across, design.run) if role))
        return (
            name in named
            or design.found.get(name) in ("model", "run")
            or any(rule.fits_name(name) for rule in (MODEL_RULE, RUN_RULE))
        )

    def by_without(self, name: str) -> list[Any]:
        """The user's `by`, less this column, for a suggestion that uses it in another way."""
        return [key for key in as_list(self.spec.by) if not (isinstance(key, str) and key == name)]

    @property
    def keys_that_reveal_outcomes(self) -> list[str]:
        """The keys, such as the true label, within whose values even a calibrated model looks wrong."""
        keys = [key for key in (*self.rows.keys, *self.averaged) if key.is_column]
        return list(dict.fromkeys(key.name for key in keys if key.name in self.revealing_columns))

    def sums_for(self, wanted: Iterable[Sum]) -> tuple[Sum, ...]:
        """These sums, and for weighted rows or their tallies, those that the weights call for."""
        return with_weight_sums(wanted) if self.is_weighted else tuple(wanted)

    @property
    def is_weighted(self) -> bool:
        if self.has_rows:
            return self.rows.weight is not None
        return all(wanted.name in self.dataset.columns for wanted in WEIGHTED_SUM_FALLBACKS)

    @property
    def files(self) -> list[File]:
        """Every file that it reads."""
        return [file for table in list_tables(self.dataset) for file in table.files]

    def with_options(self, **changes: Any) -> Self:
        """The same with other options, such as the bins or the level, that do not change how the table is read."""
        return replace(self, spec=replace(self.spec, **changes))

    def with_rows(self, **changes: Any) -> Self:
        """The same with other fields of its `PlainRows`, such as the keys or the extras."""
        rows = replace(self.rows, **changes)
        if rows.weight or rows.count or rows.cluster:
            self.require_rows("A weight, count, cluster or id")
        evaluation = replace(self, rows=rows).prepare_columns(rows.roles if self.has_rows else (), keys=rows.keys)
        if self.has_rows:
            refuse_vectors_as_scores(rows.score, evaluation.dataset.schema)
            rows.check_types(evaluation.dataset.schema)
        return evaluation

    def prepare_columns(self, roles: Sequence[Role] = (), *, keys: Sequence[Role] = ()) -> Self:
        """Get ready to read these roles, and refuse any that the data lacks. Keys keep their spelling."""
        if not self.has_rows:
            refuse_sums(spell_option("by"), inputs_of(keys))
        every = [*roles, *keys]
        dataset = self.dataset.prepare_columns(inputs_of(every), [key.name for key in keys if key.is_column])
        check_key_types(keys, dataset.schema)
        if any(not role.is_column and spans_rows(role.expr, dataset.schema) for role in every):
            dataset = replace(dataset, needs_whole_table=True)
        return replace(self, dataset=dataset)

    def check_key(self, key: Role) -> None:
        """Refuse a column that cannot be grouped by."""
        self.prepare_columns(keys=[key])

    def key_type(self, key: Role) -> pl.DataType:
        """The type that a column has when it is grouped by. One that cannot be is refused."""
        return key.dtype(self.prepare_columns(keys=[key]).dataset.schema)

    def require_rows(self, what: str) -> None:
        """Refuse stored tallies, for a feature that is called `what`."""
        if not self.has_rows:
            refuse_tallies(what)


def evaluate(
    data: Data,
    options: Mapping[str, Any],
    accepted: type = Options,
    purpose: Purpose | None = None,
) -> Evaluation:
    """Open any data with the shared options, of which the call takes those that `accepted` declares.

    Where two dumps are compared, a stored tally ignores the layout options, which may be meant for the other.
    """
    spec = Spec.of(options, accepted, purpose)
    source = as_dataset(data, spec.encoding, spec.sheet)
    if spec.is_distributed:
        _check_distributable(source)
    if spec.purpose.compares == "dumps" and holds_tallies(source):
        spec = replace(spec, named={})
    elif call := current_call():
        call.trials.append(partial(_try_changes, source, accepted, options))
    return Evaluation.of(source, spec, isinstance(data, pl.LazyFrame))


def _check_distributable(dataset: Dataset) -> None:
    if not dataset.files or any(file.name == STDIN for file in dataset.files):
        raise CalframeError(
            "Only files can be distributed, since the workers read the rows themselves. Pass paths, or "
            f"cf.scan(paths) as it comes, and filter with {spell_option('where')}. Or run without a cluster."
        )


def _try_changes(
    source: Dataset, accepted: type, options: Mapping[str, Any], changes: Mapping[str, Any]
) -> TrialResult:
    """Try a suggestion's changes to a call's options on the first rows, before it is printed."""
    changed = {name: value for name, value in {**options, **changes}.items() if name in accepted.__annotations__}
    try:
        with silence_messages(), use_call(None):
            evaluation = Evaluation.of(
                source, Spec.of(changed, accepted, Purpose(is_trial=True)), from_lazy_frame=False
            )
            dataset, rows = evaluation.dataset.head(TRIAL_ROWS), evaluation.rows
            for step in dataset.steps:
                step.prepare()
            try:
                check_steps(dataset, Runner())
                check_rules(
                    dataset, list_row_rules(rows, dataset.schema) if evaluation.has_rows else rows.more_rules, Runner()
                )
            except BadRowsError as error:
                if changed.get("invalid") == "drop":
                    return "works"
                may_drop = error.are_strays and find_sole_outcome(evaluation.dataset, evaluation.layout) is None
                return "has bad rows" if may_drop else "fails"
    except (CalframeError, pl.exceptions.PolarsError):
        return "fails"
    return "works"

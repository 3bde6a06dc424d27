"""Which id pairs the models' rows, and which makes rows depend on each other."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from calframe.core.columns import Role, as_one_id, as_role, as_roles, inputs_of
from calframe.io.dataset import Dataset
from calframe.layouts.stacking import EXAMPLE_NUMBER, NumberRows
from calframe.messages.errors import CalframeError, spell_option
from calframe.messages.suggestions import Fix, suggest_or_explain
from calframe.prepare.design.roles import is_example_id
from calframe.prepare.design.subject import Subject


def choose_id(subject: Subject, models: Sequence[Role], keys: Collection[str], has_runs: bool) -> tuple[Role, ...]:
    """What pairs the values of `models` within the groups of these keys. Two dumps have no such column."""
    spec, layout = subject.spec, subject.layout
    if not spec.purpose.compares or spec.id_is_off:
        return ()
    if named := as_roles(spec.purpose.id):
        if layout.rows.count:
            raise CalframeError(
                f"{spell_option('id')} pairs single examples, and with {spell_option('count')} a row stands for "
                f"many.{suggest_or_explain(Fix('Take the models as independent samples', {'id': None}))}"
            )
        return _with_scopes(subject, named, keys)
    if layout.rows.count or layout.kind.is_matched:
        return ()
    if layout.model_key in inputs_of(models):
        if has_runs and subject.examples:
            # The row pairs the models, but only an id also pairs their runs.
            return _with_scopes(subject, subject.examples[0].id, keys)
        # A cluster pairs them too, and their rows can differ only by those that are dropped.
        return (EXAMPLE_NUMBER,) if spec.drops_bad_rows or not layout.rows.cluster else ()
    across, within = subject.surveyed(role.name for role in models), subject.surveyed([*keys, *subject.scopes])
    for examples in subject.examples if across or spec.purpose.compares == "dumps" else ():
        if not across or examples.recur(across, within):
            return _with_scopes(subject, examples.id, keys)
    return ()


def choose_cluster(subject: Subject, id: tuple[Role, ...], apart: Collection[str]) -> Role | None:
    """The cluster, where the rows are kept `apart` by these keys, models and runs."""
    spec, layout = subject.spec, subject.layout
    if spec.cluster is not None or not spec.purpose.has_intervals:
        return layout.rows.cluster
    if layout.kind.cluster:
        return as_role(layout.kind.cluster)
    # Any other id tells all the rows apart, so it need not be read unless some are put together.
    may_repeat = subject.pooled or spec.average is not None or any(map(is_example_id, subject.candidates.ids))
    for examples in subject.examples if may_repeat or (id and spec.purpose.id is not None) else ():
        if examples.repeat_within(subject.surveyed([*apart, *subject.scopes])):
            return _as_one_column(subject, _with_scopes(subject, examples.id, apart))
    if layout.rows.count or all(key in (None, *apart) for key in (layout.model_key, layout.class_key)):
        return None
    # A row's classes or models are being pooled or averaged.
    id = id or (_with_scopes(subject, subject.examples[0].id, apart) if subject.examples else (EXAMPLE_NUMBER,))
    return _as_one_column(subject, id)


def list_repeating_keys(subject: Subject, keys: Sequence[str]) -> tuple[str, ...]:
    """The keys whose values hold the same examples."""
    others = [name for name in subject.surveyed(keys) if name not in subject.scopes]
    recurring = [name for name in others if any(each.recur([name], subject.scopes) for each in subject.examples)]
    return tuple(name for name in keys if name in (*recurring, subject.layout.model_key, subject.layout.class_key))


def with_row_numbers(dataset: Dataset) -> Dataset:
    """Number the rows, before a step repeats them for each model or class.

    They are numbered across the whole table, so that an interval does not depend on how it is split into files.
    """
    if any(isinstance(step, NumberRows) for step in dataset.steps):
        return dataset
    steps = list(dataset.steps)
    steps.insert(next(at for at, step in enumerate(steps) if step.repeats_rows), NumberRows())
    return replace(dataset, steps=tuple(steps), needs_whole_table=True)


def _with_scopes(subject: Subject, id: tuple[Role, ...], keys: Collection[str]) -> tuple[Role, ...]:
    """An id with any pooled task or data set before it, since their ids often start again."""
    pooled = (name for name in subject.candidates.scopes if name not in keys)
    return (*(as_role(name) for name in pooled if len(subject.survey.values(name)) > 1), *id)


def _as_one_column(subject: Subject, id: tuple[Role, ...]) -> Role:
    return as_one_id(id, subject.dataset.prepare_columns(inputs_of(id)).schema) if id[1:] else id[0]

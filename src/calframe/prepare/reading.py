"""From a source to a table of scores and outcomes: join, derive, where and the layout, in that order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from calframe.core.columns import Column, Role, as_role, as_roles, inputs_of
from calframe.core.rows import PlainRows
from calframe.core.steps import Derive, Where
from calframe.core.stored import TALLY_COLUMNS, check_versions, is_tally, refuse_sums
from calframe.io.dataset import Dataset
from calframe.io.runner import peek
from calframe.io.text.lm_eval import HarnessReader
from calframe.layouts.layout import Layout, with_advice
from calframe.layouts.registry import build_layout, complete_options
from calframe.messages.errors import CalframeError, note, quote, quote_list, spell_option
from calframe.messages.suggestions import as_list
from calframe.prepare.class_labels import with_class_names
from calframe.prepare.class_options import with_positive_as_stored, with_stored_classes
from calframe.prepare.formulas import add_formula, with_booleans_for
from calframe.prepare.inputs import as_dataset
from calframe.prepare.join import Join, join_rules, join_table
from calframe.prepare.sampling import Sampler
from calframe.prepare.spec import Spec


def with_joined_and_derived(source: Dataset, spec: Spec) -> Dataset:
    """Add the joined and the derived columns. A derived key of the join comes first, with the formulas before it."""
    steps, on = [Derive(formula, name) for name, formula in spec.derive.items()], as_list(spec.join_on)
    before_join = max(
        (at + 1 for at, step in enumerate(steps) if step.name in on and step.name not in source.columns), default=0
    )
    source = reduce(add_formula, steps[:before_join], source)
    if spec.join is not None:
        source = join_table(source, as_dataset(spec.join, spec.encoding), on)
    return reduce(add_formula, steps[before_join:], source)


def read_rows(source: Dataset, spec: Spec, implicit_keys: Sequence[Role]) -> tuple[Dataset, Layout]:
    """The table, and its layout with every role filled in."""
    dataset, named = with_joined_and_derived(source, spec), spec.named
    # A name that is not yet a column may be a field, or a header in another letter case.
    names = [
        name
        for role in ("score", "correct", "target", "label", "predicted", "probs", "logits")
        for name in as_list(named.get(role))
    ]
    dataset = dataset.prepare_columns(
        [name for name in names if isinstance(name, str) and "*" not in name and name not in dataset.schema]
    )
    # Stored names help to recognise the columns, and once those are known they may settle more.
    named = with_stored_classes(with_positive_as_stored(named, dataset), dataset)
    sampler = Sampler(dataset)
    complete = complete_options(named, dataset.columns, sampler.samples)
    dataset = sampler.dataset
    complete = with_stored_classes(complete, dataset)
    dataset = _without_unjudged_tasks(dataset, complete.get("correct"))
    layout = build_layout(complete if spec.count is None else {**complete, "count": spec.count}, dataset.columns)
    layout = with_class_names(
        layout, dataset, is_positive_by_name=named.get("positive") is not spec.named.get("positive")
    )
    keys = as_roles(spec.by, dataset.columns)
    grouped = {role.name for role in (*keys, *implicit_keys)}
    model_key, class_key = (
        () if key is None or key in grouped else (as_role(key),) for key in (layout.model_key, layout.class_key)
    )
    rows = replace(
        layout.rows,
        keys=(*model_key, *keys, *class_key),
        weight=_optional_role(spec.weight),
        count=_optional_role(spec.count),
        cluster=_choose_cluster(spec, layout),
        more_rules=(*join_rules(dataset), *layout.rows.more_rules),
    )
    where = [] if spec.where is None else [Where(spec.where)]
    made_by_layout = {name for step in layout.steps for name in step.outputs}
    # The columns are prepared all at once, since each call may parse a text file.
    wanted = [
        *inputs_of([*rows.roles, *implicit_keys]),
        *(name for step in (*where, *layout.steps) for name in step.inputs),
    ]
    as_text = [*layout.text_columns, *(key.name for key in rows.keys if key.is_column)]
    dataset = dataset.prepare_columns(
        [name for name in wanted if name in dataset.schema and name not in made_by_layout], as_text
    )
    # Filter first where the condition allows, so that the rows that it leaves out need not be valid.
    filters_first = not any(made_by_layout & set(step.inputs) for step in where)
    for step in (*where, *layout.steps) if filters_first else (*layout.steps, *where):
        dataset = add_formula(dataset, step) if isinstance(step, Where) else dataset.with_step(step)
    return with_booleans_for([*rows.roles, *implicit_keys], dataset), replace(layout, rows=rows)


def _without_unjudged_tasks(dataset: Dataset, outcome: object) -> Dataset:
    """Leave out the tasks of lm-evaluation-harness that do not log the chosen metric."""
    skipped = [each for each in dataset.readers if isinstance(each, HarnessReader) and each.lacks_metric(outcome)]
    if not skipped:
        return dataset
    tasks = sorted({str(each.path_columns.get("task", each.file.name)) for each in skipped})
    note(f"Skipped the tasks {quote_list(tasks)}: they do not log {outcome}.")
    return replace(dataset, readers=tuple(each for each in dataset.readers if each not in skipped))


def read_tallies(source: Dataset, spec: Spec) -> tuple[Dataset, Layout]:
    """The same for stored tallies, which have keys and sums in place of scores and outcomes."""
    for name, value in spec.named.items():
        # An option that only spells out its default is let through. Values are compared as text, since `==` on an
        # expression gives no Boolean.
        if not (isinstance(value, str) and value == name) and str(value) != str([name]):
            raise CalframeError(f"A tally holds sums and no scores or labels. Leave {spell_option(name)} out.")
    for name, formula in spec.derive.items():
        refuse_sums(spell_option("derive"), [name, *Derive(formula, name).inputs])
        if name in TALLY_COLUMNS:
            raise CalframeError(
                f"A tally's {quote(name)} says how it was made, so {spell_option('derive')} cannot change it."
            )
    dataset = with_joined_and_derived(source, spec)
    for step in dataset.steps:
        if isinstance(step, Join) and (not step.on or set(step.on) & set(TALLY_COLUMNS)):
            raise CalframeError(f"A tally can be joined only on its keys. Name them with {spell_option('join_on')}.")
    if spec.where is not None:
        refuse_sums(spell_option("where"), Where(spec.where).inputs)
        dataset = add_formula(dataset, Where(spec.where))
    try:
        dataset = dataset.prepare_columns(TALLY_COLUMNS)
    except CalframeError:
        # A newer format may well have other columns.
        check_versions(peek(dataset, lambda rows: rows.select("tally_version").unique()).to_series())
        raise
    weight, count, cluster = map(_optional_role, (spec.weight, spec.count, spec.cluster))
    rows = PlainRows(
        as_role("score"), keys=as_roles(spec.by, dataset.columns), weight=weight, count=count, cluster=cluster
    )
    advice = "Check the key, or add those keys to the table. To leave them out, filter the tally first."
    rows = replace(rows, more_rules=tuple(with_advice(rule, advice) for rule in join_rules(dataset)))
    return dataset, Layout(rows, "From stored tallies.")


def holds_tallies(dataset: Dataset) -> bool:
    """Whether a dataset is tallies. A mix of tallies and rows is refused."""
    kinds = {is_tally(reader.schema): reader.file.name for reader in dataset.readers}
    if len(kinds) > 1:
        raise CalframeError(
            f"{quote(kinds[True])} is a tally, but {quote(kinds[False])} holds rows, and the two cannot be mixed. "
            "Tally the rows first, or keep tallies in a folder of their own."
        )
    return is_tally(dataset.schema)


def _optional_role(column: Column | None) -> Role | None:
    return None if column is None else as_role(column)


def _choose_cluster(spec: Spec, layout: Layout) -> Role | None:
    """The user's cluster, or else the layout's own. An empty name turns that off."""
    cluster = layout.kind.cluster if spec.cluster is None and spec.takes_clusters else spec.cluster
    return None if cluster is None or (isinstance(cluster, str) and not cluster) else as_role(cluster)

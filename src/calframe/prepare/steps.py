"""From a source to a table of scores and outcomes, by a list of steps that each decide one thing."""

from dataclasses import dataclass, field, replace
from functools import partial, reduce

import polars as pl

from calframe.core.columns import Column, Role, as_role, as_roles, inputs_of
from calframe.core.rows import PlainRows
from calframe.core.steps import Derive, Where, trace_inputs
from calframe.io.dataset import Dataset
from calframe.io.runner import peek
from calframe.layouts.agreement import Agreement
from calframe.layouts.layout import Evidence, Layout, Named, ValueCheck, unwrap_single_items
from calframe.layouts.registry import build_layout
from calframe.layouts.stacking import is_row_number
from calframe.layouts.vectors import list_classes
from calframe.messages.doubts import Doubt
from calframe.messages.errors import CalframeError, note, quote, spell_option, spell_options
from calframe.messages.suggestions import Fix, as_list, suggest
from calframe.prepare.class_names import take_archives_classes, with_classes_matched, with_flags_as_numbers
from calframe.prepare.design.candidates import with_missing_roles_as_null
from calframe.prepare.design.design import Design, find_design
from calframe.prepare.design.examples import with_row_numbers
from calframe.prepare.formulas import add_formula, with_booleans_for
from calframe.prepare.inputs import as_dataset
from calframe.prepare.join import allow_rows_without_partner, join_rules, join_table
from calframe.prepare.sampling import Sampler
from calframe.prepare.spec import TRIAL_ROWS, Spec
from calframe.recognition.multilabel import recognise_multilabel
from calframe.recognition.recognise import recognise
from calframe.tools.registry import TOOLS

_COLUMN_OPTIONS = ("score", "correct", "target", "label", "predicted", "probs", "logits")
_EXCLUSIVE_OPTIONS = (
    ("probs", "logits"),
    ("correct", "target", "predicted", "positive"),
    ("correct", "target", "label"),
)
_NOT_YET_CHOSEN = Layout(PlainRows(as_role("score")), "")


@dataclass(frozen=True, eq=False)
class Draft:
    """What has been decided so far. Each step gives a new one."""

    spec: Spec
    dataset: Dataset
    named: Named
    """The layout options: at first the user's own, and in the end all that the layout needs."""
    layout: Layout = _NOT_YET_CHOSEN
    design: Design = field(default_factory=Design)

    @property
    def dividers(self) -> tuple[Role, ...]:
        """The columns other than the keys that an option divides the rows by."""
        spec = self.spec
        options = (*spec.purpose.parts, spec.purpose.across, spec.runs, spec.average)
        return tuple(role for option in options for role in as_roles(option, self.dataset.columns))


def fill_missing_roles(draft: Draft) -> Draft:
    """Let some files lack a column of models or runs, as a baseline that was run once lacks the seed."""
    named = inputs_of([*as_roles(draft.spec.by, draft.dataset.columns), *as_roles(draft.spec.purpose.across)])
    unnamed = [name for name in draft.dataset.columns if name not in named]
    return replace(draft, dataset=with_missing_roles_as_null(draft.dataset, unnamed))


def join_and_derive(draft: Draft) -> Draft:
    return replace(draft, dataset=with_joined_and_derived(draft.dataset, draft.spec))


def find_named_columns(draft: Draft) -> Draft:
    """Refuse options that exclude each other, and find names that are a struct's field or in another letter case."""
    for options in _EXCLUSIVE_OPTIONS:
        if len(given := [spell_option(name) for name in options if name in draft.named]) > 1:
            raise CalframeError(f"{given[0]} and {given[1]} cannot be combined. Give one of them, not both.")
    names = (name for option in _COLUMN_OPTIONS for name in as_list(draft.named.get(option)) if isinstance(name, str))
    unknown = [name for name in names if "*" not in name and name not in draft.dataset.schema]
    average, named = draft.spec.average, draft.named
    if (
        isinstance(average, str)
        and average == "class"
        and not {"class", "multilabel"} & {*draft.dataset.columns, *named}
    ):
        named = {**named, "classwise": True}
    return replace(draft, dataset=draft.dataset.prepare_columns(unknown), named=named)


def take_stored_names(draft: Draft) -> Draft:
    """Use what the files say of their classes."""
    dataset = with_flags_as_numbers(draft.dataset, draft.named)
    return replace(draft, dataset=dataset, named=take_archives_classes(draft.named, dataset))


def recognise_columns(draft: Draft) -> Draft:
    """Add the layout options that were left out. A note says which those are."""
    given, schema = draft.named, _list_recognisable_columns(draft)
    sampler = Sampler(draft.dataset, (*list_classes(given.get("classes", ())), *as_list(given.get("positive"))))
    by_tool = next(filter(None, (tool.complete_options(given, schema) for tool in TOOLS)), None)
    named = by_tool or (recognise_multilabel if "multilabel" in given else recognise)(given, schema, sampler.samples)
    options = unwrap_single_items(named).items()
    if chosen := {name: value for name, value in options if name not in given and value != name}:
        # A heading names the columns, but not the order of the classes.
        note(f"Going by the columns, using {spell_options(chosen)}.", repeats_heading="classes" not in chosen)
    return replace(draft, dataset=sampler.dataset, named=named)


def choose_layout(draft: Draft) -> Draft:
    dataset, named, spec = draft.dataset, draft.named, draft.spec
    if {"predicted", "positive"} & set(named):
        dataset = _with_labels_as_typed(dataset, [*named.get("label", ()), *as_list(named.get("predicted"))])
    layout = build_layout(named if spec.count is None else {**named, "count": spec.count}, dataset.columns)
    for tool in TOOLS:
        dataset, layout = tool.select_rows(dataset, named), tool.amend_layout(layout, dataset.columns)
    if (
        "calibrated_score" in dataset.columns
        and "score" not in spec.named
        and named.get("score") != ["calibrated_score"]
    ):
        layout = replace(layout, value_checks=(*layout.value_checks, ValueCheck(None, _note_unused_calibrated_score)))
    return replace(draft, dataset=dataset, layout=layout)


def match_classes(draft: Draft) -> Draft:
    """Where an Enum of classes meets numbers, decide which class each number stands for."""
    steps = tuple(with_classes_matched(draft.layout.steps, draft.dataset))
    return replace(draft, layout=replace(draft.layout, steps=steps))


def assign_roles(draft: Draft) -> Draft:
    """Add the keys, the weight, the count and the cluster to the layout's score and outcome."""
    spec, layout = draft.spec, draft.layout
    keys = as_roles(spec.by, draft.dataset.columns)
    grouped = {role.name for role in (*keys, *draft.dividers, *as_roles(spec.pool))}
    if spec.purpose.compares == "across" and spec.purpose.across is None and layout.model_key:
        grouped.add(layout.model_key)
    model_key, class_key = (
        () if key is None or key in grouped else (as_role(key),) for key in (layout.model_key, layout.class_key)
    )
    rows = replace(
        layout.rows,
        keys=(*model_key, *keys, *class_key),
        weight=optional_role(spec.weight),
        count=optional_role(spec.count),
        cluster=None if spec.cluster_is_off else optional_role(spec.cluster),
        more_rules=(*join_rules(draft.dataset), *layout.rows.more_rules),
    )
    return replace(draft, layout=replace(layout, rows=rows))


def filter_and_lay_out(draft: Draft) -> Draft:
    """Add the user's condition and the layout's steps to the dataset."""
    dataset, layout = draft.dataset, draft.layout
    roles = [*layout.rows.roles, *draft.dividers]
    where = [] if draft.spec.where is None else [Where(draft.spec.where)]
    made_by_layout = {name for step in layout.steps for name in step.outputs}
    # The columns are prepared all at once, since each call may parse a text file.
    wanted = [*inputs_of(roles), *(name for step in (*where, *layout.steps) for name in step.inputs)]
    as_text = [*layout.text_columns, *(key.name for key in layout.rows.keys if key.is_column)]
    dataset = dataset.prepare_columns(
        [name for name in wanted if name in dataset.schema and name not in made_by_layout], as_text
    )
    # Filter first where the condition allows, so that the rows that it leaves out need not be valid.
    filters_first = not any(made_by_layout & set(step.inputs) for step in where)
    for step in (*where, *layout.steps) if filters_first else (*layout.steps, *where):
        if isinstance(step, Agreement):
            dataset = _with_agreement(dataset, step, draft.spec)
        else:
            dataset = add_formula(dataset, step) if isinstance(step, Where) else dataset.with_step(step)
    return replace(draft, dataset=with_booleans_for(roles, dataset))


def find_models_and_runs(draft: Draft) -> Draft:
    """Give the columns that no option names their roles: models, splits, runs, examples and clusters."""
    if draft.spec.purpose.is_trial:
        return draft
    # This finds a name in another letter case, so that its column is not taken for an unnamed one.
    named = inputs_of([*draft.layout.rows.keys, *draft.dividers, *as_roles(draft.spec.pool)])
    dataset = draft.dataset.prepare_columns([name for name in named if name not in draft.dataset.schema])
    layout, design = find_design(dataset, draft.layout, draft.spec)
    dataset = with_row_numbers(dataset) if is_row_number(layout.rows.cluster) else dataset
    return replace(draft, dataset=dataset, layout=layout, design=design)


def keep_linked_files_apart(draft: Draft) -> Draft:
    """Ask about a file that is read under two folders, such as `day=latest` and its day, if that would count twice."""
    design, pooled = draft.design, as_roles(draft.spec.pool)
    apart = set(
        inputs_of([*draft.layout.rows.keys, *draft.dividers, *pooled, *filter(None, (design.across, design.run))])
    )
    file = next((file for file in draft.dataset.files if file.linked_keys and apart.isdisjoint(file.linked_keys)), None)
    if file is None or draft.spec.purpose.is_trial:
        return draft
    key = file.linked_keys[0]
    what = f"A link reaches {quote(file.name)} under several values of {quote(key)}, so its rows could count twice."
    as_one = f"To pool them, such as after leaving the link out with {spell_option('where')}"
    raise Doubt(what, [Fix("For a row each", adds={"by": key}), Fix(as_one, adds={"pool": key})], "by").error()


STEPS = (
    fill_missing_roles,
    join_and_derive,
    find_named_columns,
    take_stored_names,
    recognise_columns,
    choose_layout,
    match_classes,
    assign_roles,
    filter_and_lay_out,
    find_models_and_runs,
    keep_linked_files_apart,
)


def read_rows(source: Dataset, spec: Spec) -> Draft:
    """The table, its layout with every role filled in, and its design."""
    draft = Draft(spec, source, spec.named)
    for step in STEPS:
        draft = step(draft)
    return draft


def with_joined_and_derived(source: Dataset, spec: Spec) -> Dataset:
    """Add the joined columns, and then the derived ones.

    If a key of the join is itself derived, its formula and all those listed before it run ahead of the join.
    """
    steps, on = [Derive(formula, name) for name, formula in spec.derive.items()], as_list(spec.join_on)
    before_join = max(
        (at + 1 for at, step in enumerate(steps) if step.name in on and step.name not in source.columns), default=0
    )
    source = reduce(add_formula, steps[:before_join], source)
    if spec.join is None:
        return reduce(add_formula, steps[before_join:], source)
    source = join_table(source, as_dataset(spec.join, spec.encoding, spec.sheet), on)
    return allow_rows_without_partner(reduce(add_formula, steps[before_join:], source))


def optional_role(column: Column | None) -> Role | None:
    return None if column is None else as_role(column)


def _list_recognisable_columns(draft: Draft) -> pl.Schema:
    """All but the classes that the label was derived from. Those agree with it, and would look like a prediction."""
    named = {str(name) for value in draft.named.values() for name in as_list(value)}
    sources = trace_inputs(draft.dataset.steps, draft.named.get("label", ())) - named
    columns = draft.dataset.columns.items()
    return pl.Schema({name: own for name, own in columns if name not in sources or own.is_float() or own.is_nested()})


def _with_labels_as_typed(dataset: Dataset, names: list[str]) -> Dataset:
    """Read a text file's labels and predictions as text, if either has classes such as 1.1 and 1.10."""
    names = [name for name in names if name in dataset.types]
    return dataset.prepare_columns(names, names) if dataset.find_versions(names) else dataset


def _with_agreement(dataset: Dataset, step: Agreement, spec: Spec) -> Dataset:
    """Look for marks of a missing label now, if their rows must be told apart. Otherwise the scan counts them."""
    if spec.drops_bad_rows or spec.purpose.is_trial:
        rows = dataset.head(TRIAL_ROWS) if spec.purpose.is_trial else dataset
        step = step.with_missing_marks(partial(peek, rows.without_filters()), dataset.schema)
    return dataset.with_step(step)


def _note_unused_calibrated_score(_: Evidence) -> None:
    measure = suggest(Fix("To measure it", {"score": "calibrated_score"}))
    note(f"The column 'calibrated_score' is there and unused.{measure}")

"""Stored tallies as the data of a call. They have keys and sums, in place of scores and outcomes."""

from dataclasses import replace
from typing import NoReturn

from calframe.core.columns import as_role, as_roles, inputs_of
from calframe.core.rows import PlainRows
from calframe.core.steps import Derive, Where
from calframe.core.stored import (
    OWN_COLUMNS,
    TALLY_COLUMNS,
    Contents,
    check_versions,
    is_tally,
    read_contents,
    refuse_sums,
    tally_keys,
)
from calframe.core.sums import COUNT
from calframe.io.dataset import Dataset
from calframe.io.runner import peek
from calframe.layouts.kinds import CONFIDENCE, KINDS
from calframe.layouts.layout import Layout, with_advice
from calframe.messages.errors import CalframeError, quote, spell_option
from calframe.prepare.design.candidates import refuse_unreadable
from calframe.prepare.design.design import find_design
from calframe.prepare.design.roles import has_a_roles_name
from calframe.prepare.formulas import add_formula
from calframe.prepare.join import Join, join_rules
from calframe.prepare.spec import Spec
from calframe.prepare.steps import Draft, optional_role, with_joined_and_derived


def read_tallies(source: Dataset, spec: Spec, is_a_plan: bool) -> Draft:
    """The tallies after any join, formulas and filter, and a layout with only their keys.

    Tallies that are still a plan would be made twice if they were read now. So that is done only for an unnamed key.
    """
    if name := next(iter(spec.named), None):
        raise CalframeError(f"A tally holds sums and no scores or labels. Leave {spell_option(name)} out.")
    for name, formula in spec.derive.items():
        refuse_sums(spell_option("derive"), [name, *Derive(formula, name).inputs])
        if name in OWN_COLUMNS:
            raise CalframeError(
                f"A tally's {quote(name)} says how it was made, so {spell_option('derive')} cannot change it."
            )
    dataset = with_joined_and_derived(source, spec)
    for step in dataset.steps:
        if isinstance(step, Join) and (not step.on or set(step.on) & set(OWN_COLUMNS)):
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
    if spec.purpose.id is not None and not spec.id_is_off:
        refuse_tallies("Pairing by id")
    weight, count, cluster = map(
        optional_role, (spec.weight, spec.count, None if spec.cluster_is_off else spec.cluster)
    )
    draft, keys = Draft(spec, dataset, {}), as_roles(spec.by, dataset.columns)
    named = inputs_of([*keys, *draft.dividers, *as_roles(spec.pool)])
    if spec.purpose.stores and spec.by is None:
        refuse_unreadable(dataset, [name for name in dataset.columns if has_a_roles_name(name) and name not in named])
        # Preparing every column refuses a key whose types clash, which would otherwise be left out.
        stored = tally_keys(dataset.prepare_all_columns().columns)
        keys = as_roles(
            [name for name in stored if name not in inputs_of([*as_roles(spec.pool), *as_roles(spec.runs)])]
        )
        named = stored
    refuse_sums(spell_option("by"), named)
    contents = Contents()
    if not is_a_plan or spec.pool or set(tally_keys(dataset.columns)) - set(named):
        contents = Contents.of(peek(dataset, lambda rows: rows.select(read_contents(dataset.schema)).unique()))
    class_key = (
        "class" if "class" in dataset.columns and "class" not in named and _is_classwise(dataset, contents) else None
    )
    advice = "Check the key, or add those keys to the table. To leave them out, filter the tally first."
    rows = PlainRows(
        as_role("score"),
        keys=(*keys, *as_roles(class_key)),
        weight=weight,
        count=count,
        cluster=cluster,
        more_rules=tuple(with_advice(rule, advice) for rule in join_rules(dataset)),
    )
    # The columns that the kind names are not in a tally.
    kind = replace(KINDS.get(contents.kind or "", CONFIDENCE), cluster=None, objects=None)
    layout = Layout(rows, "From stored tallies.", kind=kind)
    if spec.purpose.is_trial:
        return replace(draft, layout=layout)
    layout, design = find_design(dataset, layout, spec, contents)
    return replace(draft, layout=layout, design=design)


def _is_classwise(dataset: Dataset, contents: Contents) -> bool:
    """Version 1 did not record it. But if a tally is classwise, every class has all the examples."""
    if contents.is_classwise is not None:
        return contents.is_classwise
    counts = peek(dataset, lambda rows: rows.group_by("class").agg(COUNT.sum()))["count"]
    return len(counts) > 1 and counts.n_unique() == 1


def refuse_tallies(what: str) -> NoReturn:
    raise CalframeError(f"{what} needs the rows, and a tally holds only sums per bin. Run it on the original dump.")


def holds_tallies(dataset: Dataset) -> bool:
    """Whether a dataset is tallies. A mix of tallies and rows is refused."""
    kinds = {is_tally(reader.schema): reader.file.name for reader in dataset.readers}
    if len(kinds) > 1:
        raise CalframeError(
            f"{quote(kinds[True])} is a tally, but {quote(kinds[False])} holds rows, and the two cannot be mixed. "
            "Tally the rows first, or keep tallies in a folder of their own."
        )
    return is_tally(dataset.schema)

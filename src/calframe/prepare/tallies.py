"""Stored tallies as the data of a call. They have keys and sums, in place of scores and outcomes."""

from dataclasses import replace

from calframe.core.columns import as_role, as_roles
from calframe.core.rows import PlainRows
from calframe.core.steps import Derive, Where
from calframe.core.stored import TALLY_COLUMNS, check_versions, is_tally, refuse_sums
from calframe.io.dataset import Dataset
from calframe.io.runner import peek
from calframe.layouts.layout import Layout, with_advice
from calframe.messages.errors import CalframeError, quote, spell_option
from calframe.prepare.formulas import add_formula
from calframe.prepare.join import Join, join_rules
from calframe.prepare.spec import Spec
from calframe.prepare.steps import optional_role, with_joined_and_derived


def read_tallies(source: Dataset, spec: Spec) -> tuple[Dataset, Layout]:
    """The tallies after any join, formulas and filter, and a layout with only their keys."""
    if name := next(iter(spec.named), None):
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
    weight, count, cluster = map(optional_role, (spec.weight, spec.count, spec.cluster))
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

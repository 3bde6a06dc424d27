"""One step that decides what every column is to a comparison."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from calframe.core.columns import Role, as_role, as_roles, require_columns
from calframe.core.stored import Contents
from calframe.io.dataset import Dataset
from calframe.layouts.layout import Layout
from calframe.messages.errors import CalframeError, quote, spell_option
from calframe.prepare.design.examples import choose_cluster, choose_id, list_repeating_keys
from calframe.prepare.design.keys import find_jobs, list_constant_candidates, refuse_splits
from calframe.prepare.design.roles import FILE, Job, has_a_roles_name
from calframe.prepare.design.subject import Subject
from calframe.prepare.spec import Spec

_TITLES: dict[Job, str] = {"model": "Models", "setting": "Kept apart", "split": "Splits", "run": "Runs"}
"""In the order of the keys."""


@dataclass(frozen=True, eq=False)
class Design:
    """What the columns are to a comparison, beside the keys and the cluster."""

    found: Mapping[str, Job] = field(default_factory=dict)
    """The columns that a rule gave their role, and not an option."""
    across: Role | None = None
    """The column that names the models, in a call that compares its values."""
    run: Role | None = None
    average: Role | None = None
    """Figures are computed for each value of this and of `run`, and then averaged."""
    run_key: str | None = None
    """The key that names the runs, in a call that cannot average them."""
    id: tuple[Role, ...] = ()
    """What pairs the models' rows."""
    repeats: tuple[str, ...] = ()
    """For a tally: the keys whose values hold the same examples."""
    least_example: int | None = None
    """For a tally: as in `Contents`."""
    pools_examples: bool = False
    """For stored tallies: whether one of those keys is being pooled."""

    def describe(self) -> list[str]:
        """Sentences for a heading: what was found, and what the figures are the mean over."""
        apart = {name: job for name, job in self.found.items() if not (self.run and self.run.name == name)}
        named = {title: [name for name in apart if apart[name] == job] for job, title in _TITLES.items()}
        named |= {
            title: [role.name] for title, role in (("Mean over runs", self.run), ("Mean over", self.average)) if role
        }
        return [f"{title}: {', '.join(names)}." for title, names in named.items() if names]


def find_design(
    dataset: Dataset, layout: Layout, spec: Spec, contents: Contents | None = None
) -> tuple[Layout, Design]:
    """The design, and the layout with all its keys and its cluster. `contents` is given for stored tallies."""
    subject = Subject(dataset, layout, spec, contents)
    _check_named_columns(subject)
    found = find_jobs(subject)
    if spec.purpose.needs_one_split:
        refuse_splits(subject, found)
    across = _choose_across(subject, found)
    runs = [*as_roles(spec.runs), *(as_role(name) for name in found if found[name] == "run")]
    run = runs.pop(0) if runs and spec.takes_means else None
    others = [name for job in _TITLES for name in found if found[name] == job != "run"]
    added = [*as_roles([name for name in others if not (across and across.name == name)]), *runs]
    named = layout.rows.keys
    first = int(bool(named) and named[0].name == layout.model_key)
    keys = (*named[:first], *added, *named[first:])
    if spec.purpose.stores:
        keys = (*as_roles(list_constant_candidates(subject, [key.name for key in keys])), *keys)
    average, rows = next(iter(as_roles(spec.average)), None), replace(layout.rows, keys=keys)
    design = Design(found, across, run, average, runs[0].name if runs and not run else None)
    key_names, apart = [key.name for key in keys], [role.name for role in (*keys, across, run) if role]
    if contents is not None:
        design = replace(design, repeats=contents.repeats or (), pools_examples=_pools_examples(subject, apart))
        return replace(layout, rows=rows), design
    models = [across] if across else keys if spec.purpose.compares == "keys" else []
    id = choose_id(subject, models, [*key_names, *([average.name] if average else [])], has_runs=run is not None)
    rows = replace(rows, cluster=choose_cluster(subject, id, apart), cluster_may_be_null=spec.cluster is None)
    if spec.purpose.stores:
        least = next((examples.least_hash for examples in subject.examples), None)
        design = replace(design, repeats=list_repeating_keys(subject, key_names), least_example=least)
    return replace(layout, rows=rows), replace(design, id=id)


def _check_named_columns(subject: Subject) -> None:
    spec, dataset = subject.spec, subject.dataset
    require_columns([name for name in subject.pooled if name != FILE or not dataset.files], dataset.columns)
    uses: dict[str, str] = {}
    for option, given in {"by": spec.by, "runs": spec.runs, "average": spec.average, "pool": spec.pool}.items():
        for name in (role.name for role in as_roles(given, dataset.columns)):
            earlier = "across" if subject.across and subject.across.name == name and option != "by" else option
            if (earlier := uses.setdefault(name, earlier)) != option:
                raise CalframeError(
                    f"{quote(name)} is given to both {spell_option(earlier)} and {spell_option(option)}. "
                    "Leave one of them out."
                )


def _choose_across(subject: Subject, found: Mapping[str, Job]) -> Role | None:
    if subject.across or subject.spec.purpose.compares != "across":
        return subject.across
    models = sorted((name for name in found if found[name] == "model"), key=lambda name: name != "model")
    return as_role(models[0]) if models else None


def _pools_examples(subject: Subject, apart: list[str]) -> bool:
    """Whether stored tallies are pooled over a key whose values hold the same examples."""
    survey, repeats = subject.survey, (subject.contents and subject.contents.repeats) or ()
    kept = subject.surveyed([*apart, *survey.keys])
    # Tallies that were made one at a time could not record that a key repeats.
    recurring = [
        name
        for name in subject.surveyed(subject.pooled)
        if has_a_roles_name(name) and any(each.recur([name], kept) for each in subject.examples)
    ]
    return any(
        survey.varies_within(name, kept) for name in subject.surveyed([*repeats, *recurring]) if name not in kept
    )

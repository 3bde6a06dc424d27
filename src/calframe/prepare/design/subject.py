"""A table whose design is sought: what the options say of its columns, and the readings that the rules share."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from calframe.core.columns import Role, as_role, as_roles, inputs_of
from calframe.core.rows import check_key_types
from calframe.core.steps import Where
from calframe.core.stored import EXAMPLES, OWN_COLUMNS, Contents
from calframe.core.sums import COUNT
from calframe.io.dataset import Dataset
from calframe.layouts.layout import Layout
from calframe.prepare.design.candidates import Candidates, keep_readable
from calframe.prepare.design.roles import FILE, is_example_id, is_scope
from calframe.prepare.design.survey import Examples, Survey
from calframe.prepare.origins import follows_from_model, is_filtered_by_model
from calframe.prepare.spec import Spec

_FEWEST_IDS = 30
"""Beside a finer id, one with fewer values rather counts the answers to a question, or the templates of a prompt."""


@dataclass(frozen=True, eq=False)
class Subject:
    dataset: Dataset
    layout: Layout
    spec: Spec
    contents: Contents | None
    """Given for stored tallies."""

    @cached_property
    def pooled(self) -> list[str]:
        return [role.name for role in as_roles(self.spec.pool)]

    @cached_property
    def across(self) -> Role | None:
        """The user's column of models, or the one that the layout makes."""
        purpose, made = self.spec.purpose, self.layout.model_key
        if purpose.across is not None:
            return as_role(purpose.across)
        return as_role(made) if made and purpose.compares == "across" and made not in self.pooled else None

    @cached_property
    def keys(self) -> list[Role]:
        """All that the options divide the rows by."""
        roles = (*self.layout.rows.keys, self.across, *as_roles(self.spec.runs), *as_roles(self.spec.average))
        return [role for role in roles if role]

    @cached_property
    def candidates(self) -> Candidates:
        layout, purpose = self.layout, self.spec.purpose
        parts = [role for part in purpose.parts for role in as_roles(part, self.dataset.columns)]
        taken = {*inputs_of([*self.keys, *layout.rows.roles, *parts, *as_roles(purpose.id)]), *self.pooled}
        taken |= {name for step in layout.steps for name in (*step.inputs, *step.outputs)}
        if self.contents:
            # To merge tally files is to ask that they be added up.
            taken |= {*OWN_COLUMNS, *([FILE] if purpose.stores and FILE not in self.dataset.schema else [])}
        return Candidates.of(self._unrepeated, taken, holds_tallies=self.contents is not None)

    @property
    def scopes(self) -> list[str]:
        """The surveyed columns, such as the task, within whose values ids may start again."""
        return list(filter(is_scope, (*self.survey.keys, *self.survey.candidates)))

    @cached_property
    def survey(self) -> Survey:
        dataset, layout, candidates = self._unrepeated, self.layout, self.candidates
        made_later = set() if dataset is self.dataset else {name for step in layout.steps for name in step.outputs}
        keys = [
            key
            for key in self.keys
            if made_later.isdisjoint(key.inputs) and not follows_from_model(key.inputs, self.dataset, layout)
        ]
        repeats = (self.contents and self.contents.repeats) or ()
        others = [name for name in (*self.pooled, *repeats) if name not in (*made_later, *inputs_of(keys))]
        names = [*candidates.named, *candidates.splits, *candidates.scopes, *keep_readable(dataset, others)]
        as_text = [*(key.name for key in keys if key.is_column), *names]
        count = None if self.contents else layout.rows.count
        dataset = dataset.prepare_columns([*inputs_of([*keys, count]), *names], as_text)
        check_key_types([*keys, *as_roles(names)], dataset.schema)
        return Survey(
            dataset,
            {key.name: key for key in keys},
            {name: as_role(name) for name in names},
            is_filtered_by_model(dataset, layout),
            COUNT if self.contents else count.expr if count else None,
        )

    def surveyed(self, names: Iterable[str]) -> list[str]:
        """Those of these columns that the survey has, each once."""
        return [name for name in dict.fromkeys(names) if name in self.survey.keys or name in self.survey.candidates]

    @cached_property
    def examples(self) -> list[Examples]:
        """A sample for each id that may be the example's, the finest first."""
        survey, named = self.survey, as_roles(self.spec.purpose.id)
        if self.contents is not None:
            return [survey.sample_examples(as_roles(EXAMPLES))] if keep_readable(survey.dataset, [EXAMPLES]) else []
        if named and not self.spec.id_is_off:
            return [survey.sample_examples(named)]
        every_column = [*survey.keys, *survey.candidates]
        sampled = (
            survey.sample_examples((as_role(name),)) for name in keep_readable(survey.dataset, self.candidates.ids)
        )
        fitting = [each for each in sampled if is_example_id(each.id[0].name) or not each.repeat_within(every_column)]
        fitting.sort(key=lambda each: -each.ids)
        return [each for each in fitting if each is fitting[0] or each.ids >= _FEWEST_IDS]

    @cached_property
    def _unrepeated(self) -> Dataset:
        """The table before the layout repeats its rows for each model or class, unless a condition follows that."""
        steps = self.dataset.steps
        repeating = [at for at, step in enumerate(steps) if step.repeats_rows]
        own = repeating[len(repeating) - sum(step.repeats_rows for step in self.layout.steps) :]
        if not own or any(isinstance(step, Where) for step in steps[own[0] :]):
            return self.dataset
        return self.dataset.before_step(own[0])

"""The design of the experiment behind a dump: which columns are its models, splits, runs, examples and clusters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from calframe.core.columns import Role, as_one_id, as_role, as_roles, inputs_of, require_columns, sql_name
from calframe.core.rows import check_key_types
from calframe.core.steps import Where
from calframe.core.stored import OWN_COLUMNS, Contents
from calframe.core.sums import COUNT
from calframe.io.dataset import Dataset
from calframe.layouts.layout import Layout
from calframe.layouts.stacking import EXAMPLE_NUMBER, NumberRows
from calframe.messages.errors import CalframeError, quote, quote_list, spell_option
from calframe.messages.suggestions import Fix, suggest, suggest_or_explain
from calframe.prepare.candidates import Candidates, keep_readable
from calframe.prepare.origins import follows_from_model, is_filtered_by_model
from calframe.prepare.roles import FILE, RULES, SCOPES, Candidate, Job, is_example_id, spell_plainly
from calframe.prepare.spec import Spec
from calframe.prepare.survey import Examples, Survey
from calframe.values.sql.syntax import spell_literal

_FEWEST_IDS = 30
"""Beside a finer id, one with fewer values rather counts the answers to a question, or the templates of a prompt."""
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
    return _Finder(dataset, layout, spec, contents).find()


def with_row_numbers(dataset: Dataset) -> Dataset:
    """Number the rows, before a step repeats them for each model or class.

    They are numbered across the whole table, so that an interval does not depend on how it is split into files.
    """
    if any(isinstance(step, NumberRows) for step in dataset.steps):
        return dataset
    steps = list(dataset.steps)
    steps.insert(next(at for at, step in enumerate(steps) if step.repeats_rows), NumberRows())
    return replace(dataset, steps=tuple(steps), needs_whole_table=True)


@dataclass(frozen=True, eq=False)
class _Finder:
    dataset: Dataset
    layout: Layout
    spec: Spec
    contents: Contents | None

    def find(self) -> tuple[Layout, Design]:
        spec, rows = self.spec, self.layout.rows
        self._check_named_columns()
        found = self._apply_rules()
        if spec.purpose.needs_one_split:
            self._refuse_splits(found)
        across = self._choose_across(found)
        runs = [*as_roles(spec.runs), *(as_role(name) for name in found if found[name] == "run")]
        run = next(iter(runs), None) if spec.takes_means else None
        others = [as_role(name) for job in _TITLES for name in found if found[name] == job != "run"]
        added = [key for key in (*others, *runs) if key is not run and not (across and key.name == across.name)]
        has_model_key = bool(rows.keys) and rows.keys[0].name == self.layout.model_key
        keys = (*rows.keys[:has_model_key], *added, *rows.keys[has_model_key:])
        design = Design(
            found, across, run, next(iter(as_roles(spec.average)), None), runs[0].name if runs and not run else None
        )
        apart = [role.name for role in (*keys, across, run) if role]
        if self.contents is not None:
            repeats = self.contents.repeats or ()
            kept = self._surveyed([*apart, *self._survey.keys])
            pooled = (name for name in repeats if name in self._survey.candidates and name not in kept)
            pools = any(self._survey.varies_within(name, kept) for name in pooled)
            return replace(self.layout, rows=replace(rows, keys=keys)), replace(
                design, repeats=repeats, pools_examples=pools
            )
        id = self._choose_id(across, keys, found)
        cluster = self._choose_cluster(id, apart)
        rows = replace(rows, keys=keys, cluster=cluster, cluster_may_be_null=spec.cluster is None)
        repeats = self._list_repeating_keys(keys) if spec.purpose.stores else ()
        return replace(self.layout, rows=rows), replace(design, id=id, repeats=repeats)

    def _check_named_columns(self) -> None:
        spec, columns = self.spec, self.dataset.columns
        require_columns(self._pooled, [*columns, *([FILE] if self.dataset.files and FILE in self._pooled else [])])
        options = {"by": spec.by, "across": spec.purpose.across, "runs": spec.runs, "average": spec.average}
        uses: dict[str, str] = {}
        for option, given in (options | {"pool": spec.pool}).items():
            for name in (role.name for role in as_roles(given, columns)):
                if uses.setdefault(name, option) != option and option != "across":
                    raise CalframeError(
                        f"{quote(name)} is given to both {spell_option(uses[name])} and {spell_option(option)}. "
                        "Leave one of them out."
                    )

    def _apply_rules(self) -> dict[str, Job]:
        survey, candidates, contents = self._survey, self._candidates, self.contents
        found: dict[str, Job] = {}
        for rule in RULES:
            for name in candidates.splits if rule.names is None else filter(rule.fits_name, candidates.named):
                within = self._surveyed([*survey.keys, *self._pooled, *found])
                within_scopes = self._surveyed([*within, *(scope for scope in candidates.scopes if scope != name)])
                # Tasks that were run at different times are no repeated runs.
                if name in found or not survey.varies_within(name, within_scopes if rule.job == "run" else within):
                    continue
                is_folder_key = name in self.dataset.path_values or contents is not None
                column = Candidate(
                    name,
                    survey,
                    within_scopes,
                    is_folder_key,
                    lambda: self._examples,
                    contents.repeats if contents else None,
                )
                if rule.holds(column):
                    found |= self._find_uneven_scopes(name, within) if rule.job == "run" else {}
                    found[name] = rule.job
        return found

    def _find_uneven_scopes(self, run: str, within: Sequence[str]) -> dict[str, Job]:
        """The tasks or data sets, if some run lacks some of them. The runs would then measure different things."""
        uneven: dict[str, Job] = {}
        for scope in (name for name in self._candidates.scopes if name not in within):
            if not self._survey.has_every_combination(run, scope, within):
                uneven[scope] = "setting"
        return uneven

    def _refuse_splits(self, found: Mapping[str, Job]) -> None:
        for name in (name for name in found if found[name] == "split"):
            values = self._survey.values(name).drop_nulls()
            conditions = {value: f"{sql_name(name)} = {spell_literal(value)}" for value in values}
            only = [Fix(f"For {quote(value)} alone", adds={"where": conditions[value]}) for value in values]
            raise CalframeError(
                f"{quote(name)} holds several splits: {quote_list(values)}. Choose one with {spell_option('where')}, "
                f"since a model is surer of the rows that it was trained on.{suggest(*only, try_first=False)}"
                + suggest(Fix("To pool them after all", adds={"pool": name}), try_first=False)
            )

    def _choose_across(self, found: Mapping[str, Job]) -> Role | None:
        if self.spec.purpose.compares != "across":
            return None
        if self._named_across is not None:
            return self._named_across
        models = sorted((name for name in found if found[name] == "model"), key=lambda name: name != "model")
        return as_role(models[0]) if models else None

    def _choose_id(self, across: Role | None, keys: Sequence[Role], found: Mapping[str, Job]) -> tuple[Role, ...]:
        spec, layout = self.spec, self.layout
        if not spec.purpose.compares or spec.id_is_off:
            return ()
        if named := as_roles(spec.purpose.id):
            if layout.rows.count:
                raise CalframeError(
                    f"{spell_option('id')} pairs single examples, and with {spell_option('count')} a row stands for "
                    f"many.{suggest_or_explain(Fix('Take the models as independent samples', {'id': None}))}"
                )
            return self._with_scopes(named, found)
        if layout.rows.count or layout.kind.is_matched:
            return ()
        models = [across] if across else keys if spec.purpose.compares == "keys" else []
        if layout.model_key in inputs_of(models):
            # A cluster pairs them too, and the rows can differ only by those that are dropped.
            return (EXAMPLE_NUMBER,) if spec.drops_bad_rows or spec.cluster is None or spec.cluster_is_off else ()
        names = self._surveyed([role.name for role in models])
        within = self._surveyed([*self._survey.keys, *found, *self._candidates.scopes])
        # Runs are left out, since each model may have its own.
        within = [name for name in within if found.get(name) != "run" and name not in inputs_of(as_roles(spec.runs))]
        for examples in self._examples if names or spec.purpose.compares == "dumps" else ():
            if not names or examples.recur(names, within):
                return self._with_scopes(examples.id, found)
        return ()

    def _with_scopes(self, id: tuple[Role, ...], found: Mapping[str, Job]) -> tuple[Role, ...]:
        """An id with any pooled task or data set before it, since their ids often start again."""
        pooled = (name for name in self._candidates.scopes if name not in found)
        return (*(as_role(name) for name in pooled if len(self._survey.values(name)) > 1), *id)

    def _choose_cluster(self, id: tuple[Role, ...], apart: Sequence[str]) -> Role | None:
        spec, layout = self.spec, self.layout
        if spec.cluster is not None:
            return layout.rows.cluster
        if not spec.purpose.has_intervals:
            return None
        if layout.kind.cluster:
            return as_role(layout.kind.cluster)
        scopes = [
            name for name in (*self._survey.keys, *self._candidates.scopes) if SCOPES.fullmatch(spell_plainly(name))
        ]
        within = self._surveyed([*apart, *scopes])
        named_id = [self._survey.examples(id)] if id and spec.purpose.id is not None else []
        has_pooled_columns = self._pooled or spec.average is not None
        may_repeat = has_pooled_columns or any(map(is_example_id, self._candidates.ids))
        for examples in named_id or (self._examples if may_repeat else ()):
            if examples.repeat_within(within):
                whole = examples.id if named_id else self._with_scopes(examples.id, dict.fromkeys(apart, "setting"))
                return as_one_id(whole, self._survey.dataset.prepare_columns(inputs_of(whole)).schema)
        made_by_layout = [key for key in (layout.model_key, layout.class_key) if key]
        if layout.rows.count or all(key in apart for key in made_by_layout):
            return None
        # A row's classes or models are being pooled or averaged.
        return (
            as_one_id(id, self.dataset.prepare_columns(inputs_of(id)).schema)
            if id and id[0] is not EXAMPLE_NUMBER
            else EXAMPLE_NUMBER
        )

    def _list_repeating_keys(self, keys: Sequence[Role]) -> tuple[str, ...]:
        names = self._surveyed([key.name for key in keys])
        scopes = [name for name in (*names, *self._candidates.scopes) if SCOPES.fullmatch(spell_plainly(name))]
        recurring = [
            name for name in names if name not in scopes and any(each.recur([name], scopes) for each in self._examples)
        ]
        made_by_layout = (self.layout.model_key, self.layout.class_key)
        return tuple(key.name for key in keys if key.name in (*recurring, *made_by_layout))

    def _surveyed(self, names: Sequence[str]) -> list[str]:
        """Those of these columns that the survey has, each once."""
        return [name for name in dict.fromkeys(names) if name in self._survey.keys or name in self._survey.candidates]

    @cached_property
    def _pooled(self) -> list[str]:
        return [role.name for role in as_roles(self.spec.pool)]

    @cached_property
    def _named_across(self) -> Role | None:
        """The user's column of models, or the one that the layout makes."""
        purpose, made = self.spec.purpose, self.layout.model_key
        if purpose.across is not None:
            return as_role(purpose.across)
        return as_role(made) if made and purpose.compares == "across" and made not in self._pooled else None

    @cached_property
    def _keys(self) -> list[Role]:
        """What the user divides the rows by."""
        roles = (*self.layout.rows.keys, self._named_across, *as_roles(self.spec.runs), *as_roles(self.spec.average))
        return [role for role in roles if role]

    @cached_property
    def _candidates(self) -> Candidates:
        layout, purpose = self.layout, self.spec.purpose
        named = [
            *self._keys,
            *layout.rows.roles,
            *(role for part in purpose.parts for role in as_roles(part, self.dataset.columns)),
            *as_roles(purpose.id),
        ]
        taken = {*inputs_of(named), *self._pooled}
        taken |= {name for step in layout.steps for name in (*step.inputs, *step.outputs)}
        taken |= set(OWN_COLUMNS) if self.contents else set()
        return Candidates.of(self._unrepeated, taken, holds_tallies=self.contents is not None)

    @cached_property
    def _unrepeated(self) -> Dataset:
        """The table before the layout repeats its rows for each model or class, unless a condition follows that."""
        steps = self.dataset.steps
        repeating = [at for at, step in enumerate(steps) if step.repeats_rows]
        own = repeating[len(repeating) - sum(step.repeats_rows for step in self.layout.steps) :]
        if not own or any(isinstance(step, Where) for step in steps[own[0] :]):
            return self.dataset
        return self.dataset.before_step(own[0])

    @cached_property
    def _survey(self) -> Survey:
        dataset, layout, candidates = self._unrepeated, self.layout, self._candidates
        made_later = set(self.dataset.schema).difference(dataset.schema) | (
            {layout.model_key, layout.class_key} if dataset is not self.dataset else set()
        )
        keys = [
            key
            for key in self._keys
            if made_later.isdisjoint(key.inputs) and not follows_from_model(key.inputs, self.dataset, layout)
        ]
        stored = (self.contents and self.contents.repeats) or ()
        others = [name for name in (*self._pooled, *stored) if name not in made_later and name not in inputs_of(keys)]
        names = list(
            dict.fromkeys([*candidates.named, *candidates.splits, *candidates.scopes, *keep_readable(dataset, others)])
        )
        dataset = dataset.prepare_columns(
            [*inputs_of(keys), *names], [*(key.name for key in keys if key.is_column), *names]
        )
        check_key_types([*keys, *as_roles(names)], dataset.schema)
        return Survey(
            dataset,
            {key.name: key for key in keys},
            {name: as_role(name) for name in names},
            is_filtered_by_model(dataset, layout),
            COUNT if self.contents else None,
        )

    @cached_property
    def _examples(self) -> list[Examples]:
        """The ids that may be the example's, the finest first."""
        survey, named = self._survey, as_roles(self.spec.purpose.id)
        if named and not self.spec.id_is_off:
            return [survey.examples(named)]
        every_column = [*survey.keys, *survey.candidates]
        sampled = (survey.examples((as_role(name),)) for name in keep_readable(survey.dataset, self._candidates.ids))
        fitting = [each for each in sampled if is_example_id(each.id[0].name) or not each.repeat_within(every_column)]
        fitting.sort(key=lambda each: -each.ids)
        return [each for each in fitting if each is fitting[0] or each.ids >= _FEWEST_IDS]

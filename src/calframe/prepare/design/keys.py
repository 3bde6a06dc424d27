"""Applying the rules of `roles.py`: which unnamed columns keep rows apart."""

from collections.abc import Mapping, Sequence

from calframe.core.columns import as_roles, inputs_of, sql_name
from calframe.messages.doubts import Doubt
from calframe.messages.errors import quote, quote_list, spell_option
from calframe.messages.suggestions import MOST_SUGGESTIONS, Fix
from calframe.prepare.design.candidates import list_folder_values
from calframe.prepare.design.roles import FILE, MODEL_RULE, RULES, RUN_RULE, Candidate, Job, Rule
from calframe.prepare.design.subject import Subject
from calframe.values.sql.syntax import spell_literal


def find_jobs(subject: Subject) -> dict[str, Job]:
    """The columns that the rules give a job, in the order in which they were found."""
    survey, candidates, contents = subject.survey, subject.candidates, subject.contents
    found: dict[str, Job] = {}
    for rule in RULES:
        for name in candidates.splits if rule.names is None else filter(rule.fits_name, candidates.named):
            within = _list_groups(subject, rule, name, found)
            with_scopes = subject.surveyed([*within, *(scope for scope in subject.scopes if scope != name)])
            # Tasks that were run at different times are no repeated runs.
            if name in found or not survey.varies_within(name, with_scopes if rule.job == "run" else within):
                continue
            is_folder_key = contents is not None or bool(list_folder_values(subject.dataset, name))
            repeats = contents.repeats if contents else None
            if rule.holds(Candidate(name, survey, with_scopes, is_folder_key, lambda: subject.examples, repeats)):
                found |= _find_uneven_scopes(subject, name, within) if rule.job == "run" else {}
                found[name] = rule.job
    return found


def _list_groups(subject: Subject, rule: Rule, name: str, found: Mapping[str, Job]) -> list[str]:
    """The columns within whose groups a candidate must vary. One that only repeats them needs no job."""
    survey = subject.survey
    runs = subject.surveyed([*inputs_of(as_roles(subject.spec.runs)), *(own for own in found if found[own] == "run")])
    others = [own for own in subject.surveyed([*survey.keys, *found]) if own not in runs]
    pooled = subject.surveyed(subject.pooled)
    if rule.job == "run":
        return [*runs, *others, *filter(rule.fits_name, pooled)]
    # Pooling a column also pools its other names, and its files.
    others += [own for own in pooled if name == FILE or not survey.varies_within(own, [*others, name])]
    if name == FILE:
        # A file for each run adds nothing, but files that hold several runs each may be models.
        return [*others, *(run for run in runs if not survey.varies_within(run, [*others, FILE]))]
    if rule.job == "model" and any(map(MODEL_RULE.fits_name, others)):
        # Beside a column that names the models, another may name each run's checkpoint.
        return [*others, *runs, *filter(RUN_RULE.fits_name, subject.candidates.named)]
    return others


def _find_uneven_scopes(subject: Subject, run: str, within: Sequence[str]) -> dict[str, Job]:
    """The tasks or data sets, if some run lacks some of them. The runs would then measure different things."""
    pooled = (scope for scope in subject.candidates.scopes if scope not in within)
    return {scope: "setting" for scope in pooled if not subject.survey.has_every_combination(run, scope, within)}


def list_constant_candidates(subject: Subject, keys: Sequence[str]) -> list[str]:
    """The candidates with one value in each group. A tally keeps them, since the next tally may have another."""
    candidates, groups = subject.candidates, subject.surveyed(keys)
    names = (name for name in dict.fromkeys([*candidates.named, *candidates.splits]) if name not in (FILE, *keys))
    return [name for name in names if not subject.survey.varies_within(name, groups)]


def refuse_splits(subject: Subject, found: Mapping[str, Job]) -> None:
    for name in (name for name in found if found[name] == "split"):
        values = subject.survey.values(name).drop_nulls()
        conditions = {value: f"{sql_name(name)} = {spell_literal(value)}" for value in values}
        only = [Fix(f"For {quote(value)} alone", adds={"where": conditions[value]}) for value in values]
        what = (
            f"{quote(name)} holds several splits: {quote_list(values)}. Choose one with {spell_option('where')}, "
            "since a model is surer of the rows that it was trained on."
        )
        pooled = Fix("To pool them after all", adds={"pool": name})
        raise Doubt(what, [*only[: MOST_SUGGESTIONS - 1], pooled], "where").error(try_first=False)

"""Labels that a file stores as numbers beside a list of their names, as Hugging Face stores a `ClassLabel`.

Such a column stays numeric, for keys and for SQL. Its names count wherever it meets something that has names too.
Where the names are themselves numbers, a number may be a name or a position. The values settle that if they can;
otherwise it is a position, as in Hugging Face, and a warning gives the other reading.
"""

from collections.abc import Sequence
from dataclasses import replace

from calframe.core.columns import sql_name
from calframe.core.steps import Step
from calframe.io.dataset import Dataset
from calframe.layouts.agreement import Agreement
from calframe.layouts.layout import Layout
from calframe.layouts.vector_steps import VectorStep
from calframe.messages.errors import quote, quote_list, spell_option, warn
from calframe.messages.suggestions import Fix, suggest, suggest_or_explain
from calframe.prepare.class_options import class_of_score, describe_disagreement, list_distinct_labels, list_positions
from calframe.values.class_names import holds_names
from calframe.values.truth import as_truth_numbers


def with_class_names(layout: Layout, dataset: Dataset, *, is_positive_by_name: bool) -> Layout:
    """Let the layout's steps match labels by name, and warn of a positive class that may not be the one meant."""
    for step in layout.steps:
        if isinstance(step, Agreement) and step.predicted is None:
            names = _agreed_names(step.label, dataset)
            if not is_positive_by_name:
                _warn_of_doubtful_positive(step, names, class_of_score(layout.rows.score.name))
    outcome = layout.rows.outcome
    if outcome and outcome.is_column and as_truth_numbers(names := dataset.class_names(outcome.name)) == [1, 0]:
        is_true = {outcome.name: f"{sql_name(outcome.name)} = true"}
        fix = Fix(f"It should count {quote(names[0])}", adds={"derive": is_true})
        warn(f"{quote(outcome.name)} stores {quote(names[1])} as 1, so that counts as true.{suggest_or_explain(fix)}")
    return replace(layout, steps=tuple(match_by_name(step, dataset) for step in layout.steps))


def _warn_of_doubtful_positive(step: Agreement, names: Sequence[str], scored: str | None) -> None:
    """Warn if the positive is one class's stored number, and another's name or a word for it, as yes is for 1.

    `scored` is the class in the score's name, which may bear the choice out.
    """
    positive = "1" if step.positive is None else str(step.positive)
    spelled = list(map(str, as_truth_numbers(names))) or names
    if positive not in spelled or positive not in list_positions(names):
        return
    chosen, other = int(positive), spelled.index(positive)
    if other != chosen and scored != names[chosen]:
        meaning = f"If you mean the class named {quote(names[other])}"
        way_on = suggest(Fix(meaning, {"positive": other})) or f" {meaning}, pass {spell_option('positive', other)}."
        warn(f"The positive class is {quote(names[chosen])}, which {quote(step.label)} stores as {positive}.{way_on}")


def match_by_name(step: Step, dataset: Dataset) -> Step:
    """The same for one step."""
    if isinstance(step, VectorStep) and len(step.vectors.labels) == 1:
        return _vectors_by_name(step, dataset)
    if isinstance(step, Agreement) and step.predicted is not None:
        return _agreement_by_name(step, dataset)
    return step


def _vectors_by_name(step: VectorStep, dataset: Dataset) -> VectorStep:
    label, classes = step.vectors.labels[0], list(map(str, step.vectors.classes or ()))
    names = _agreed_names(label, dataset)
    # A split that was encoded on its own may lack some of the classes.
    if not names or names == list_positions(names) or not set(names) <= set(classes):
        return step
    if classes != names and set(list_positions(names)) <= set(classes):
        by_name = _classes_for_reading_by_name(classes, names, is_list=len(step.vectors.columns) == 1)
        fix = Fix("They may be names instead", {"classes": by_name}) if by_name else None
        _warn_of_numbers_as_positions(label, names, "The vectors' classes are", fix)
        return step
    return replace(step, vectors=replace(step.vectors, label_names=tuple(names)))


def _classes_for_reading_by_name(classes: list[str], names: list[str], *, is_list: bool) -> list[str]:
    """The value of the option `classes` under which these would count as names. Empty if there is none."""
    if len(classes) != len(names):
        return []
    if not is_list:
        # Columns are then sorted by their endings.
        return names
    stored = [str(names.index(each)) for each in classes]
    # The names themselves would be matched by name, which leaves the list's order as it was.
    return [] if stored == names else stored


def _agreement_by_name(step: Agreement, dataset: Dataset) -> Agreement:
    names = {column: _agreed_names(column, dataset) for column in step.inputs}
    if names[step.label] == names[str(step.predicted)]:
        return step
    if all(names.values()):
        return replace(step, class_names=names)
    named, bare = sorted(names, key=lambda column: not names[column])
    is_by_name = holds_names(dataset.schema[bare], names[named])
    if _have_other_numbers(names[named]):
        values, positions = list_distinct_labels(bare, dataset), list_positions(names[named])
        are_names, are_positions = values <= set(names[named]), values <= set(positions)
        if are_names != are_positions:
            is_by_name = are_names
        elif not is_by_name and (are_names or not values.isdisjoint(set(names[named]) - set(positions))):
            as_text = f"CAST(CAST({sql_name(bare)} AS BIGINT) AS VARCHAR)"
            fix = Fix("They may be names instead", adds={"derive": {bare: as_text}})
            _warn_of_numbers_as_positions(named, names[named], f"The numbers in {quote(bare)} are", fix)
    return replace(step, class_names=names) if is_by_name else step


def _have_other_numbers(names: Sequence[str]) -> bool:
    """Whether some class is named by a number that is not its position."""
    return any(name.lstrip("-").isdigit() and name != str(position) for position, name in enumerate(names))


def _agreed_names(column: str, dataset: Dataset) -> list[str]:
    numberings = dataset.numberings(column)
    if len(numberings) > 1:
        disagreement = describe_disagreement(column, numberings)
        warn(f"{disagreement} One number may mean two classes, so measure each on its own.")
    return list(numberings[0]) if len(numberings) == 1 else []


def _warn_of_numbers_as_positions(column: str, names: Sequence[str], subject: str, fix: Fix | None) -> None:
    warn(
        f"{quote(column)} stores the classes {quote_list(names, 4)} by their positions, from 0. {subject} taken as "
        f"such positions.{suggest_or_explain(fix) if fix else ''}"
    )

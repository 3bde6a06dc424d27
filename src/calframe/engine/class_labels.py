"""Labels that a file stores as numbers beside a list of their names, as Hugging Face stores a `ClassLabel`.

Such a column stays numeric, for keys and for SQL. Its names count wherever it meets something that has names too.
Where the names are themselves numbers, a number may be a name or a position. The values settle that if they can;
otherwise it is a position, as in Hugging Face, and a warning gives the other reading.
"""

from collections.abc import Sequence
from dataclasses import replace

from calframe.core.columns import sql_name
from calframe.core.steps import Step
from calframe.engine.class_options import describe_disagreement, list_distinct_labels, list_positions
from calframe.errors import quote, quote_list, warn
from calframe.io.dataset import Dataset
from calframe.layouts.agreement import Agreement
from calframe.layouts.layout import Layout
from calframe.layouts.vector_steps import VectorStep
from calframe.suggestions import Fix, suggest_or_explain
from calframe.values.keys import is_text
from calframe.values.truth import TRUTH_WORDS


def with_class_names(layout: Layout, dataset: Dataset, positive: object) -> Layout:
    """Let the layout's steps match labels by name. `positive` is as the user gave it."""
    for step in layout.steps:
        if isinstance(step, Agreement) and step.predicted is None:
            _warn_of_ambiguous_positive(step.label, "1" if positive is None else str(positive), dataset)
    return replace(layout, steps=tuple(match_by_name(step, dataset) for step in layout.steps))


def _warn_of_ambiguous_positive(label: str, positive: str, dataset: Dataset) -> None:
    """Warn if `positive` is one class's stored number, and another's name or a word for it, as yes is for 1."""
    names = _agreed_names(label, dataset)
    meant = [at for at, name in enumerate(names) if positive in (name, str(TRUTH_WORDS.get(name.lower())))]
    if positive in list_positions(names) and meant and int(positive) not in meant:
        fix = Fix(f"If you mean the class named {quote(names[meant[0]])}", {"positive": meant[0]})
        warn(
            f"The positive class is {quote(names[int(positive)])}, which {quote(label)} stores as {positive}."
            + suggest_or_explain(fix)
        )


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
    if not step.vectors.positional and classes == list_positions(classes):
        fix = Fix("They may be names instead", {"classes": step.vectors.classes})
        _warn_of_numbers_as_positions(label, names, "The columns' endings are", fix)
        return step
    return replace(step, vectors=replace(step.vectors, label_names=tuple(names)))


def _agreement_by_name(step: Agreement, dataset: Dataset) -> Agreement:
    names = {column: _agreed_names(column, dataset) for column in step.inputs}
    if names[step.label] == names[str(step.predicted)]:
        return step
    if all(names.values()):
        return replace(step, class_names=names)
    named, bare = sorted(names, key=lambda column: not names[column])
    is_by_name = is_text(dataset.schema[bare])
    if _have_other_numbers(names[named]):
        values = list_distinct_labels(bare, dataset)
        are_names, are_positions = values <= set(names[named]), values <= set(list_positions(names[named]))
        if are_names != are_positions:
            is_by_name = are_names
        elif are_names and not is_by_name:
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


def _warn_of_numbers_as_positions(column: str, names: Sequence[str], subject: str, fix: Fix) -> None:
    warn(
        f"{quote(column)} stores the classes {quote_list(names, 4)} as 0, 1 and so on. {subject} taken as stored, and "
        f"not by name.{suggest_or_explain(fix)}"
    )

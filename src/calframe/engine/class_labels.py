"""Labels that a file stores as numbers beside a list of their names, as Hugging Face stores a `ClassLabel`.

Such a column stays numeric, for keys and for SQL. Its names count wherever it meets something that has names too.
"""

from dataclasses import replace

from calframe.core.steps import Step
from calframe.errors import CalframeError, quote, quote_list, spell_option, warn
from calframe.io.dataset import Dataset
from calframe.layouts.agreement import Agreement
from calframe.layouts.layout import Layout, Named
from calframe.layouts.records import holds_records
from calframe.layouts.vector_steps import VectorStep
from calframe.values.keys import is_text


def with_positive_as_stored(named: Named, dataset: Dataset) -> Named:
    """Turn a positive class that is given by its name into the number that the label column holds."""
    positive, label = named.get("positive"), named.get("label", ["label"])[0]
    if not isinstance(positive, str) or positive.isdigit():
        return named
    numberings = dataset.numberings(label)
    numbers = {names.index(positive) if positive in names else None for names in numberings}
    if len(numbers) > 1:
        raise CalframeError(f"{_describe_disagreement(label, numberings)} Measure each on its own.")
    number = next(iter(numbers), None)
    return named if number is None else {**named, "positive": number}


def with_classes_of_records(named: Named, dataset: Dataset) -> Named:
    """`{label, score}` records have no order of their own, so they take that of the label's names."""
    columns, labels = named.get("probs") or named.get("logits") or [], named.get("label", [])
    if "classes" in named or len(labels) != 1 or not any(holds_records(dataset.schema.get(each)) for each in columns):
        return named
    names = dataset.class_names(labels[0])
    return {**named, "classes": names} if names else named


def with_class_names(layout: Layout, dataset: Dataset) -> Layout:
    """Let the layout's steps match labels by name."""
    return replace(layout, steps=tuple(_match_by_name(step, dataset) for step in layout.steps))


def _match_by_name(step: Step, dataset: Dataset) -> Step:
    if isinstance(step, VectorStep) and len(step.vectors.labels) == 1:
        names = _agreed_names(step.vectors.labels[0], dataset)
        if names and sorted(names) == sorted(map(str, step.vectors.classes or ())):
            return replace(step, vectors=replace(step.vectors, label_names=tuple(names)))
    if isinstance(step, Agreement):
        return _agreement_by_name(step, dataset)
    return step


def _agreement_by_name(step: Agreement, dataset: Dataset) -> Agreement:
    names = {column: _agreed_names(column, dataset) for column in step.inputs}
    if step.predicted is None:
        _warn_of_names_like_numbers(step.label, names[step.label])
        return step
    if names[step.label] == names[step.predicted]:
        return step
    if all(names[column] or is_text(dataset.schema[column]) for column in names):
        return replace(step, class_names=names)
    for column in names:
        _warn_of_names_like_numbers(column, names[column])
    return step


def _agreed_names(column: str, dataset: Dataset) -> list[str]:
    numberings = dataset.numberings(column)
    if len(numberings) > 1:
        disagreement = _describe_disagreement(column, numberings)
        warn(f"{disagreement} One number may mean two classes, so measure each on its own.")
    return list(numberings[0]) if len(numberings) == 1 else []


def _describe_disagreement(column: str, numberings: list[tuple[str, ...]]) -> str:
    orders = "; ".join(quote_list(names, 4) for names in numberings)
    return f"The files number the classes of {quote(column)} in different ways: {orders}."


def _warn_of_names_like_numbers(column: str, names: list[str]) -> None:
    """A number beside such a column could be a class's name or its position, and the file cannot tell which."""
    if any(name.isdigit() and name != str(position) for position, name in enumerate(names)):
        warn(
            f"{quote(column)} stores the classes {quote_list(names, 4)} as 0, 1 and so on. Numbers in "
            f"{spell_option('positive')} or {spell_option('predicted')} are compared with those, and not with the "
            "names."
        )

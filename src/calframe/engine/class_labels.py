"""Class names that a file stores beside its columns: a Hugging Face `ClassLabel`'s, or an archive's `classes`.

A column of labels stays numeric, for keys and for SQL. Its names count wherever it meets something that has names too.
Where the names are themselves numbers, a number may be a name or a position. The values settle that if they can;
otherwise it is a position, as in Hugging Face, and a warning gives the other reading.
"""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from calframe.core.columns import col, sql_name
from calframe.core.steps import Step
from calframe.engine.runner import peek
from calframe.errors import CalframeError, quote, quote_list, warn
from calframe.io.dataset import Dataset
from calframe.layouts.agreement import Agreement
from calframe.layouts.layout import Layout, Named
from calframe.layouts.recognition.names import pick_conventional
from calframe.layouts.records import holds_records
from calframe.layouts.vector_steps import VectorStep
from calframe.suggestions import Fix, suggest_or_explain
from calframe.values.keys import is_text


def with_positive_as_stored(named: Named, dataset: Dataset) -> Named:
    """Turn a positive class that is given by its name into the number that the label column holds."""
    if "positive" not in named or (label := _find_label(named, dataset)) is None:
        return named
    positive, numberings = str(named["positive"]), dataset.numberings(label)
    if any(positive in _positions(names) for names in numberings):
        return named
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


def with_classes_of_arrays(named: Named, dataset: Dataset) -> Named:
    """Use the classes that are stored for a column of vectors, unless the labels are positions."""
    if {"classes", "score", "correct", "target"} & set(named):
        return named
    columns = named.get("probs") or named.get("logits") or dataset.columns
    listed = {name: dataset.numberings(name) for name in columns if dataset.schema.get(name) == pl.Array}
    vectors = next((name for name in listed if any(list(each) != _positions(each) for each in listed[name])), None)
    if vectors is None or (label := _find_label(named, dataset)) is None:
        return named
    values, names = _distinct_labels(label, dataset), {name for each in listed[vectors] for name in each}
    if values.isdisjoint(names) or (not values <= names and values <= set(_positions(listed[vectors][0]))):
        return named
    if len(listed[vectors]) > 1:
        raise CalframeError(f"{_describe_disagreement(vectors, listed[vectors])} Measure each on its own.")
    return {**named, "classes": list(listed[vectors][0])}


def _find_label(named: Named, dataset: Dataset) -> str | None:
    """The one plain column of true classes: the one that is named, or else the one that has a label's usual name."""
    labels = named.get("label") or [pick_conventional("label", dataset.columns.names())]
    is_plain = len(labels) == 1 and labels[0] in dataset.schema and not dataset.schema[labels[0]].is_nested()
    return str(labels[0]) if is_plain else None


def with_class_names(layout: Layout, dataset: Dataset, positive: object) -> Layout:
    """Let the layout's steps match labels by name. `positive` is as the user gave it."""
    for step in layout.steps:
        if isinstance(step, Agreement) and step.predicted is None:
            _warn_of_ambiguous_positive(step.label, "1" if positive is None else str(positive), dataset)
    return replace(layout, steps=tuple(match_by_name(step, dataset) for step in layout.steps))


def _warn_of_ambiguous_positive(label: str, positive: str, dataset: Dataset) -> None:
    names = _agreed_names(label, dataset)
    if positive in names and positive in _positions(names) and names[int(positive)] != positive:
        warn(
            f"The positive class is {quote(names[int(positive)])}, which {quote(label)} stores as {positive}."
            + suggest_or_explain(
                Fix(f"If you mean the class named {quote(positive)}", {"positive": names.index(positive)})
            )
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
    if not names or names == classes or sorted(names) != sorted(classes):
        return step
    if not step.vectors.positional and classes == _positions(names):
        fix = Fix("If they are names", {"classes": step.vectors.classes})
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
        values = _distinct_labels(bare, dataset)
        are_names, are_positions = values <= set(names[named]), values <= set(_positions(names[named]))
        if are_names != are_positions:
            is_by_name = are_names
        elif are_names and not is_by_name:
            as_text = f"CAST(CAST({sql_name(bare)} AS BIGINT) AS VARCHAR)"
            fix = Fix("If they are names", adds={"derive": {bare: as_text}})
            _warn_of_numbers_as_positions(named, names[named], f"The numbers in {quote(bare)} are", fix)
    return replace(step, class_names=names) if is_by_name else step


def _positions(names: Sequence[str]) -> list[str]:
    return list(map(str, range(len(names))))


def _have_other_numbers(names: Sequence[str]) -> bool:
    """Whether some class is named by a number that is not its position."""
    return any(name.lstrip("-").isdigit() and name != str(position) for position, name in enumerate(names))


def _distinct_labels(column: str, dataset: Dataset) -> set[str]:
    """A column's values as text, with 2.0 as 2."""
    rows = dataset.prepare_columns([column])
    values = peek(rows, lambda frame: frame.select(col(column).unique().cast(pl.String).str.strip_suffix(".0")))
    return set(values.to_series().drop_nulls()) - {"NaN"}


def _agreed_names(column: str, dataset: Dataset) -> list[str]:
    numberings = dataset.numberings(column)
    if len(numberings) > 1:
        disagreement = _describe_disagreement(column, numberings)
        warn(f"{disagreement} One number may mean two classes, so measure each on its own.")
    return list(numberings[0]) if len(numberings) == 1 else []


def _describe_disagreement(column: str, numberings: list[tuple[str, ...]]) -> str:
    orders = "; ".join(quote_list(names, 4) for names in numberings)
    return f"The files number the classes of {quote(column)} in different ways: {orders}."


def _warn_of_numbers_as_positions(column: str, names: Sequence[str], subject: str, fix: Fix) -> None:
    warn(
        f"{quote(column)} stores the classes {quote_list(names, 4)} as 0, 1 and so on. {subject} taken as stored, and "
        f"not by name.{suggest_or_explain(fix)}"
    )

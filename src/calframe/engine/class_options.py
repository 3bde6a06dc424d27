"""The options that stored class names fill in: the positive class, and the classes of the vectors.

Names come from a Hugging Face `ClassLabel`, or from an archive's `classes`.
"""

from collections.abc import Sequence

import polars as pl

from calframe.core.columns import col
from calframe.engine.runner import peek
from calframe.errors import CalframeError, quote, quote_list
from calframe.io.dataset import Dataset
from calframe.layouts.layout import Named
from calframe.layouts.patterns import match_columns
from calframe.layouts.recognition.names import Job, find_class_in_name, pick_conventional
from calframe.layouts.records import holds_records
from calframe.values.truth import TRUTH_WORDS


def with_positive_as_stored(named: Named, dataset: Dataset) -> Named:
    """Turn a positive class that is given by its name, or by the score's, into the number that the label holds."""
    label = _find_label(named, dataset)
    numberings = dataset.numberings(label) if label else []
    if not numberings:
        return named
    if "positive" not in named:
        is_for_first_class = len(numberings) == 1 and _scores_first_of_two(numberings[0], named, dataset)
        return {**named, "positive": 0} if is_for_first_class else named
    positive = str(named["positive"])
    if any(positive in list_positions(names) for names in numberings):
        return named
    numbers = {names.index(positive) if positive in names else None for names in numberings}
    if len(numbers) > 1:
        raise CalframeError(f"{describe_disagreement(str(label), numberings)} Measure each on its own.")
    number = next(iter(numbers), None)
    return named if number is None else {**named, "positive": number}


def _scores_first_of_two(names: Sequence[str], named: Named, dataset: Dataset) -> bool:
    """Whether the only score is named after the class that is stored as 0, as `p_yes` is beside yes and no."""
    if len(names) != 2 or names[0].isdigit() or set(named) - {"score", "label"}:
        return False
    scores = named.get("score") or _float_columns(dataset)
    is_named = len(scores) == 1 and isinstance(scores[0], str) and find_class_in_name(scores[0], names) == names[0]
    return is_named and not _has_own_outcome(named, dataset)


def _has_own_outcome(named: Named, dataset: Dataset) -> bool:
    """Whether a prediction or a column of right and wrong may give the outcome, in place of a class."""
    jobs: tuple[Job, ...] = ("predicted", "correct")
    return any(job in named or pick_conventional(job, dataset.columns.names()) for job in jobs)


def with_stored_classes(named: Named, dataset: Dataset) -> Named:
    """Fill in `classes` where the files give them."""
    label = None if {"classes", "multilabel"} & set(named) else _find_label(named, dataset)
    if label is None:
        return named
    vectors = named.get("probs") or named.get("logits") or []
    if not vectors and ({"score", "target", "positive"} & set(named) or _has_own_outcome(named, dataset)):
        return named
    names = _classes_of_label(label, vectors, dataset) or _classes_of_arrays(label, vectors, dataset)
    return {**named, "classes": names} if names else named


def _classes_of_label(label: str, vectors: Sequence[str], dataset: Dataset) -> list[str]:
    """The label's names, if the vectors go by names: as `{label, score}` records, or as two columns."""
    names = dataset.class_names(label)
    if not names or any(holds_records(dataset.schema.get(each)) for each in vectors):
        return names
    # Other columns are matched by name later. These would by then have been taken for 1 and 0, if named yes and no.
    if len(names) != 2 or not all(name.lower() in TRUTH_WORDS and not name.isdigit() for name in names):
        return []
    columns = match_columns(vectors, dataset.columns) if vectors else _float_columns(dataset)
    found = (find_class_in_name(column, names) for column in columns)
    return names if sorted(filter(None, found)) == sorted(names) else []


def _classes_of_arrays(label: str, vectors: Sequence[str], dataset: Dataset) -> list[str]:
    """The classes that are stored for a column of vectors, unless the labels are positions."""
    arrays = [name for name in vectors or dataset.columns if dataset.schema.get(name) == pl.Array]
    for column in arrays:
        numberings = dataset.numberings(column)
        if all(list(names) == list_positions(names) for names in numberings):
            continue
        values, names = list_distinct_labels(label, dataset), {name for each in numberings for name in each}
        if values.isdisjoint(names) or (not values <= names and values <= set(list_positions(numberings[0]))):
            continue
        if len(numberings) > 1:
            raise CalframeError(f"{describe_disagreement(column, numberings)} Measure each on its own.")
        return list(numberings[0])
    return []


def _float_columns(dataset: Dataset) -> list[str]:
    return [name for name, dtype in dataset.columns.items() if dtype.is_float()]


def _find_label(named: Named, dataset: Dataset) -> str | None:
    """The one plain column of true classes: the one that is named, or else the one that has a label's usual name."""
    labels = named.get("label") or [pick_conventional("label", dataset.columns.names())]
    is_plain = len(labels) == 1 and labels[0] in dataset.schema and not dataset.schema[labels[0]].is_nested()
    return str(labels[0]) if is_plain else None


def list_positions(names: Sequence[str]) -> list[str]:
    return list(map(str, range(len(names))))


def list_distinct_labels(column: str, dataset: Dataset) -> set[str]:
    """A column's values as text, with 2.0 as 2."""
    rows = dataset.prepare_columns([column])
    values = peek(rows, lambda frame: frame.select(col(column).unique().cast(pl.String).str.strip_suffix(".0")))
    return set(values.to_series().drop_nulls()) - {"NaN"}


def describe_disagreement(column: str, numberings: list[tuple[str, ...]]) -> str:
    orders = "; ".join(quote_list(names, 4) for names in numberings)
    return f"The files number the classes of {quote(column)} in different ways: {orders}."

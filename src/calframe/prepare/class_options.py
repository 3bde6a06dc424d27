"""The options that stored class names fill in: the positive class, and the classes of the vectors.

Names come from a Hugging Face `ClassLabel`, or from an archive's `classes`.
"""

import re
from collections.abc import Sequence

import polars as pl

from calframe.core.columns import col
from calframe.io.dataset import Dataset
from calframe.io.runner import peek
from calframe.layouts.layout import Named
from calframe.layouts.patterns import match_columns
from calframe.layouts.records import holds_records
from calframe.messages.errors import CalframeError, quote, quote_list, warn
from calframe.messages.suggestions import Fix, suggest_or_explain
from calframe.recognition.names import Job, find_class_in_name, pick_conventional
from calframe.values.class_names import find_class
from calframe.values.truth import as_truth_numbers

_SCORE_WORD = "(?:p|prob|proba|probability|score|conf|confidence)"
_SCORE_OF_CLASS = re.compile(rf"{_SCORE_WORD}[_. ](.+)|(.+)[_. ]{_SCORE_WORD}", re.IGNORECASE)
_SAMPLE_ROWS = 20_000


def with_positive_as_stored(named: Named, dataset: Dataset) -> Named:
    """Turn a positive class that is given by its name, or by the score's, into the number that the label holds."""
    label = _find_label(named, dataset)
    numberings = dataset.numberings(label) if label else []
    if not numberings:
        return named
    if "positive" not in named:
        number = _number_of_scored_class(numberings[0], named, dataset) if len(numberings) == 1 else None
        return named if number is None else {**named, "positive": number}
    positive = str(named["positive"])
    if any(positive in list_positions(names) for names in numberings):
        return named
    numbers = {find_class(positive, names) for names in numberings}
    if len(numbers) > 1:
        raise CalframeError(f"{describe_disagreement(str(label), numberings)} Measure each on its own.")
    number = next(iter(numbers), None)
    return named if number is None else {**named, "positive": number}


def _number_of_scored_class(names: Sequence[str], named: Named, dataset: Dataset) -> int | None:
    """The stored number of the class that the only score is named after, as `p_spam` is.

    An ending that is a number may be a position, unless it or that of a column like it can only be a name.
    """
    scores = named.get("score") or _float_columns(dataset)
    if set(named) - {"score", "label"} or len(scores) != 1 or _has_own_outcome(named, dataset):
        return None
    own, positions = class_of_score(scores[0]), list_positions(names)
    others = set(map(class_of_score, _float_columns(dataset)))
    if own is None or (own in positions and others.isdisjoint(set(names) - set(positions))):
        return None
    return find_class(own, names)


def class_of_score(score: object) -> str | None:
    """The class in a column's name, such as `p_spam` or `spam_score`."""
    found = _SCORE_OF_CLASS.fullmatch(score) if isinstance(score, str) else None
    return found and (found[1] or found[2])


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
    if not as_truth_numbers(names):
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
        are_positions = values <= set(list_positions(numberings[0]))
        if values.isdisjoint(names) or (are_positions and not values <= names):
            if len(numberings) > 1:
                warn(f"{describe_disagreement(column, numberings)} So one position may mean two classes.")
            continue
        if len(numberings) > 1:
            raise CalframeError(f"{describe_disagreement(column, numberings)} Measure each on its own.")
        if not are_positions or _agrees_more_by_class(column, label, numberings[0], dataset):
            return list(numberings[0])
    return []


def _agrees_more_by_class(vectors: str, label: str, classes: Sequence[str], dataset: Dataset) -> bool:
    """For labels that fit both readings: whether the top class is right far more often if they are not positions."""
    top, truth = col(vectors).arr.arg_max(), col(label).cast(pl.Float64, strict=False)
    top_class = top.replace_strict(range(len(classes)), classes).cast(pl.Float64, strict=False)
    counts = {"by_class": (top_class == truth).sum(), "by_position": (top == truth).sum()}
    rows = dataset.prepare_columns([vectors, label])
    by_class, by_position = peek(rows, lambda frame: frame.head(_SAMPLE_ROWS).select(**counts)).row(0)
    if max(by_class, by_position) <= 1.5 * min(by_class, by_position) + 2:
        fix = Fix("They may be the classes themselves", {"classes": list(classes)})
        warn(
            f"The labels in {quote(label)} are taken as positions among {quote_list(classes)}.{suggest_or_explain(fix)}"
        )
        return False
    return bool(by_class > by_position)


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

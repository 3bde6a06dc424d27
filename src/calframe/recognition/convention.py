"""The reading that the options and the usual names give, with no row read."""

import polars as pl

from calframe.core.columns import as_role
from calframe.layouts.layout import Named
from calframe.layouts.vector_formats import is_vector
from calframe.layouts.vectors import Vectors, has_vectors
from calframe.recognition import names
from calframe.recognition.names import pick_conventional, propose
from calframe.values.keys import is_text

SCORE_OPTIONS = {"score", "probs", "logits"}
CLASS_OPTIONS = {"classwise", "classes", "ragged", "multilabel"}
"""Any of these says that the scores are class vectors."""


def read_by_convention(named: Named, schema: pl.Schema) -> tuple[Named | None, bool]:
    """The completed options, or None if the names do not give them; and whether they are sure without a look at
    the values.
    """
    scalars = [name for name, dtype in schema.items() if not dtype.is_nested()]
    if not (found := named if SCORE_OPTIONS & set(named) else _with_usual_scores(named, schema, scalars)):
        return None, False
    scores = found.get("score") or found.get("probs") or found["logits"]
    others = [name for name in (scalars if "score" in found else schema) if name not in map(str, scores)]
    if has_vectors(found, schema):
        return _complete_for_vectors(found, schema, others)
    complete, is_settled = _complete_for_single_scores(found, schema, others)
    # Text may be a vector as pandas prints it.
    is_printed = found is not named and is_text(schema[scores[0]]) and bool(pick_conventional("probs", scores))
    # If there is a confidence column too, an integer `score` is a mark given to the answer, not a probability.
    is_a_grade = (
        found is not named and not schema[scores[0]].is_float() and bool(names.filter_conventional("score", others))
    )
    return complete, is_settled and not (is_printed or is_a_grade)


def _with_usual_scores(named: Named, schema: pl.Schema, scalars: list[str]) -> Named | None:
    if names.filter_conventional("score", scalars) and not CLASS_OPTIONS & set(named):
        return {**named, "score": [score]} if (score := pick_conventional("score", scalars)) else None
    vectors = [name for name, dtype in schema.items() if is_vector(dtype)]
    found = {job: [name] for job in ("probs", "logits") if (name := pick_conventional(job, vectors))}
    return {**named, **found} if len(found) == 1 else None


def _complete_for_vectors(named: Named, schema: pl.Schema, others: list[str]) -> tuple[Named | None, bool]:
    if {"correct", "target", "predicted", "positive"} & set(named):
        return named, True
    labels = [name for own in propose("label", others).values() for name in own]
    if "label" in named:
        return named, _labels_fit_vectors(named, schema)
    if label := pick_conventional("label", others):
        found = {**named, "label": [label]}
        return found, len(labels) == 1 and _labels_fit_vectors(found, schema)
    if "multilabel" not in named and (correct := pick_conventional("correct", others)):
        return {**named, "correct": correct}, not labels and not is_text(schema[correct])
    return None, False


def _labels_fit_vectors(named: Named, schema: pl.Schema) -> bool:
    """Whether each label is surely a position, or a class that the user listed.

    Other labels must be looked for in the sample.
    """
    if {"classes", "multilabel"} & set(named):
        return True
    vectors = Vectors.of(named, schema, stacked=True)
    label_type = schema[vectors.labels[0]]
    if len(vectors.labels) > 1 or (
        label_type == pl.Enum and (vectors.positional or vectors.goes_by_position(label_type))
    ):
        return True
    return not (vectors.has_named_classes or is_text(label_type))


def _complete_for_single_scores(named: Named, schema: pl.Schema, others: list[str]) -> tuple[Named | None, bool]:
    if {"correct", "target"} & set(named):
        return named, True
    scores = [as_role(each).name for each in named.get("score", ())]
    are_chances = all(map(names.is_a_chance, scores))
    label = named["label"][0] if "label" in named else pick_conventional("label", others)
    predicted = pick_conventional("predicted", [name for name in others if name != label])
    if not {"label", "predicted", "positive"} & set(named) and (correct := pick_conventional("correct", others)):
        if correct.lower() != "correct" and label and predicted:
            return None, False
        return {**named, "correct": correct}, _is_surely_a_confidence(correct, scores, schema, others)
    if label is None:
        return None, False
    found = {"label": [label], **named}
    is_truth = "label" in named or not names.may_be_the_prediction(label)
    if any(schema.get(name, pl.Null()).is_nested() for name in (*scores, label)):
        # Vectors do not go with a single score, and the layout will say so.
        return found, True
    if {"predicted", "positive"} & set(named):
        return found, is_truth or len(propose("label", others)) == 1
    if predicted and scores:
        return {**found, "predicted": predicted}, False
    if not are_chances or not all(name in names.filter_conventional("score", scores) for name in scores):
        return None, False
    is_alone = not scores or not propose("predicted", others)
    return found, is_truth and is_alone and not is_text(schema.get(label, pl.Null()))


def _is_surely_a_confidence(correct: str, scores: list[str], schema: pl.Schema, others: list[str]) -> bool:
    """Whether the names leave no doubt that the scores predict `correct`. They could also be one class's chance."""
    others = [name for name in others if name != correct and not names.is_bookkeeping(name)]
    if any(names.shares_own_words(name, score) for name in others for score in scores):
        return False
    if correct.lower().removeprefix("is").strip("_") != "correct" and names.filter_conventional("label", others):
        return False
    if all(names.has_word(name, names.CONFIDENCE | names.HIGHEST) for name in scores):
        return True
    if all(map(names.is_a_chance, scores)):
        return all(schema[name].is_float() for name in others)
    # `top_label` writes score, correct and predicted.
    return not propose("predicted", (name for name in others if name != "predicted" and not schema[name].is_float()))

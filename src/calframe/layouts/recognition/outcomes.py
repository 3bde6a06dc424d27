"""The readings that one choice of scores allows: which column is the truth, and which a prediction."""

from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.columns import Column, as_role
from calframe.errors import quote
from calframe.layouts.layout import Named
from calframe.layouts.recognition import names
from calframe.layouts.recognition.flags import flags_for, score_against_flag, vectors_against_flag
from calframe.layouts.recognition.predictions import Answers, named_predictions, unnamed_predictions
from calframe.layouts.recognition.reading import Association, Reading, together
from calframe.layouts.recognition.sample import Sample
from calframe.layouts.recognition.scores import Scores, chances, class_vectors
from calframe.layouts.recognition.single import Score
from calframe.layouts.recognition.truths import Truths
from calframe.layouts.recognition.vectors import ClassScores


def readings_of(scores: Scores, named: Named, sample: Sample) -> list[Reading]:
    if scores.are_vectors:
        return _of_vectors(scores, named, sample)
    each_model = [own for column in scores.columns if (own := _of_one_column(scores, column, named, sample))]
    if len(scores.columns) == 1:
        return [reading for own in each_model for reading in own]
    # Columns are models of one thing only if they can all be read against the same outcome.
    shared = []
    for first in each_model[0] if each_model else ():
        alike = [reading for own in each_model for reading in own if reading.outcome == first.outcome]
        if len(alike) == len(each_model):
            shared.append(together(alike, scores.options))
    return shared or [reading.unsure() for own in each_model for reading in own]


def _of_vectors(scores: Scores, named: Named, sample: Sample) -> list[Reading]:
    vectors = ClassScores(scores, named, sample)
    if given := _given_outcome(named, sample):
        return [vectors.against_verdicts(*given)]
    truths = Truths(scores, named, sample, vectors.against)
    if "label" not in named and (found := vectors.against_one_hot()):
        return found
    if (by_name := truths.by_name()) is not None:
        return by_name
    return [vectors_against_flag(vectors, flag) for flag in flags_for("", sample)] or truths.by_values()


def _of_one_column(scores: Scores, column: Column, named: Named, sample: Sample) -> list[Reading]:
    options = scores.options if len(scores.columns) == 1 else {scores.option: [column]}
    score = Score(as_role(column).name, chances(scores, column, sample), options, named, sample)
    if given := _given_outcome(named, sample):
        return [score.against(*given)]
    truths = Truths(replace(scores, columns=[column]), named, sample, partial(_against_truth, score))
    if not {"label", "predicted", "positive"} & set(named) and (flags := flags_for(score.name, sample)):
        return [reading for flag in flags for reading in score_against_flag(score, flag, truths)]
    if (found := truths.by_name()) is not None:
        return found
    soft = [name for name in names.conventional("label", sample.measures) if sample.holds_chances(name)]
    return [score.against("target", name, sample.numbers(name)).unsure() for name in soft] or truths.by_values()


def _given_outcome(named: Named, sample: Sample) -> tuple[str, str, pl.Series] | None:
    for option in {"correct", "target"} & set(named):
        return option, named[option], sample.outcomes(named[option])
    return None


def _against_truth(score: Score, truth: str) -> list[Reading]:
    sample, named = score.sample, score.given
    if "positive" in named:
        return [score.as_risk(truth, named["positive"])]
    if "predicted" in named:
        return [score.as_confidence(truth, Answers.in_column(named["predicted"], truth, sample))]
    if "score" not in score.options:
        return score.alone(truth)
    if predictions := named_predictions(score.name, truth, sample):
        found = (each for answers in predictions for each in score.beside_answers(truth, answers))
        # Every threshold of a risk shows the same thing.
        return list({str(reading.outcome): reading for reading in found}.values())
    if "score" in named and (answers := _top_classes(score, truth, named)):
        return score.beside_answers(truth, answers)
    if alone := score.alone(truth):
        return alone
    labels = sample.labels(truth)
    return [
        score.as_confidence(truth, answers).unsure()
        for answers in unnamed_predictions(truth, sample)
        if Association.of(score.chances, answers.classes == labels).is_clear
    ]


def _top_classes(score: Score, truth: str, named: Named) -> Answers | None:
    """A score of the user's own, such as a recalibrated one, may stand beside the vectors that it is about."""
    for scores in class_vectors(named, score.sample):
        vectors = ClassScores(scores, named, score.sample)
        is_apart = scores.plainness is not None and score.name not in scores.columns
        if is_apart and (positions := vectors.positions(truth)) is not None:
            options, meaning = {**scores.options, "label": [truth]}, f"the top class is {quote(truth)}"
            return Answers.from_verdicts(vectors.chosen == positions, score.sample.labels(truth), options, meaning)
    return None

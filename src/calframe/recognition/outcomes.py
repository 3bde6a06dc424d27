"""The readings that one choice of scores allows: which column is the truth, and which a prediction."""

from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.columns import Column, as_role, sql_name
from calframe.layouts.layout import Named
from calframe.messages.errors import quote
from calframe.recognition import names
from calframe.recognition.flags import find_flags, read_score_against_flag, read_vectors_against_flag
from calframe.recognition.predictions import PredictedClasses, find_named_predictions, find_unnamed_predictions
from calframe.recognition.reading import Association, Reading, combine_models
from calframe.recognition.sample import Sample
from calframe.recognition.scores import Candidate, as_chances, find_class_vectors
from calframe.recognition.single import SingleScore
from calframe.recognition.truths import TruthFinder
from calframe.recognition.vectors import ClassScores


def find_readings(scores: Candidate, named: Named, sample: Sample) -> list[Reading]:
    """Every reading that takes these columns as the scores."""
    if scores.are_vectors:
        return _read_vectors(scores, named, sample)
    each_model = [own for column in scores.columns if (own := _read_one_column(scores, column, named, sample))]
    if len(scores.columns) == 1:
        return [reading for own in each_model for reading in own]
    # Columns are models of one thing only if they can all be read against the same outcome.
    shared = []
    for first in each_model[0] if each_model else ():
        alike = [reading for own in each_model for reading in own if reading.outcome == first.outcome]
        if len(alike) == len(each_model):
            shared.append(combine_models(alike, scores.options))
    return shared or [reading.as_unsure() for own in each_model for reading in own]


def _read_vectors(scores: Candidate, named: Named, sample: Sample) -> list[Reading]:
    vectors = ClassScores(scores, named, sample)
    if given := _given_outcome(named, sample):
        return [vectors.against_correctness(*given)]
    truths = TruthFinder(scores, named, sample, vectors.against_labels)
    if "label" not in named and (found := vectors.against_one_hot()):
        return found
    if (by_name := truths.find_by_name()) is not None:
        return by_name
    return [read_vectors_against_flag(vectors, flag) for flag in find_flags("", sample)] or truths.find_by_values()


def _read_one_column(scores: Candidate, column: Column, named: Named, sample: Sample) -> list[Reading]:
    options = scores.options if len(scores.columns) == 1 else {scores.option: [column]}
    score = SingleScore(as_role(column).name, as_chances(scores, column, sample), options, named, sample)
    if given := _given_outcome(named, sample):
        return [score.against(*given)]
    truths = TruthFinder(replace(scores, columns=[column]), named, sample, partial(_read_against_truth, score))
    if not {"label", "predicted", "positive"} & set(named) and (flags := find_flags(score.name, sample)):
        return [reading for flag in flags for reading in read_score_against_flag(score, flag, truths)]
    if (found := truths.find_by_name()) is not None:
        return found
    soft = [name for name in sample.fractional_columns if name != score.name and sample.holds_chances(name)]
    if named_soft := names.filter_conventional("label", soft):
        return [each for name in named_soft for each in _read_against_soft_outcome(score, name)]
    with_ties = (each for name in soft if _has_ties(name, sample) for each in _read_against_soft_outcome(score, name))
    if not (tied := [each for each in with_ties if each.association.has_skill]):
        return truths.find_by_values()
    return [
        *tied,
        *(each.as_unsure() for each in truths.find_by_values() if each.association.brier < tied[0].association.brier),
    ]


def _has_ties(name: str, sample: Sample) -> bool:
    """Whether a column holds wins and losses as 1 and 0, and ties as a half."""
    return set(sample.numbers(name).drop_nulls().unique()) == {0, 0.5, 1}


def _read_against_soft_outcome(score: SingleScore, name: str) -> list[Reading]:
    as_target = score.against("target", name, score.sample.numbers(name)).as_unsure()
    if not _has_ties(name, score.sample):
        return [as_target]
    without_ties = replace(
        as_target,
        outcome={"label": [name], "positive": "1"},
        meaning="The same, without the ties",
        condition=f"{sql_name(name)} <> 0.5",
    )
    return [replace(as_target, meaning=f"{as_target.meaning}, and a tie counts half"), without_ties]


def _given_outcome(named: Named, sample: Sample) -> tuple[str, str, pl.Series] | None:
    """If the user named `correct` or `target`: that option, its column, and its values."""
    option = next((each for each in ("correct", "target") if each in named), None)
    return None if option is None else (option, named[option], sample.outcomes(named[option]))


def _read_against_truth(score: SingleScore, truth: str) -> list[Reading]:
    """The readings of one score beside this column of true classes, with or without a column of predictions."""
    sample, named = score.sample, score.given
    if "positive" in named:
        return [score.as_risk(truth, named["positive"])]
    if "predicted" in named:
        return [score.as_confidence(truth, PredictedClasses.in_column(named["predicted"], truth, sample))]
    if "score" not in score.options:
        return score.without_answers(truth)
    if predictions := find_named_predictions(score.name, truth, sample):
        found = (each for answers in predictions for each in score.with_answers(truth, answers))
        # Several prediction columns may be thresholds of one risk, and give the same reading. Keep one of each.
        return list({str(reading.outcome): reading for reading in found}.values())
    if "score" in named and (answers := _answers_from_vectors(score, truth, named)):
        return score.with_answers(truth, answers)
    if alone := score.without_answers(truth):
        return alone
    labels = sample.labels(truth)
    return [
        score.as_confidence(truth, answers).as_unsure()
        for answers in find_unnamed_predictions(truth, sample)
        if Association.of(score.chances, answers.classes == labels).is_clear
    ]


def _answers_from_vectors(score: SingleScore, truth: str, named: Named) -> PredictedClasses | None:
    """The top classes of any vectors in the table.

    A score of the user's own, such as a recalibrated one, may be about those.
    """
    for scores in find_class_vectors(named, score.sample):
        vectors = ClassScores(scores, named, score.sample)
        is_apart = scores.name_match is not None and score.name not in scores.columns
        if is_apart and (positions := vectors.positions(truth)) is not None:
            options, meaning = {**scores.options, "label": [truth]}, f"the top class is {quote(truth)}"
            return PredictedClasses.from_correctness(
                vectors.top_position == positions, score.sample.labels(truth), options, meaning
            )
    return None

"""Flags: columns that say whether each prediction was right."""

from dataclasses import replace

from calframe.core.columns import sql_name
from calframe.messages.errors import quote
from calframe.recognition import names
from calframe.recognition.names import NameMatch, propose
from calframe.recognition.predictions import PredictedClasses
from calframe.recognition.reading import Association, Reading
from calframe.recognition.sample import Sample
from calframe.recognition.single import SingleScore
from calframe.recognition.truths import TruthFinder
from calframe.recognition.vectors import ClassScores


def find_flags(score: str, sample: Sample) -> list[str]:
    """The flags that go with this score by their names, as gpt_correct does with gpt_conf.

    Failing that, the best named.
    """
    named = (name for name in sample.categorical_columns if names.has_word(name, names.CORRECT))
    tiers = propose("correct", (name for name in named if set(sample.classes(name)) <= {"0", "1"}))
    own = [
        name
        for tier in tiers.values()
        for name in tier
        if names.shares_own_words(name, score) and names.has_word(name, {"correct"})
    ]
    return own or next((tier for level, tier in tiers.items() if level < NameMatch.OTHER_WORDS), [])


def read_vectors_against_flag(vectors: ClassScores, flag: str) -> Reading:
    """Read a flag as an outcome or as the true class, whichever the scores fit better.

    OpenML calls the true class `correct`.
    """
    reading = vectors.against_correctness("correct", flag, vectors.sample.outcomes(flag))
    for as_label in vectors.against_labels(flag):
        right = vectors.top_position == vectors.positions(flag)
        if vectors.against_correctness("correct", flag, right).association.brier < reading.association.brier:
            return as_label
    return reading


def read_score_against_flag(score: SingleScore, flag: str, truths: TruthFinder) -> list[Reading]:
    """The readings of a score beside a flag.

    The score may be one class's risk even though the table says who was right. And a name such as `hit` may mean
    something else.
    """
    sample, right = score.sample, score.sample.outcomes(flag)
    reading = score.against("correct", flag, right)
    for other in (each for each in truths.find_by_name() or () if each.is_sure):
        if "predicted" in other.outcome:
            differs = (
                (sample.labels(other.truth) == sample.labels_beside(other.outcome["predicted"], other.truth))
                != (right == 1)
            ).any()
            return [reading, other] if differs and flag.lower() != "correct" else [reading]
        if other.association.brier < reading.association.brier and not other.association.is_derived_from_score:
            return [other]
    better = (each for each in _read_as_risk(score, flag) if each.association.brier < reading.association.brier)
    return [next(better, reading)]


def _read_as_risk(score: SingleScore, flag: str) -> list[Reading]:
    """The readings in which the score is a risk, and the flag says whether a threshold of it was right."""
    sample, right = score.sample, score.sample.outcomes(flag) == 1
    found: list[Reading] = []
    for name in (name for name in sample.categorical_columns if name != flag and len(sample.classes(name)) == 2):
        labels = sample.labels(name)
        chosen = PredictedClasses.from_correctness(right, labels, {}, "").classes
        for positive in sample.classes(name):
            if Association.of(score.chances, chosen == positive).is_a_threshold:
                found.insert(0, replace(score.as_risk(name, positive), needs_full_sample=True))
            elif Association.of(score.chances, labels == positive).is_a_threshold:
                found.append(_derive_confidence(score, flag, name, positive))
    return found


def _derive_confidence(score: SingleScore, flag: str, prediction: str, positive: str) -> Reading:
    """With no truth in the table, turn a risk into the confidence in its own prediction."""
    sample, own = score.sample, sql_name(score.name)
    confidence = score.chances.zip_with(sample.labels(prediction) == positive, 1 - score.chances)
    is_positive = f"{sql_name(prediction)} = {sample.as_sql(prediction, positive)}"
    return replace(
        replace(score, chances=confidence).against("correct", flag, sample.outcomes(flag)),
        meaning=f"{quote(prediction)} is a threshold of {quote(score.name)}. For the confidence in that prediction",
        formulas={score.name: f"CASE WHEN {is_positive} THEN {own} ELSE 1 - {own} END"},
        is_sure=False,
    )

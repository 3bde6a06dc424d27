"""Columns that say whether each prediction was right."""

from dataclasses import replace

from calframe.core.columns import sql_name
from calframe.errors import quote
from calframe.layouts.recognition import names
from calframe.layouts.recognition.names import Plainness, proposed
from calframe.layouts.recognition.predictions import Answers
from calframe.layouts.recognition.reading import Association, Reading
from calframe.layouts.recognition.sample import Sample
from calframe.layouts.recognition.single import Score
from calframe.layouts.recognition.truths import Truths
from calframe.layouts.recognition.vectors import ClassScores


def flags_for(score: str, sample: Sample) -> list[str]:
    """Those that go with this score by their names, as gpt_correct with gpt_conf; or else the plainest."""
    named = (name for name in sample.categories if names.says(name, names.CORRECT))
    tiers = proposed("correct", (name for name in named if set(sample.classes(name)) <= {"0", "1"}))
    own = [
        name
        for tier in tiers.values()
        for name in tier
        if names.goes_with(name, score) and names.says(name, {"correct"})
    ]
    return own or next((tier for level, tier in tiers.items() if level < Plainness.OTHER_WORDS), [])


def vectors_against_flag(vectors: ClassScores, flag: str) -> Reading:
    """OpenML calls the true class `correct`, so it is whichever of the two the scores fit better."""
    reading = vectors.against_verdicts("correct", flag, vectors.sample.outcomes(flag))
    for as_label in vectors.against(flag):
        right = vectors.chosen == vectors.positions(flag)
        if vectors.against_verdicts("correct", flag, right).association.brier < reading.association.brier:
            return as_label
    return reading


def score_against_flag(score: Score, flag: str, truths: Truths) -> list[Reading]:
    """A table may say who was right, and yet score one class. And a name such as `hit` may mean something else."""
    sample, right = score.sample, score.sample.outcomes(flag)
    reading = score.against("correct", flag, right)
    for other in (each for each in truths.by_name() or () if each.is_sure):
        if "predicted" in other.outcome:
            differs = ((sample.labels(other.truth) == sample.labels(other.outcome["predicted"])) != (right == 1)).any()
            return [reading, other] if differs and flag.lower() != "correct" else [reading]
        if other.association.brier < reading.association.brier and not other.association.is_too_good:
            return [other]
    better = (each for each in _as_a_risk(score, flag) if each.association.brier < reading.association.brier)
    return [next(better, reading)]


def _as_a_risk(score: Score, flag: str) -> list[Reading]:
    """If the flag says whether a threshold of the score was right: against the truth, or a prediction's own class."""
    sample, right = score.sample, score.sample.outcomes(flag) == 1
    found: list[Reading] = []
    for name in (name for name in sample.categories if name != flag and len(sample.classes(name)) == 2):
        labels = sample.labels(name)
        chosen = Answers.from_verdicts(right, labels, {}, "").classes
        for positive in sample.classes(name):
            if Association.of(score.chances, chosen == positive).is_a_cut:
                found.insert(0, replace(score.as_risk(name, positive), rests_on_rows=True))
            elif Association.of(score.chances, labels == positive).is_a_cut:
                found.append(_as_a_confidence(score, flag, name, positive))
    return found


def _as_a_confidence(score: Score, flag: str, prediction: str, positive: str) -> Reading:
    """With no truth in the table, a risk can still be turned into the confidence in its prediction."""
    sample, own = score.sample, sql_name(score.name)
    confidence = score.chances.zip_with(sample.labels(prediction) == positive, 1 - score.chances)
    is_positive = f"{sql_name(prediction)} = {sample.as_sql(prediction, positive)}"
    return replace(
        replace(score, chances=confidence).against("correct", flag, sample.outcomes(flag)),
        meaning=f"{quote(prediction)} is a threshold of {quote(score.name)}. For the confidence in that prediction",
        formulas={score.name: f"CASE WHEN {is_positive} THEN {own} ELSE 1 - {own} END"},
        is_sure=False,
    )

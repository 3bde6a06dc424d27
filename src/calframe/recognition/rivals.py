"""Whether to believe a reading, where other columns could be the score or the truth."""

from collections.abc import Iterable

import polars as pl

from calframe.layouts.layout import Named
from calframe.recognition import names
from calframe.recognition.convention import SCORE_OPTIONS
from calframe.recognition.names import NameMatch
from calframe.recognition.outcomes import find_readings
from calframe.recognition.reading import Reading, combine_models
from calframe.recognition.sample import Sample
from calframe.recognition.scores import Candidate


def find_believable_readings(scores: Candidate, named: Named, sample: Sample) -> list[Reading]:
    """The readings of these scores that the values bear out. The less the names say, the more evidence that takes."""
    found = find_readings(scores, named, sample)
    if scores.are_vectors:
        is_marked = scores.name_match is not None or len(scores.columns) == 1
        return [each for each in found if is_marked or _is_named_for_its_classes(scores, each, sample)]
    if scores.name_match is None:
        # With a predicted-class column, any score looks predictive. Skip those readings.
        risks = (each for each in found if "predicted" not in each.outcome and not each.association.is_separated)
        return [each.as_unsure() for each in risks if each.association.has_skill]
    is_surely_meant = any(names.has_word(str(name), names.PROBABILITY | names.CONFIDENCE) for name in scores.columns)
    if scores.name_match == NameMatch.OTHER_WORDS and not is_surely_meant:
        return [each for each in found if each.association.could_be_real]
    return found


def has_named_rivals(usual: Named, given: Named, schema: pl.Schema) -> bool:
    """Whether a score or a truth that was taken for its usual name has a column beside it that is named like one."""
    taken = {"calibrated_score", *(str(name) for option in ("score", "label") for name in usual.get(option, ()))}
    others = [name for name, dtype in schema.items() if name not in taken and not dtype.is_nested()]
    scores = [name for name in others if schema[name].is_float() and names.match_name("score", name) is not None]
    rivals = {"score": scores, "label": _list_named_truths(others)}
    return any(rivals[option] for option in rivals if option in usual and option not in given)


def weigh_against_rivals(reading: Reading, scores: Candidate, given: Named, sample: Sample) -> list[Reading]:
    """The reading alone; or if another column may be the score or the truth, all the readings, as unsure."""
    rivals = [] if SCORE_OPTIONS & set(given) else _find_rival_scores(reading, sample)
    if "label" not in given and len(reading.outcome.get("label", ())) == 1:
        rivals += _find_rival_truths(reading, scores, given, sample)
    is_derived = "label" not in given and "label" in reading.outcome and reading.association.is_derived_from_score
    own = [] if rivals and (reading.association.is_reversed or not reading.association.brier) else [reading]
    return [each.as_unsure() for each in (*rivals, *own)] if rivals or is_derived else [reading]


def _list_named_truths(columns: Iterable[str]) -> list[str]:
    tiers = names.propose("label", columns).items()
    return [name for level, tier in tiers if level <= NameMatch.KNOWN_WORDS for name in tier]


def _find_rival_truths(reading: Reading, scores: Candidate, given: Named, sample: Sample) -> list[Reading]:
    """The other columns that are named like the truth, if the scores predict them far better, or predict this one
    perfectly.

    Spark's indexer leaves the classes twice, under different numbers. And some tools call their prediction `target`.
    """
    own, taken = reading.association, (reading.truth, reading.outcome.get("predicted"))
    others = [
        name for name in sample.categorical_columns if name not in taken and names.match_name("label", name) is not None
    ]
    found = (each for name in others for each in find_readings(scores, {**given, "label": [name]}, sample))

    def is_rival(other: Reading) -> bool:
        if other.association.is_separated:
            return False
        is_plainly_named = bool(_list_named_truths([other.truth])) and not names.may_be_the_prediction(other.truth)
        return other.association.strength > own.strength + max(0.3, own.noise) or (
            own.is_separated and is_plainly_named
        )

    return list(filter(is_rival, found))


def _find_rival_scores(reading: Reading, sample: Sample) -> list[Reading]:
    """A column that predicts the outcome clearly better; or those with a lower Brier score, as further models."""
    own, columns = reading.association, reading.scores.get("score", ())
    others = (name for name in sample.fractional_columns if name not in columns and sample.holds_chances(name))
    rivals = (Candidate("score", [name], names.match_name("score", name)) for name in others)
    found = (
        [each for rival in rivals for each in find_believable_readings(rival, reading.outcome, sample)]
        if columns
        else []
    )
    # What follows from the outcome, such as an IoU or a loss, is not a rival.
    found = [each for each in found if each.association.is_clear and not each.association.is_separated]
    best = max(found, key=lambda each: each.association.strength, default=None)
    if best is None:
        return []
    lead = best.association.strength - own.strength
    if own.brier == 0:
        # A `score` that equals the outcome is a grade.
        return [best]
    if names.filter_conventional("score", columns):
        # A better model beside it, such as a teacher, is no reason to doubt a usual name that predicts the outcome.
        return [] if own.is_clear or lead <= own.noise else [best]
    if lead > own.noise / 2:
        return [best]
    better = [each for each in found if each.association.brier < own.brier]
    every = [*columns, *(each.scores["score"][0] for each in better)]
    return [combine_models([reading, *better], {"score": every})] if better and len(columns) == 1 else better[:1]


def _is_named_for_its_classes(scores: Candidate, reading: Reading, sample: Sample) -> bool:
    """Whether a column's name holds one of the truth's classes. Summing to 1 is not enough, since any shares do."""
    classes = sample.classes(reading.truth) if "label" in reading.outcome else []
    return any(names.find_class_in_name(str(name), classes) for name in scores.columns)

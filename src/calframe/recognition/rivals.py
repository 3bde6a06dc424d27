"""Whether to believe that some columns are the scores. A feature can lie in [0, 1] too, and even be called a score."""

from dataclasses import replace

from calframe.layouts.layout import Named, unwrap_single_items
from calframe.messages.errors import quote_list
from calframe.messages.suggestions import Fix
from calframe.recognition import names
from calframe.recognition.names import NameMatch
from calframe.recognition.outcomes import find_readings
from calframe.recognition.reading import Reading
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


def weigh_against_rivals(reading: Reading, sample: Sample) -> list[Reading]:
    """Check a reading against other columns that could be the score.

    If one predicts the outcome clearly better, both readings are returned as unsure. If it only has a lower Brier
    score, the reading gains a warning.
    """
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
        return [reading]
    lead = best.association.strength - own.strength
    if names.filter_conventional("score", columns):
        # A better model beside it, such as a teacher, is no reason to doubt a usual name that predicts the outcome.
        return [reading] if own.is_clear or lead <= own.noise else [best.as_unsure(), reading.as_unsure()]
    if lead > own.noise / 2:
        return [best.as_unsure(), reading.as_unsure()]
    better = [each.scores["score"][0] for each in found if each.association.brier < own.brier]
    if not better or reading.warning:
        return [reading]
    warning = f"The names point to {quote_list(columns)}, but {quote_list(better)} would have a lower Brier score."
    as_models = Fix(
        "To measure each as a model", unwrap_single_items({**reading.options, "score": [*columns, *better]})
    )
    return [replace(reading, warning=warning, warning_fix=as_models)]


def _is_named_for_its_classes(scores: Candidate, reading: Reading, sample: Sample) -> bool:
    """Whether a column's name holds one of the truth's classes. Summing to 1 is not enough, since any shares do."""
    classes = sample.classes(reading.truth) if "label" in reading.outcome else []
    return any(names.find_class_in_name(str(name), classes) for name in scores.columns)

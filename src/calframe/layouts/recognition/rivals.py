"""Whether to believe that some columns are the scores. A feature can lie in [0, 1] too, and even be called a score."""

from dataclasses import replace

from calframe.errors import quote, quote_list
from calframe.layouts.layout import Named, as_written
from calframe.layouts.recognition import names
from calframe.layouts.recognition.names import Plainness
from calframe.layouts.recognition.outcomes import readings_of
from calframe.layouts.recognition.reading import Reading
from calframe.layouts.recognition.sample import Sample
from calframe.layouts.recognition.scores import Scores
from calframe.suggestions import Fix


def believable(scores: Scores, named: Named, sample: Sample) -> list[Reading]:
    """The readings of these scores that the values bear out. The less their names say, the more that takes."""
    found = readings_of(scores, named, sample)
    if scores.are_vectors:
        is_marked = scores.plainness is not None or len(scores.columns) == 1
        return [each for each in found if is_marked or _is_named_for_its_classes(scores, each, sample)]
    if scores.plainness is None:
        # Beside a prediction, the skill would be the prediction's own.
        risks = (each for each in found if "predicted" not in each.outcome and not each.association.is_separated)
        return [each.unsure() for each in risks if each.association.has_skill]
    is_surely_meant = any(names.says(str(name), names.PROBABILITY | names.CONFIDENCE) for name in scores.columns)
    if scores.plainness == Plainness.OTHER_WORDS and not is_surely_meant:
        return [each for each in found if each.association.could_be_real]
    return found


def beside_rivals(reading: Reading, sample: Sample, is_usual: bool) -> list[Reading]:
    """The reading alone, or unsure and after that of a column which predicts its outcome better.

    A usual reading stands, since programs rely on it. It gains a doubt if its own score predicts nothing.
    Any other gains one if a rival within noise of it has a lower Brier score.
    """
    own, columns = reading.association, reading.scores.get("score", ())
    others = (name for name in sample.measures if name not in columns and sample.holds_chances(name))
    rivals = (Scores("score", [name], names.plainness("score", name)) for name in others)
    found = [each for rival in rivals for each in believable(rival, reading.outcome, sample)] if columns else []
    # What follows from the outcome, such as an IoU or a loss, is no rival.
    found = [each for each in found if each.association.is_clear and not each.association.is_separated]
    best = max(found, key=lambda each: each.association.strength, default=None)
    if best is None:
        return [reading]
    lead = best.association.strength - own.strength
    if is_usual:
        if own.is_clear or lead <= own.noise:
            return [reading]
        other = best.scores["score"][0]
        doubt = f"{quote(columns[0])} is taken for the score, but only {quote(other)} predicts the outcome."
        return [replace(reading, doubt=doubt, instead=Fix("If that is the score", as_written(best.scores)))]
    if lead > own.noise / 2:
        return [best.unsure(), reading.unsure()]
    better = [each.scores["score"][0] for each in found if each.association.brier < own.brier]
    if not better or reading.doubt:
        return [reading]
    doubt = f"The names point to {quote_list(columns)}, but {quote_list(better)} would have a lower Brier score."
    as_models = Fix("To measure each as a model", as_written({**reading.options, "score": [*columns, *better]}))
    return [replace(reading, doubt=doubt, instead=as_models)]


def _is_named_for_its_classes(scores: Scores, reading: Reading, sample: Sample) -> bool:
    """Shares of anything sum to 1."""
    classes = sample.classes(reading.truth) if "label" in reading.outcome else []
    return any(names.class_in(str(name), classes) for name in scores.columns)

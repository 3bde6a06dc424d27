"""What one score means beside one column of true classes: the chance of a class, or the confidence in an answer."""

from dataclasses import dataclass, replace

import polars as pl

from calframe.layouts.layout import Named
from calframe.messages.errors import quote
from calframe.recognition import names
from calframe.recognition.predictions import PredictedClasses
from calframe.recognition.reading import FEW_ROWS, Association, Reading
from calframe.recognition.sample import Sample
from calframe.values.class_names import categories_of, list_positions, name_class
from calframe.values.truth import TRUTH_WORDS, as_truth_numbers

_WITH_CLASS_1 = {"-1", "0", "1"}


@dataclass(frozen=True, eq=False)
class SingleScore:
    """One column of scores in a sample, and the readings that it allows."""

    name: str
    chances: pl.Series
    options: Named
    given: Named
    """The user's own options."""
    sample: Sample

    def as_risk(self, truth: str, positive: object) -> Reading:
        """The reading in which it is the chance that `truth` is `positive`."""
        positive = name_class(positive, self.sample.rows.schema[truth])
        word = str(positive).lower()
        event = self.sample.labels(truth).is_in([str(positive), str(TRUTH_WORDS.get(word, word))])
        meaning = f"If {quote(self.name)} is the chance that {quote(truth)} is {self.sample.as_sql(truth, positive)}"
        outcome = {"label": [truth], "positive": positive}
        return Reading(self.options, outcome, meaning, Association.of(self.chances, event))

    def as_confidence(self, truth: str, answers: PredictedClasses) -> Reading:
        """The reading in which it is the confidence that the answers equal `truth`."""
        association = Association.of_answers(self.chances, answers.classes, self.sample.labels(truth))
        meaning = f"If {quote(self.name)} is the confidence that {answers.meaning}"
        formulas = answers.formulas
        return Reading(self.options, answers.options, meaning, association, is_sure=not formulas, formulas=formulas)

    def against(self, option: str, name: str, outcome: pl.Series) -> Reading:
        """The reading in which the column `name` is itself the outcome."""
        meaning = f"If {quote(name)} is the outcome that {quote(self.name)} predicts"
        return Reading(self.options, {option: name}, meaning, Association.of(self.chances, outcome))

    def with_answers(self, truth: str, answers: PredictedClasses) -> list[Reading]:
        """The reading beside a column of predictions: a risk if the values show that, and otherwise a confidence."""
        classes = {*self.sample.classes(truth), *answers.classes.drop_nulls().unique()}
        named_class = self._class_in_name(truth)
        if named_class is not None and not names.shares_own_words(answers.options.get("predicted", ""), self.name):
            # The confidence in the likeliest of some classes is never less than an even share.
            is_ever_low = self.chances.min() < 1 / len(classes)  # type: ignore[operator]
            if len(self.chances) < FEW_ROWS or (is_ever_low and len(classes) > 2):
                return self.without_answers(truth)
        if len(classes) <= 2 and (positive := self._find_positive_class(truth, answers, classes)) is not None:
            return [self.as_risk(truth, positive)]
        return [self.as_confidence(truth, answers)]

    def without_answers(self, truth: str) -> list[Reading]:
        """The readings with no prediction beside it. It can then only be the chance of one class."""
        classes, named_class = self.sample.classes(truth), self._class_in_name(truth)
        if len(classes) > 2:
            if named_class is None:
                return []
            reading = self.as_risk(truth, named_class)
            is_sure = reading.association.has_skill or "score" in self.given or len(self.chances) < FEW_ROWS
            return [replace(reading, is_sure=is_sure)]
        has_class_1 = set(classes) <= _WITH_CLASS_1
        readings = {each: self.as_risk(truth, each) for each in ({*classes, "1"} if has_class_1 else classes)}
        if named_class is not None:
            readings.setdefault(named_class, self.as_risk(truth, named_class))
        if named_class is not None and not readings[named_class].association.is_reversed:
            return [readings[named_class]]
        # A column that is known to be the truth is read as libraries read it, and a warning says if that is reversed.
        is_known = "label" in self.given or names.match_name("label", truth) is not None
        if has_class_1 and named_class in (None, "1") and (is_known or not readings["1"].association.is_reversed):
            return self._mark_unsure_if_never_below_half([readings["1"]])
        categories = categories_of(self.sample.rows.schema[truth])
        if len(categories) == 2 and named_class is None and not has_class_1:
            # An Enum's second class is its class 1. Scores that run against it are of the first, or are a model's bug.
            first, second = (self.as_risk(truth, name) for name in categories)
            if second.association.is_reversed:
                return [first.as_unsure(), second.as_unsure()]
            return self._mark_unsure_if_never_below_half([second])
        clear = [replace(each, needs_full_sample=True) for each in readings.values() if each.association.is_clear]
        if clear and named_class is None and not has_class_1:
            return self._mark_unsure_if_never_below_half(clear)
        # With nothing to choose by, the last class comes first, as in scikit-learn.
        either = [readings[name] for name in reversed(classes)]
        if len(self.chances) < FEW_ROWS or clear:
            either = [
                each for each in either if each.association.strength >= 0 or each is readings.get(named_class or "")
            ]
        return self._mark_unsure_if_never_below_half([each.as_unsure() for each in either])

    def _mark_unsure_if_never_below_half(self, readings: list[Reading]) -> list[Reading]:
        """Weaken these readings if the score is never under a half.

        It is then usually the confidence in a missing prediction.
        """
        # Logits that all lie in [0, 1] have a doubt of their own, which the checks of the rows raise.
        if (self.chances < 0.5).any() or ("logits" in self.options and self.sample.holds_chances(self.name)):
            return readings
        is_vouched_for = "score" in self.given or (
            names.is_a_chance(self.name) and names.filter_conventional("score", [self.name])
        )
        cannot_tell = len(self.chances) < FEW_ROWS or self.chances.n_unique() == 1
        believable = [each for each in readings if each.association.has_skill or cannot_tell]
        if not is_vouched_for:
            return [each.as_unsure() for each in believable]
        return believable or [each.as_unsure() for each in readings]

    def _find_positive_class(self, truth: str, answers: PredictedClasses, classes: set[str]) -> str | None:
        """Of two classes, the one whose chance this is. None if it is the confidence in whichever was chosen."""
        chosen = pl.DataFrame({"class": answers.classes, "chance": self.chances}).drop_nulls()
        if chosen.is_empty():
            return None
        lower, mean = chosen.group_by("class").mean().sort("chance", "class").row(0)
        if len(classes) < 2 and not classes <= {"0", "1"}:
            return None
        positive = next(iter(classes - {lower}), "1" if lower == "0" else "0")
        cut = Association.of(self.chances, answers.classes == positive)
        if mean < 0.5 and (cut.is_separated or chosen["class"].n_unique() == 1):
            return positive
        if not (self.chances < 0.5).any():
            is_cut = cut.is_a_threshold and not names.has_word(self.name, names.CONFIDENCE)
            return positive if is_cut else None
        if cut.is_a_threshold:
            return positive
        # Thresholds can differ between rows, a prediction can be another model's, and a confidence can be under a half.
        as_confidence = Association.of(self.chances, answers.classes == self.sample.labels(truth))
        briers = {each: self.as_risk(truth, each).association.brier for each in (positive, lower)}
        best = min(briers, key=briers.__getitem__)
        return best if briers[best] < as_confidence.brier else None

    def _class_in_name(self, truth: str) -> str | None:
        """The class that the score's name mentions, if any. The 1 of top1_prob is not a class."""
        if names.has_word(self.name, names.HIGHEST | {"conf"}):
            return None
        classes, dtype = self.sample.classes(truth), self.sample.rows.schema[truth]
        if not (categories := categories_of(dtype)) or as_truth_numbers(categories):
            return names.find_class_in_name(self.name, classes)
        # In `p_2`, 2 is a name, unless a sibling such as `p_0` shows that the endings are positions.
        stem, positions = self.name.rstrip("0123456789"), list_positions(categories)
        endings = {name.removeprefix(stem) for name in self.sample.fractional_columns if name.startswith(stem)}
        if (ending := self.name.removeprefix(stem)) in positions and (endings & set(positions)) - set(categories):
            return categories[int(ending)]
        return names.find_class_in_name(self.name, categories)

"""Which column holds the true classes: the one that is named so, or else the one that the scores predict."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from calframe.core.columns import as_role
from calframe.layouts.layout import Named
from calframe.recognition import names
from calframe.recognition.names import NameMatch, propose
from calframe.recognition.reading import FEW_ROWS, Reading, sort_strongest_first
from calframe.recognition.sample import Sample
from calframe.recognition.scores import Candidate


@dataclass(frozen=True, eq=False)
class TruthFinder:
    """Looks for the truth that goes with one candidate for the scores."""

    scores: Candidate
    named: Named
    sample: Sample
    read: Callable[[str], list[Reading]]
    """Gives the readings of the scores against one column."""

    def find_by_name(self) -> list[Reading] | None:
        """The readings against the column that is named as the truth. None if no name settles which that is."""
        if "label" in self.named:
            (name, *others), usable = self.named["label"], (*self.sample.categorical_columns, *self.sample.vectors)
            return self.read(name) if name in usable and not others else []
        tiers = propose("label", self._free_columns)
        # A label that shares the score's own words comes first, as aux_label does for aux_prob.
        own = [name for name in tiers.get(NameMatch.OTHER_WORDS, ()) if self._is_mentioned(name)]
        plain = [tier for level, tier in tiers.items() if level < NameMatch.OTHER_WORDS]
        if found := self._supported_readings(own):
            return found
        for position, tier in enumerate(plain):
            truths = [name for name in tier if not self._is_the_prediction(name, has_rival=bool(plain[position + 1 :]))]
            found = [each for name in truths for each in self.read(name)]
            if any(each.is_sure for each in found) or not all(map(names.may_be_the_prediction, tier)):
                return found
        return self._supported_readings(filter(self._is_mentioned, self._free_columns)) or None

    def _supported_readings(self, columns: Iterable[str]) -> list[Reading]:
        """The readings against these columns that the values support.

        A score's name can mention features and predictions too.
        """
        found = (each for name in columns for each in self.read(name) if not self._is_a_threshold(each))
        return [each for each in found if each.association.could_be_real]

    def find_by_values(self) -> list[Reading]:
        """The readings against every column that the scores predict, best predicted first."""
        filled = (name for name in self._free_columns if self.sample.column(name).count())
        found = [each for name in filled for each in self.read(name) if not self._is_a_threshold(each)]
        found = [each for each in found if self._has_named_classes(each.truth)] or found
        # One truth may be there twice, as words and as numbers.
        is_alone = len(found) == 1 or (len(self.sample.rows) >= FEW_ROWS and _are_alike(found))
        found = self._keep_likely_truths(found, is_alone)
        if not found:
            return []
        best, *others = sort_strongest_first(found)
        best = replace(self._decide_if_sure(best, is_alone, others), needs_full_sample=True)
        return [best] if is_alone else [best, *(each.as_unsure() for each in others)]

    def _keep_likely_truths(self, found: list[Reading], is_alone: bool) -> list[Reading]:
        """Leave out the columns that the scores plainly do not fit, and those that they do not predict.

        If they predict none, the model may have no skill. A column is then kept if the scores claim little, and
        it is the only one, or the model's own classes are there.
        """
        is_named = {
            each: names.match_name("label", each.truth) is not None or self._has_named_classes(each.truth)
            for each in found
        }
        fitting = [each for each in found if is_named[each] or each.association.fits]
        likely = [
            each
            for each in fitting
            if each.association.could_be_real or names.filter_conventional("label", [each.truth])
        ]
        if likely or (is_alone and self.scores.are_vectors):
            return likely or fitting
        has_classes = self.scores.are_vectors or bool(self._predictions) or len(self._free_columns) == 1
        return [each for each in fitting if has_classes and each.association.excess < 0.05]

    def _decide_if_sure(self, best: Reading, is_alone: bool, others: list[Reading]) -> Reading:
        """Whether to take a column that nothing names.

        That needs evidence, since the truth may be missing from the table.
        """
        truth, association = best.truth, best.association
        is_hinted = names.match_name("label", truth) is not None and (
            is_alone or not names.may_be_the_prediction(truth)
        )
        lead = association.strength - (others[0].association.strength if others else 0)
        if is_hinted and lead > association.noise and association.has_skill:
            return best
        has_named_classes = self._has_named_classes(truth)
        fits_the_classes = has_named_classes or "predicted" in best.outcome or self.scores.are_vectors
        if association.rows < FEW_ROWS:
            is_borne_out = fits_the_classes or self._has_usual_vectors
        else:
            is_borne_out = association.has_skill or has_named_classes or self._has_usual_vectors
        if not (is_alone and is_borne_out):
            return best.as_unsure()
        rest = (
            name
            for name in (*self._free_columns, *self.sample.fractional_columns)
            if name not in (truth, *self._score_columns)
        )
        # Beside other features, it may be one more, and the truth be missing.
        return best if has_named_classes or all(map(_is_an_output, rest)) else best.as_unsure()

    @property
    def _score_columns(self) -> list[str]:
        return [as_role(each).name for each in self.scores.columns]

    @property
    def _has_usual_vectors(self) -> bool:
        is_usual = (
            len(self._score_columns) == 1
            or self.scores.name_match == NameMatch.EXACT
            or all(names.has_word(name, names.CHANCE | {"logit", "logits"}) for name in self._score_columns)
        )
        return self.scores.are_vectors and is_usual

    @property
    def _free_columns(self) -> list[str]:
        """The columns that could be the truth. One that is named like a prediction never is."""
        one_hot = names.filter_conventional("label", self.sample.vectors) if self.scores.are_vectors else []
        taken = (*self._score_columns, self.named.get("predicted"), *self._predictions)
        every = (*self.sample.categorical_columns, *one_hot)
        return [name for name in every if name not in taken and not names.is_bookkeeping(name)]

    @property
    def _predictions(self) -> list[str]:
        return [name for own in propose("predicted", self.sample.categorical_columns).values() for name in own]

    def _is_mentioned(self, name: str) -> bool:
        """Whether a score's or a prediction's name points to this one, as churn_prob does to churn, is_churn
        and churn_true.
        """
        stem = names.own_words(name)
        is_plain = names.match_name("label", name) is not None or set(names.split_words(name)) - {"is"} == stem
        return (
            is_plain
            and bool(stem)
            and any(stem <= names.own_words(each) for each in (*self._score_columns, *self._predictions))
        )

    def _is_the_prediction(self, name: str, has_rival: bool) -> bool:
        """Whether a column that is called just `label` follows from the scores."""
        if not names.may_be_the_prediction(name) or self._predictions:
            return False
        associations = [each.association for each in self.read(name)]
        return any(each.is_derived_from_score or (each.is_separated and has_rival) for each in associations)

    def _is_a_threshold(self, reading: Reading) -> bool:
        """Whether the column is only a threshold of the scores.

        Some models do separate the true classes. But then the truth is the only column that they separate.
        """
        association = reading.association
        has_rival = association.rows >= FEW_ROWS and len(self._free_columns) > 1
        return association.is_derived_from_score or (association.is_separated and has_rival and not self._predictions)

    def _has_named_classes(self, truth: str) -> bool:
        """Whether its classes are words that a prediction or a score's name also has. Any column can hold 0 and 1."""
        if truth in self.sample.vectors:
            return False
        classes = {each for each in self.sample.classes(truth) if not each.lstrip("-").isdigit()}
        outputs = (name for name in self.sample.categorical_columns if name != truth and _is_an_output(name))
        is_predicted = any(classes & set(self.sample.classes(name)) for name in outputs)
        return is_predicted or any(names.find_class_in_name(name, classes) for name in self._score_columns)


def _is_an_output(name: str) -> bool:
    """Whether it is named like something that the model wrote."""
    jobs: tuple[names.Job, ...] = ("score", "logits", "predicted")
    return names.may_be_the_prediction(name) or any(names.match_name(job, name) is not None for job in jobs)


def _are_alike(readings: list[Reading]) -> bool:
    return len({round(each.association.strength, 12) for each in readings}) == 1

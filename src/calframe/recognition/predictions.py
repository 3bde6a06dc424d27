"""Which column holds the classes that the model chose."""

import re
from dataclasses import dataclass, field

import polars as pl

from calframe.core.columns import sql_name
from calframe.layouts.layout import Named
from calframe.messages.errors import quote
from calframe.recognition import names
from calframe.recognition.reading import FEW_ROWS
from calframe.recognition.sample import Sample
from calframe.values.class_names import categories_of, has_word_names
from calframe.values.keys import is_text
from calframe.values.order import natural_key

_MOST_RECODED = 12


@dataclass(frozen=True, eq=False)
class PredictedClasses:
    """The class that the model chose in each row, as the truth spells it."""

    classes: pl.Series
    options: Named
    meaning: str
    formulas: dict[str, str] = field(default_factory=dict)
    """What must be derived for the prediction and the truth to be spelled alike."""

    @classmethod
    def in_column(cls, name: str, truth: str, sample: Sample) -> "PredictedClasses":
        options = {"label": [truth], "predicted": name}
        return cls(sample.labels_beside(name, truth), options, f"{quote(name)} equals {quote(truth)}")

    @classmethod
    def with_other_codes(cls, name: str, truth: str, sample: Sample) -> "PredictedClasses":
        """For a column with other codes for the same classes, in the same order: 0 and 1 for -1 and 1."""
        ours, theirs = sample.classes(name), sample.classes(truth)
        if all(re.fullmatch(r"LABEL_\d+", each) for each in ours):
            # Hugging Face's names for positions.
            ours = sorted(ours, key=natural_key)
            if set(categories := categories_of(sample.rows.schema[truth])) == set(theirs):
                theirs = categories
        pairs = [(sample.as_sql(name, a), sample.as_sql(truth, b)) for a, b in zip(ours, theirs, strict=True)]
        cases = " ".join(f"WHEN {sql_name(name)} = {own} THEN {other}" for own, other in pairs)
        meaning = f"{quote(name)} is right, where {', '.join(f'{own} means {other}' for own, other in pairs)}"
        options = {"label": [truth], "predicted": name}
        return cls(sample.labels(name).replace(ours, theirs), options, meaning, {name: f"CASE {cases} END"})

    @classmethod
    def from_correctness(cls, right: pl.Series, labels: pl.Series, options: Named, meaning: str) -> "PredictedClasses":
        """From whether each answer was right. With two classes, a wrong answer is the other class."""
        classes = labels.drop_nulls().unique()
        wrong = labels.replace_strict(classes, classes.reverse()) if len(classes) == 2 else labels + " was missed"
        return cls(pl.select(pl.when(right).then(labels).when(~right).then(wrong)).to_series(), options, meaning)


def find_named_predictions(score: str, truth: str, sample: Sample) -> list[PredictedClasses]:
    """The predictions that go with this score by their names, as gpt_answer does with gpt_conf.

    Failing that, the best named.
    """
    others = [name for name in sample.categorical_columns if name not in (truth, score)]
    tiers = [*names.propose("predicted", others).values(), list(filter(names.may_be_the_prediction, others))]
    # If the truth's own name says nothing, a column that shares the score's words may be the real truth: churn, for
    # churn_prob.
    pool = others if names.filter_conventional("label", [truth]) else [name for tier in tiers for name in tier]
    for tier in ([name for name in pool if names.shares_own_words(name, score)], *tiers):
        if recoded := [name for name in tier if _has_other_codes(name, truth, sample)]:
            return [PredictedClasses.with_other_codes(name, truth, sample) for name in recoded]
        if fitting := [name for name in tier if _shares_classes(name, truth, sample)]:
            return [PredictedClasses.in_column(name, truth, sample) for name in fitting]
    return []


def find_unnamed_predictions(truth: str, sample: Sample) -> list[PredictedClasses]:
    """Any column that has the truth's classes.

    Unless the truth is named, they must be words, since features share numbers.
    """
    if names.match_name("label", truth) is None and not is_text(sample.rows.schema[truth]):
        return []
    others = (name for name in sample.categorical_columns if name != truth)
    return [PredictedClasses.in_column(name, truth, sample) for name in others if _shares_classes(name, truth, sample)]


def _shares_classes(name: str, truth: str, sample: Sample) -> bool:
    """Whether most of one column's values occur in the other. In a few rows, conventional names are enough."""
    ours, theirs = sample.labels_beside(name, truth).drop_nulls(), sample.labels(truth).drop_nulls()
    if (
        len(ours) < FEW_ROWS
        and names.filter_conventional("predicted", [name])
        and names.filter_conventional("label", [truth])
    ):
        return True
    if ours.is_in(theirs.implode()).sum() <= len(ours) / 2:
        return False
    return theirs.is_in(ours.implode()).sum() > len(theirs) / 2 or ours.n_unique() < theirs.n_unique()


def _has_other_codes(name: str, truth: str, sample: Sample) -> bool:
    """Whether both have as many classes, and each often has one that the other never has."""
    ours, theirs = sample.classes(name), sample.classes(truth)
    if ours == theirs or not 1 < len(ours) == len(theirs) <= _MOST_RECODED or len(sample.rows) < FEW_ROWS:
        return False
    if list(map(str.casefold, ours)) == list(map(str.casefold, theirs)):
        return True
    strangers = ((~sample.labels_beside(name, truth).is_in(theirs)).sum(), (~sample.labels(truth).is_in(ours)).sum())
    has_numbers = any(not is_text(sample.rows.schema[each]) for each in (name, truth))
    has_numbers |= has_word_names(sample.rows.schema[truth]) and ours[0].startswith("LABEL_")
    return has_numbers and names.match_name("label", truth) is not None and min(strangers) > len(sample.rows) / 50

"""One way to read a table, and the evidence for it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from calframe.core.columns import as_role
from calframe.layouts.layout import Named, unwrap_single_items
from calframe.messages.errors import quote, quote_list
from calframe.messages.suggestions import Fix

FEW_ROWS = 30
"""With fewer rows, the values are too little evidence to overrule a column's name."""
_SCORE, _OUTCOME = pl.col("score"), pl.col("outcome")


@dataclass(frozen=True)
class Association:
    """How well a score predicts an outcome, on the rows that have both."""

    rows: int
    strength: float
    """Somers' D, which is twice the AUC less 1. It is 0 if either side never varies."""
    noise: float
    """Three standard errors of the strength, if the true strength is 0."""
    brier: float
    excess: float
    """The Brier score, less that of always predicting the outcome's rate."""
    margin: float | None
    """The lowest score with the outcome, less the highest without it. Negative if the two overlap."""
    close_calls: float
    """The sum of |score − outcome| over the rows where that is large.

    If the outcome is separated, this is about how many mistakes a real truth would have shown.
    """

    @classmethod
    def of(cls, score: pl.Series, outcome: pl.Series) -> Self:
        pairs = pl.DataFrame({"score": score, "outcome": outcome}).cast(pl.Float64).drop_nulls()
        error = (_SCORE - _OUTCOME).abs()
        brier = error.pow(2).mean()
        rank, spread = _SCORE.rank() / pl.len(), _OUTCOME.var(ddof=0)
        found = pairs.select(
            rows=pl.len(),
            strength=(2 * pl.cov(rank, _OUTCOME, ddof=0) / spread).fill_nan(0).fill_null(0),
            noise=(3 / (3 * pl.len() * spread).sqrt()).fill_null(math.inf),
            brier=brier.fill_null(1),
            excess=(brier - spread).fill_null(1),
            margin=pl.when(_SCORE.n_unique() > 1).then(
                _SCORE.filter(_OUTCOME == 1).min() - _SCORE.filter(_OUTCOME == 0).max()
            ),
            close_calls=error.filter(error >= 0.3).sum(),
        )
        return cls(**found.row(0, named=True))

    @classmethod
    def of_answers(cls, confidence: pl.Series, answers: pl.Series, labels: pl.Series) -> Self:
        """For a confidence in predicted classes. With more than two classes, the strength is Cohen's kappa."""
        classes = pl.concat([answers, labels]).drop_nulls().unique().sort()
        if len(classes) == 2:
            chance = confidence.zip_with(answers == classes[1], 1 - confidence)
            return cls.of(chance, labels == classes[1])
        right = answers == labels
        ours, theirs = (each.drop_nulls().rename("class").value_counts(normalize=True) for each in (answers, labels))
        by_luck = ours.join(theirs, on="class").select(pl.col("proportion").dot("proportion_right")).item()
        kappa = (right.sum() / right.count() - by_luck) / (1 - by_luck) if right.count() and by_luck < 1 else 0.0
        noise, margin = 3 / math.sqrt(right.count() + 1), 0.0 if right.all() else None
        own = cls.of(confidence, right)
        # Answers that beat luck have skill, however poor their confidence is.
        excess = -kappa if kappa > 0 else max(own.excess, 0)
        return replace(own, strength=kappa, noise=noise, excess=excess, margin=margin)

    @property
    def has_skill(self) -> bool:
        return self.excess < 0

    @property
    def fits(self) -> bool:
        """Whether the score could be meant for this outcome. One that is off by a third throughout is not."""
        return self.excess < 0.1 or (self.rows < FEW_ROWS and self.brier < 0.3)

    @property
    def is_clear(self) -> bool:
        return self.strength > self.noise

    @property
    def could_be_real(self) -> bool:
        """Whether it is clear, or the rows are too few to tell."""
        return self.is_clear or self.rows < FEW_ROWS

    @property
    def is_reversed(self) -> bool:
        return self.strength < -self.noise

    @property
    def is_separated(self) -> bool:
        """Whether a threshold of the score gives the outcome exactly."""
        return self.margin is not None and self.margin >= 0

    @property
    def is_a_threshold(self) -> bool:
        """Whether it is separated on too many rows for that to be luck."""
        return self.is_separated and self.is_clear

    @property
    def is_derived_from_score(self) -> bool:
        """Whether the outcome seems to be the model's own prediction: it always matches, even where the score
        is unsure.
        """
        return self.margin is not None and 0 <= self.margin < 0.11 and self.close_calls >= 8


@dataclass(frozen=True, eq=False)
class Reading:
    """One way to read a table: `scores` and `outcome` are the options that give it."""

    scores: Named
    outcome: Named
    meaning: str
    """The reading as a condition, such as "If 'p' is the chance that 'y' is 1"."""
    association: Association
    is_sure: bool = True
    """Whether it may be taken without asking, provided that no other reading is sure too."""
    needs_full_sample: bool = False
    """Whether it was chosen from the values alone. The table's first rows are then not enough."""
    formulas: Mapping[str, str] = field(default_factory=dict)
    """What must be derived first. Such a reading is never sure."""
    condition: str = ""
    """Which rows it holds for, in SQL. Nor is such a reading."""

    @property
    def fix(self) -> Fix:
        adds = {"derive": self.formulas, "where": self.condition}
        return Fix(self.meaning, unwrap_single_items(self.options), {name: own for name, own in adds.items() if own})

    @property
    def options(self) -> Named:
        return {**self.scores, **self.outcome}

    @property
    def truth(self) -> str:
        return str(self.outcome["label"][0])

    def as_unsure(self) -> Self:
        return replace(self, is_sure=False)


def sort_strongest_first(readings: Iterable[Reading]) -> list[Reading]:
    """By the strength of their association. Those within noise keep their order."""
    return sorted(readings, key=lambda each: -each.association.strength if each.association.could_be_real else 0)


def combine_models(readings: list[Reading], scores: Named) -> Reading:
    """Several models' readings against one outcome, as one reading. A poor model among them does not spoil it."""
    best = max(readings, key=lambda each: (each.is_sure, each.association.strength))
    if len(readings) == 1:
        return replace(best, scores=scores)
    models = quote_list(map(_score_name, readings))
    return replace(best, scores=scores, meaning=best.meaning.replace(quote(_score_name(best)), f"each of {models}", 1))


def _score_name(reading: Reading) -> str:
    ((column,),) = reading.scores.values()
    return as_role(column).name

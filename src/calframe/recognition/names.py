"""What a column's name suggests that it holds."""

import re
from collections.abc import Iterable
from enum import IntEnum
from functools import cache
from itertools import groupby
from typing import Literal, TypeAlias

from calframe.values.truth import TRUTH_WORDS

Job: TypeAlias = Literal["score", "probs", "logits", "correct", "label", "predicted"]
"""What a column can be used as, by the name of the option for it."""

PROBABILITY = {"prob", "probs", "proba", "probas", "probability", "probabilities", "softmax"}
CHANCE = {*PROBABILITY, "p", "risk", "chance", "likelihood", "pd", "propensity", "calibrated"}
CONFIDENCE = {"conf", "confidence", "certainty"}
HIGHEST = {"top", "max"}
_SCORE = {"score", "scores", "scored", "oof"}
_LOGIT = {"logit", "logits", "logprobs", "logodds"}
_PREDICTED = {
    "pred",
    "preds",
    "predict",
    "predicted",
    "prediction",
    "predictions",
    "hat",
    "guess",
    "forecast",
    "output",
}
_TRUE = {"true", "truth", "actual", "actuals", "gt", "gold", "observed", "obs", "outcome", "target", "targets", "y"}
_LABEL = {"label", "labels", "class"}
CORRECT = {"correct", "match", "matched", "hit", "tp"}
_FILLERS = {"is", "y", "ground", "test", "val", "log"}

_ANY_SCORE = CHANCE | CONFIDENCE | _SCORE | _PREDICTED
_WORDS: dict[Job, tuple[set[str], set[str]]] = {
    "score": (_ANY_SCORE, _LOGIT | CORRECT),
    "probs": (_ANY_SCORE, _LOGIT),
    "logits": (_LOGIT, set()),
    "correct": (CORRECT, _LABEL),
    "label": (_TRUE | _LABEL, _ANY_SCORE | _LOGIT),
    "predicted": (_PREDICTED | {"scored"}, PROBABILITY | CONFIDENCE | CORRECT | {"score"}),
}
"""For each job: the words that suggest it, and those that rule it out."""
_KNOWN = _ANY_SCORE | HIGHEST | _LOGIT | _TRUE | _LABEL | CORRECT | _FILLERS
# Longest first. p and pd are left out, or a name such as Pclass would split into p and class.
_RUN_TOGETHER = "|".join(sorted(_KNOWN - {"p", "pd"}, key=lambda word: (-len(word), word)))


class NameMatch(IntEnum):
    """How clearly a name suggests a job, clearest first. The clearest columns that fit the values are taken."""

    EXACT = 0
    USUAL = 1
    RARER = 2
    KNOWN_WORDS = 3
    OTHER_WORDS = 4


_CONVENTIONS: dict[Job, tuple[str, str]] = {
    "score": ("y?(score|proba?)|(pred|max)prob|probability|conf|confidence(score)?", "(predicted)?risk|logprobs?"),
    "probs": ("(prob|proba)s?|probabilit(y|ies)|yproba?|softmax", ""),
    "logits": ("logits?|logprobs", ""),
    "correct": ("(is)?(correct|match|matched|tp)|hit|truepositive", ""),
    "label": ("y|ytrue|(true|gt)?label|target|gt|(ground)?truth|actual|trueclass", "labels|targets|ytest|outcome"),
    "predicted": ("y(pred|hat)|prediction|pred(icted)?(label|class)?", ""),
}
"""Each job's usual and rarer names, with their words run together."""
_IDENTIFIER = re.compile(r"(^|[\W_])(ids?|idx|index|key|uuid|row|hash)$|^column_\d+$|^unnamed|^__index_level_", re.I)


@cache
def split_words(name: str) -> tuple[str, ...]:
    """The lower-case words of a name such as churn_pred_proba, predictedProbability, P(class=1), p0 or ytrue."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name).casefold()
    found: list[str] = []
    for word in re.findall(r"(?<![^\W_])-\d+|\d+|[^\W\d_]+", spaced):
        is_compound = re.fullmatch(f"({_RUN_TOGETHER}){{2,3}}", word) and word not in _KNOWN
        found += re.findall(f"(?:{_RUN_TOGETHER})(?=(?:{_RUN_TOGETHER})*$)", word) if is_compound else [word]
    return tuple(found)


def has_word(name: str, meanings: set[str]) -> bool:
    """Whether a name has any of these words."""
    return not meanings.isdisjoint(split_words(name))


def own_words(name: str) -> frozenset[str]:
    """The words of a name that are the user's own, such as churn or xgb."""
    return frozenset(split_words(name)) - _KNOWN


def shares_own_words(name: str, score: str) -> bool:
    """Whether a name has all of the score's own words, as gpt4_answer has those of gpt4_confidence."""
    return bool(own_words(score)) and own_words(score) <= own_words(name)


def is_a_chance(name: str) -> bool:
    """Whether a name suggests one class's probability, as opposed to the confidence in whichever class was chosen."""
    return has_word(name, CHANCE) and not has_word(name, HIGHEST)


@cache
def match_name(job: Job, name: str) -> NameMatch | None:
    """How clearly a name suggests a job. None if it does not."""
    if name == job and job in ("score", "correct", "label"):
        return NameMatch.EXACT
    # A name with a one-letter word is not run together: prob_a would match proba.
    has_a_letter = any(len(word) == 1 for word in own_words(name))
    for level, pattern in zip((NameMatch.USUAL, NameMatch.RARER), _CONVENTIONS[job], strict=True):
        if pattern and not has_a_letter and re.fullmatch(pattern, "".join(split_words(name))):
            return level
    proposing, excluding = _WORDS[job]
    # The probability of the true class is worked out from the outcome, so it is not a score.
    is_hindsight = job == "score" and has_word(name, _TRUE - {"y", "target"}) and has_word(name, _LABEL)
    if not has_word(name, proposing) or has_word(name, excluding) or is_hindsight or is_bookkeeping(name):
        return None
    # A column that is called just class is as often a feature.
    is_vague = job == "label" and not has_word(name, proposing - {"class"})
    return NameMatch.OTHER_WORDS if own_words(name) or is_vague else NameMatch.KNOWN_WORDS


def propose(job: Job, names: Iterable[str]) -> dict[NameMatch, list[str]]:
    """The names that suggest a job, grouped by how clearly, clearest first."""
    levels = {name: level for name in names if (level := match_name(job, name)) is not None}
    return {level: list(own) for level, own in groupby(sorted(levels, key=levels.__getitem__), levels.__getitem__)}


def filter_conventional(job: Job, names: Iterable[str]) -> list[str]:
    """The names that are a convention for a job."""
    return [name for level, own in propose(job, names).items() if level <= NameMatch.RARER for name in own]


def pick_conventional(job: Job, names: Iterable[str]) -> str | None:
    """The clearest conventional name for a job, if no other is as clear."""
    plainest = next(iter(propose(job, filter_conventional(job, names)).values()), [])
    return plainest[0] if len(plainest) == 1 else None


def may_be_the_prediction(name: str) -> bool:
    """Whether a name is just `label` or `class`, which is what many tools call the class that they predict."""
    return set(split_words(name)) <= _LABEL


def is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.search(name))


def is_bookkeeping(name: str) -> bool:
    """Whether a name is an id's, or says how the experiment was run. A class's id is neither."""
    is_id = is_identifier(name) and not has_word(name, _LABEL | _TRUE)
    return is_id or split_words(name)[-1:] in [
        (word,) for word in ("model", "split", "fold", "epoch", "step", "seed", "run")
    ]


def find_class_in_name(name: str, classes: Iterable[str]) -> str | None:
    """The class that a name such as p_dog, P_BAD1 or confidence(yes) ends in, or else mentions."""

    def normalise(text: str) -> str:
        own = (str(TRUTH_WORDS[word]) if word in TRUTH_WORDS and word[1:] else word for word in split_words(text))
        return f" {' '.join(own)} "

    found = [each for each in classes if split_words(each) and normalise(each) in normalise(name)]

    def end_of(each: str) -> int:
        return normalise(name).rindex(normalise(each)) + len(normalise(each))

    return max(found, key=lambda each: (end_of(each), len(each)), default=None)

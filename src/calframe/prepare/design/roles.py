"""What a column is to a comparison: one table of rules for models, splits, runs and examples.

docs/comparing.md gives the same table in words.
"""

import re
from calendar import day_name, month_abbr, month_name
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal, TypeAlias

import polars as pl

from calframe.messages.doubts import Doubt
from calframe.messages.errors import quote, spell_option
from calframe.messages.suggestions import Fix
from calframe.prepare.design.survey import Examples, Survey
from calframe.recognition.names import is_identifier, split_words
from calframe.values.keys import as_text

Job: TypeAlias = Literal["model", "setting", "split", "run"]
"""A setting, such as an IoU threshold, judges the same predictions again. It is kept apart, but is no rival."""

FILE = "file"
_MOST_MODELS = 100
_MOST_SPLITS = 10
_FEWEST_FOLDS = 4
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "cal", "calib", "calibration"), "valid"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}
_PART_NUMBER = re.compile(
    r"(^|(?<=/))part-\d[^/]*"
    r"|[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
    r"|(?<![a-z])(part|shard|chunk|batch|rank|worker|fold|day|week|month|data|of|^)[-_. ]?\d+"
    r"|(?<=preds)[-_]?\d(?!\d)|(?<=predictions)[-_]?\d(?!\d)|(?<!\d)0\d{2,}|20\d\d[-_]?\d\d|(?<=\d[-_])\d+"
    rf"|(?<![a-z])({'|'.join(filter(None, (*month_name, *month_abbr, *day_name))).lower()})(?![a-z])"
)
"""The number or the date of a part, in a file's name. The 50 in resnet50 is none, nor the 500 in checkpoint-500."""
_EXAMPLE_ID = re.compile(
    "(example|sample|instance|item|record|row|case|doc|document|question|query|problem|prompt|image|img|utterance|q)?"
    "(id|idx|index|uid|uuid|guid)|example|instance"
)
_ROW_NUMBER = re.compile(r"column_\d+|unnamed.*|__index_level_.*", re.I)
_MOST_TRIALS = 10


def spell_plainly(name: str) -> str:
    """A name without its separators and capitals, as the patterns here take it."""
    return "".join(split_words(name))


def is_scope(name: str) -> bool:
    """Whether ids often start again within the values of a column of this name."""
    return bool(re.fullmatch("(task|dataset|benchmark|subset)(name|id)?", spell_plainly(name)))


def is_example_id(name: str) -> bool:
    return bool(_EXAMPLE_ID.fullmatch(spell_plainly(name)))


def may_be_example_id(name: str) -> bool:
    """Whether a name is some id's, such as loan_id. It is the example's only if it tells all the rows apart."""
    is_a_path = bool(re.fullmatch("(file|image|img)(name|path)", spell_plainly(name)))
    return is_example_id(name) or is_a_path or (is_identifier(name) and not _ROW_NUMBER.fullmatch(name))


def name_split(text: str) -> str | None:
    """Which split a value such as val2017 or test_ood belongs to."""
    return next(filter(None, map(_SPLIT_WORDS.get, split_words(text)[:1])), None)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A column that has several values within some group, and what is known of it."""

    name: str
    survey: Survey
    within: Sequence[str]
    """The columns that already keep rows apart."""
    is_folder_key: bool
    sample_examples: Callable[[], Sequence[Examples]]
    repeats: Sequence[str] | None = None
    """For stored tallies: the keys whose values held the same examples."""

    @property
    def texts(self) -> list[str]:
        values = self.survey.values(self.name).drop_nulls()
        return pl.select(as_text(pl.lit(values), values.dtype)).to_series().to_list()

    def has_recurring_ids(self) -> bool:
        recorded = self.name in (self.repeats or ())
        return recorded or any(examples.recur([self.name], self.within) for examples in self.sample_examples())

    def holds_same_examples(self) -> bool:
        """Without ids, or where each run drew its own test set, equal numbers of rows are the sign."""
        if self.has_recurring_ids():
            return True
        overlaps = [examples.overlap([self.name], self.within) for examples in self.sample_examples()]
        return (not overlaps or any(overlaps)) and self.survey.has_equal_sizes(self.name, self.within)


def _are_models(column: Candidate) -> bool:
    """A column of very many models is more often a feature, such as the model of a phone."""
    return len(column.texts) <= _MOST_MODELS or column.is_folder_key or column.has_recurring_ids()


def _are_varied_by_the_experiment(column: Candidate) -> bool:
    """Whether each example was scored under each value. A user who has paid by several methods is no such example."""
    if column.repeats is not None:
        return column.has_recurring_ids()
    name, within = column.name, column.within
    runs = [other for other in column.survey.candidates if RUN_RULE.fits_name(other)]
    return any(
        examples.recur([name], within)
        and examples.fill(name, within)
        and (is_example_id(examples.id[0].name) or not examples.repeat_within({*within, name, *runs}))
        for examples in column.sample_examples()
    )


def _are_runs(column: Candidate) -> bool:
    if column.is_folder_key or column.holds_same_examples():
        return True
    if "seed" in split_words(column.name) and not column.sample_examples() and len(column.texts) <= _MOST_MODELS:
        fixes = Fix("If they are runs", {"runs": column.name}), Fix("If not", adds={"pool": column.name})
        what = (
            f"The values of {quote(column.name)} have different numbers of rows, and no id shows whether they are "
            f"runs on the same examples. Say so with {spell_option('runs')} or {spell_option('pool')}."
        )
        raise Doubt(what, fixes, "runs").error(try_first=False)
    return False


def _are_no_folds(column: Candidate) -> bool:
    folds = [text for text in column.texts if re.fullmatch(r"(fold|split|cv)?[-_ ]?[\d.]+", text, re.I)]
    return len(folds) < _FEWEST_FOLDS and 1 < len(column.texts) <= _MOST_MODELS


def _are_splits(column: Candidate) -> bool:
    """Two splits must be named, since train alone may be a vehicle, and test alone the arm of a trial."""
    return len(column.texts) <= _MOST_SPLITS and len(set(map(name_split, column.texts)) - {None}) > 1


def list_file_stems(names: Sequence[str]) -> set[str]:
    """What is left of some files' names without their folder keys, their suffixes and the numbers of parts."""
    paths = ("/".join(part for part in PurePath(name.lower()).parts if "=" not in part) for name in names)
    return {re.sub(r"(\.[a-z]\w*)+$", "", _PART_NUMBER.sub("", path)) for path in paths}


def list_splits_in(path: str) -> set[str]:
    return {_SPLIT_WORDS[word] for word in split_words(path) if word in _SPLIT_WORDS}


def _are_files_of_splits(column: Candidate) -> bool:
    splits = list(map(list_splits_in, list_file_stems(column.texts)))
    return len(splits) <= _MOST_SPLITS and all(len(own) == 1 for own in splits) and len(set.union(*splits)) > 1


def _are_files_of_models(column: Candidate) -> bool:
    return 1 < len(list_file_stems(column.texts)) <= _MOST_MODELS and column.has_recurring_ids()


@dataclass(frozen=True)
class Rule:
    job: Job
    names: str | None
    """A pattern for the names that it looks at. None takes any text column whose first rows name a split."""
    holds: Callable[[Candidate], bool]

    def fits_name(self, name: str) -> bool:
        return self.names is not None and bool(re.fullmatch(self.names, spell_plainly(name)))


MODEL_RULE = Rule(
    "model",
    "(model|llm|classifier|clf|algorithm|algo|checkpoint|ckpt|estimator|detector|tracker|forecaster|arch|architecture)"
    "(name|id|version|type|tag|path)?",
    _are_models,
)
RUN_RULE = Rule(
    "run",
    "(random|train|training|model)?(seed|run|repeat|repetition|rep|replicate)(id|idx|index|number|no)?|randomstate",
    _are_runs,
)
RULES = (
    MODEL_RULE,
    Rule("setting", "iouthreshold", lambda column: True),
    Rule("split", "(data|dataset)?split(name)?", _are_no_folds),
    Rule("split", f"(is|in)({'|'.join(_SPLIT_WORDS)})(set|data)?", lambda column: len(column.texts) == 2),
    Rule("split", None, _are_splits),
    # These names are as often a feature's, so the ids must bear them out.
    Rule(
        "model",
        "(method|variant|version|system|recipe|config|experiment|backbone|engine|temperature|template|epoch|step)"
        "(name|id)?|runname",
        _are_varied_by_the_experiment,
    ),
    Rule("setting", "filter", Candidate.has_recurring_ids),
    RUN_RULE,
    # The many trials of an experiment on people are its examples.
    Rule("run", "trial(id|number)?", lambda column: len(column.texts) <= _MOST_TRIALS and _are_runs(column)),
    Rule("split", FILE, _are_files_of_splits),
    Rule("model", FILE, _are_files_of_models),
)
"""In order. A rule looks only at a column that has several values within the groups that the rules before it make."""


def has_a_roles_name(name: str) -> bool:
    return any(rule.fits_name(name) for rule in RULES)

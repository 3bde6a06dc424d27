"""Which columns could hold the scores: one alone, a column per model, or class vectors."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, takewhile

import polars as pl

from calframe.core.columns import Column
from calframe.layouts.layout import Named
from calframe.layouts.patterns import match_columns
from calframe.layouts.vector_formats import as_lists
from calframe.layouts.vectors import has_vectors, rounding_allowance
from calframe.recognition import names
from calframe.recognition.convention import CLASS_OPTIONS, SCORE_OPTIONS
from calframe.recognition.names import NameMatch, propose
from calframe.recognition.reading import FEW_ROWS
from calframe.recognition.sample import Sample, holds_mostly

_PERCENT = {"pct", "percent", "percentage"}
_MOST_PAIRS = 500
"""How many pairs of an unnamed score and an unnamed truth to try. This many take a few seconds."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """Some columns that could hold the scores."""

    option: str
    """`score`, `probs` or `logits`."""
    columns: Sequence[Column]
    name_match: NameMatch | None
    """How clearly their names suggest it. None if they do not; exact if the user chose them."""
    are_vectors: bool = False
    wanted: Sequence[Column] = ()
    """The option's value, if that is a pattern and not the columns themselves."""

    @property
    def options(self) -> Named:
        return {self.option: list(self.wanted or self.columns)}


def find_candidates(named: Named, sample: Sample) -> Iterator[list[Candidate]]:
    """The candidates, in groups that are equally likely, likeliest first."""
    if option := next(iter(SCORE_OPTIONS & set(named)), None):
        yield [_given_candidate(option, named, sample)]
        return
    vectors = [] if {"predicted", "positive"} & set(named) else find_class_vectors(named, sample)
    # Beside a single score, `classes` only says which labels are real.
    if (CLASS_OPTIONS - {"classes"}) & set(named) or ("classes" in named and vectors):
        yield from _group_by_name_match(vectors)
        return
    taken = _outcome_columns(named) | _find_runners_up(sample)
    free = [name for name in sample.rows.columns if name not in taken]
    in_vectors = {name for each in vectors if each.name_match is not None for name in each.columns}
    singles = propose("score", (name for name in free if _could_be_a_score(name, sample)))
    logits = propose("logits", (name for name in free if name in sample.fractional_columns and name not in in_vectors))

    def each_alone(option: str, columns: Iterable[str], name_match: NameMatch | None) -> list[Candidate]:
        return [Candidate(option, [name], name_match) for name in columns]

    yield from (each_alone("score", own, level) for level, own in singles.items() if level <= NameMatch.RARER)
    yield from _group_by_name_match([each for each in vectors if each.name_match is not None])
    yield from (each_alone("logits", own, level) for level, own in logits.items() if level <= NameMatch.RARER)
    known = singles.get(NameMatch.KNOWN_WORDS, [])
    # The column that `apply` writes comes before others of its kind.
    yield each_alone("score", (name for name in known if name == "calibrated_score"), NameMatch.RARER)
    yield each_alone("score", (name for name in known if name != "calibrated_score"), NameMatch.KNOWN_WORDS)
    yield _group_as_models([name for name in singles.get(NameMatch.OTHER_WORDS, []) if name not in in_vectors], named)
    yield from (each_alone("logits", own, level) for level, own in logits.items() if level > NameMatch.RARER)
    yield [each for each in vectors if each.name_match is None]
    # A conventional name in other units, such as a `score` in percent, if nothing better is there.
    in_other_units = [name for name in names.filter_conventional("score", free) if sample.numbers(name).n_unique() > 1]
    yield each_alone(
        "score", (name for name in in_other_units if not sample.holds_chances(name)), NameMatch.OTHER_WORDS
    )
    proposed_ones = {name for own in singles.values() for name in own} | in_vectors
    rest = (name for name in sample.fractional_columns if name in free and name not in proposed_ones)
    unnamed = [name for name in rest if sample.numbers(name).is_between(0, 1).all()]
    yield each_alone("score", _limit_columns_to_try(unnamed, named, sample), None)


def as_chances(scores: Candidate, column: Column, sample: Sample) -> pl.Series:
    """A column as probabilities.

    Percentages and the like are converted only to be recognised: the scan will refuse them.
    """
    numbers = sample.numbers(column)
    if scores.option != "logits":
        if sample.holds_chances(column):
            return numbers
        if holds_mostly(numbers >= 0):
            return numbers / 100
        if holds_mostly(numbers <= 0):
            return numbers.exp()
    return 1 / (1 + (-numbers).exp())


def find_class_vectors(named: Named, sample: Sample) -> list[Candidate]:
    """Columns of lists, and groups of columns that sum to 1 in each row or are named as the classes' logits."""
    schema, taken = sample.rows.schema, _outcome_columns(named) | _find_runners_up(sample)
    labels = names.filter_conventional("label", sample.vectors)
    found = []
    for name in (name for name in sample.vectors if name not in (*taken, *labels)):
        lowest = sample.rows.select(as_lists([name], schema).list.min()).to_series()
        is_negative = (lowest < 0).sum() > lowest.count() / 5
        as_logits, as_probs = names.match_name("logits", name), names.match_name("probs", name)
        if as_logits is not None or (is_negative and not names.filter_conventional("probs", [name])):
            found.append(Candidate("logits", [name], as_probs if as_logits is None else as_logits, are_vectors=True))
        else:
            found.append(Candidate("probs", [name], as_probs, are_vectors=True))
    numeric = [name for name, dtype in schema.items() if dtype.is_numeric() and name not in taken]
    chances = {*sample.fractional_columns, *_find_classes_without_fractions(sample)} - taken
    in_range = [name for name in schema if name in chances and sample.holds_chances(name)]
    as_logits_too = [name for name in numeric if _is_a_class_logit(name)]
    groups = [
        *_group_by_shared_word(name for name in numeric if name not in as_logits_too),
        *_find_adjacent_vectors(in_range, sample),
    ]
    for columns in dict.fromkeys(map(tuple, groups)):
        is_named = all(names.match_name("probs", name) is not None for name in columns)
        if (is_named and "multilabel" in named) or _sum_to_one(columns, sample, or_100=is_named):
            found.append(_vector_candidate("probs", columns, is_named, schema))
    return found + [
        _vector_candidate("logits", columns, True, schema) for columns in _group_by_shared_word(as_logits_too)
    ]


def _find_classes_without_fractions(sample: Sample) -> list[str]:
    """The columns of whole numbers that are named as some label is, such as a class whose chance is always 0."""
    whole = [name for name in sample.categorical_columns if sample.rows.schema[name].is_numeric()]
    labels = (sample.column(name).cast(pl.String) for name in sample.categorical_columns) if whole else ()
    return [name for column in labels for name in column.filter(column.is_in(whole)).unique()]


def _given_candidate(option: str, named: Named, sample: Sample) -> Candidate:
    wanted, schema = named[option], sample.rows.schema
    are_names = all(isinstance(each, str) for each in wanted)
    columns = match_columns(wanted, schema, besides=_outcome_columns(named)) if are_names else wanted
    return Candidate(option, columns, NameMatch.EXACT, option != "score" and has_vectors(named, schema), wanted)


def _outcome_columns(named: Named) -> set[str]:
    given = [*named.get("label", ()), *(named.get(name) for name in ("correct", "target", "predicted"))]
    return {name for name in given if isinstance(name, str)}


def _limit_columns_to_try(columns: list[str], named: Named, sample: Sample) -> list[str]:
    """With no name for the truth, each score is tried against every column.

    The last are kept, since scores tend to follow features.
    """
    if _outcome_columns(named) or names.filter_conventional("label", sample.categorical_columns):
        return columns
    return columns[-max(2, _MOST_PAIRS // max(1, len(sample.categorical_columns))) :]


def _find_runners_up(sample: Sample) -> set[str]:
    """Of top1_prob, top2_prob and so on, all but the first. Each has a prediction of its own number beside it."""
    ranked = [
        name
        for name in sample.fractional_columns
        if names.own_words(name) & {"1", "2", "3", "4", "5"}
        and any(names.shares_own_words(each, name) for each in sample.categorical_columns)
    ]
    in_order = all((sample.numbers(a) >= sample.numbers(b)).all() for a, b in pairwise(ranked))
    return set(ranked[1:]) if in_order and len(sample.rows) >= FEW_ROWS else set()


def _could_be_a_score(name: str, sample: Sample) -> bool:
    """Whether the values allow it.

    A column that is surely meant counts in any units, so that the error can say how to convert it.
    """
    is_percent = names.is_a_chance(name) and names.has_word(name, _PERCENT)
    is_surely_meant = names.has_word(name, names.PROBABILITY | names.CONFIDENCE) or is_percent
    if name not in (*sample.fractional_columns, *sample.categorical_columns) or not sample.numbers(name).count():
        return False
    if name in sample.fractional_columns:
        return is_surely_meant or sample.holds_chances(name)
    # A decision tree gives only 0 and 1. But a `prediction` of those is a class, and a `score` beside a confidence is a
    # grade.
    if names.filter_conventional("score", [name]) and not names.filter_conventional("score", sample.fractional_columns):
        return is_surely_meant or sample.holds_chances(name)
    return is_surely_meant and (sample.column(name).dtype.is_float() or sample.numbers(name).n_unique() > 2)


def _is_a_class_logit(name: str) -> bool:
    """Whether a name is that of one class's logit, or of its log-probability, which serves as one."""
    is_log_prob = names.split_words(name)[:2] == ("log", "prob") and bool(names.own_words(name))
    return is_log_prob or names.match_name("logits", name) in (NameMatch.KNOWN_WORDS, NameMatch.OTHER_WORDS)


def _group_by_name_match(vectors: list[Candidate]) -> Iterator[list[Candidate]]:
    for level in (*NameMatch, None):
        yield [each for each in vectors if each.name_match == level]


def _group_as_models(columns: list[str], named: Named) -> list[Candidate]:
    """Names such as p_old and p_new, which differ only in the user's own words, are a model each.

    But of toxic_prob and insult_prob, only one is about the label insult.
    """
    columns = [
        name for name in columns if any(names.shares_own_words(name, label) for label in named.get("label", ()))
    ] or columns
    families: dict[frozenset[str], list[str]] = {}
    for name in columns:
        families.setdefault(frozenset(names.split_words(name)) - names.own_words(name), []).append(name)
    return [Candidate("score", own, NameMatch.OTHER_WORDS) for own in families.values()]


def _group_by_shared_word(columns: Iterable[str]) -> list[list[str]]:
    """The groups of two or more names with the same first word, or the same last."""
    groups: dict[tuple[int, str], list[str]] = {}
    for name in filter(names.split_words, columns):
        for end in (0, -1):
            groups.setdefault((end, names.split_words(name)[end]), []).append(name)
    return [own for own in groups.values() if len(own) > 1]


def _find_adjacent_vectors(columns: list[str], sample: Sample) -> Iterator[list[str]]:
    """The runs of neighbouring columns that sum to 1. Only a run whose means come near 1 is checked row by row."""
    means = [float(sample.numbers(name).mean() or 0) for name in columns]  # type: ignore[arg-type]
    start = 0
    while start < len(columns):
        gaps = [abs(total - 1) for total in accumulate(means[start:])]
        # The longest such run, since a class whose chance is always 0 adds nothing.
        length = len(gaps) - gaps[::-1].index(min(gaps))
        is_vector = length > 1 and min(gaps) < 0.05 and _sum_to_one(columns[start : start + length], sample)
        if is_vector:
            yield columns[start : start + length]
        start += length if is_vector else 1


def _sum_to_one(columns: Sequence[str], sample: Sample, or_100: bool = False) -> bool:
    if not any(name in sample.fractional_columns for name in columns) and not or_100:
        # One-hot labels do too.
        return False
    totals = pl.DataFrame({str(at): sample.numbers(name) for at, name in enumerate(columns)}).sum_horizontal(
        ignore_nulls=False
    )
    allowance = pl.select(rounding_allowance(pl.lit(len(columns)))).item()
    return any(holds_mostly((totals / whole - 1).abs() <= allowance) for whole in ((1, 100) if or_100 else (1,)))


def _vector_candidate(option: str, columns: Sequence[str], is_named: bool, schema: pl.Schema) -> Candidate:
    """A column for each class.

    They are named by a pattern if one picks just these, since it also tells each one's class.
    """
    start = _common_start([re.split(r"(?<=[\W_])|(?<=\D)(?=\d)", name) for name in columns])
    end = _common_start([re.split(r"(?=[\W_])", name.removeprefix(start))[:0:-1] for name in columns], backwards=True)
    pattern = f"{start}*{end}"
    picked = match_columns(pattern, [*schema]) if start or end else []
    # tidymodels has a `.pred_class` among its probabilities, which `Vectors` leaves out.
    picked = [name for name in picked if schema[name].is_numeric() or not re.search("class$|label$", name)]
    wanted = [pattern] if is_named and picked == list(columns) else ()
    return Candidate(option, columns, NameMatch.RARER if is_named else None, are_vectors=True, wanted=wanted)


def _common_start(pieces: list[list[str]], backwards: bool = False) -> str:
    """The pieces that all the names begin with, as text."""
    same = [own[0] for own in takewhile(lambda own: len(set(own)) == 1, zip(*pieces, strict=False))]
    return "".join(reversed(same) if backwards else same)

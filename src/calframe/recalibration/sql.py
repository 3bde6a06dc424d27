"""Maps of single scores as one SQL expression, in the part of the language that databases share."""

import math
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import polars as pl

from calframe.recalibration.maps import MARGIN
from calframe.recalibration.shapes import Curve, Knots, list_shapes
from calframe.recalibration.stored import Fitted, ScoreSource
from calframe.values.keys import as_label
from calframe.values.sql.syntax import spell_text


@dataclass(frozen=True)
class _ScoreSql:
    """The column of scores or logits, as SQL for each thing that a map needs of it."""

    score: str
    logit: str
    log_score: str
    is_valid: str
    extremes: Sequence[tuple[str, float, float | None]]
    """Conditions under which a curve is constant, each with a score and any exact logit that meet it."""


def maps_as_sql(fitted: Fitted, column: str, keys: Sequence[str], *, pools_unseen: bool) -> str:
    """`column` and `keys` are SQL already. A bad score gives null, and so does an unseen group unless it is pooled."""
    given = _read_column(column, fitted.score_source)
    maps = [
        _spell_curve(each, given) if isinstance(each, Curve) else _spell_knots(each, given)
        for each in list_shapes(fitted.maps)
    ]
    if not fitted.by:
        return _case([(given.is_valid, maps[0])])
    groups = fitted.groups.select("map", condition=pl.Series(_group_conditions(fitted, keys)))
    # Groups that share a map share its SQL. If unseen groups get the pooled map, it is the ELSE, and its own groups
    # need no branch.
    shared = (
        groups.filter((pl.col("map") > 0) | (not pools_unseen)).group_by("map", maintain_order=True).agg("condition")
    )
    branches = [(_any_of(conditions), maps[number]) for number, conditions in shared.iter_rows()]
    return _case([(given.is_valid, _case(branches, maps[0] if pools_unseen else None, separator="\n"))])


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _spell_double(value: float) -> str:
    """A number with an exponent, since without one SQL would take it for a decimal and not a double."""
    text = repr(float(value))
    text = text if "e" in text else f"{text}e0"
    return f"({text})" if text[0] == "-" else text


def _case(branches: Sequence[tuple[str, str]], otherwise: str | None = None, separator: str = " ") -> str:
    if not branches:
        return otherwise or "NULL"
    whens = [f"WHEN {condition} THEN {value}" for condition, value in branches]
    return separator.join(["CASE", *whens, *([f"ELSE {otherwise}"] if otherwise else []), "END"])


def _any_of(conditions: Sequence[str]) -> str:
    """A condition that holds if any of these does.

    It is a CASE, since a long chain of ORs would pass SQLite's limit on depth.
    """
    return conditions[0] if len(conditions) == 1 else _case([(each, "1") for each in conditions]) + " = 1"


def _from_probability(score: str, is_valid: str) -> _ScoreSql:
    least, most = _spell_double(MARGIN), _spell_double(1 - MARGIN)
    extremes = {f"{score} = 0": 0.0, f"{score} = 1": 1.0, f"{score} < {least}": MARGIN, f"{score} > {most}": 1 - MARGIN}
    logit = f"LN({score} / (1 - {score}))"
    return _ScoreSql(score, logit, f"LN({score})", is_valid, [(*each, None) for each in extremes.items()])


def _read_column(column: str, score_source: ScoreSource) -> _ScoreSql:
    value, largest = f"CAST({column} AS DOUBLE PRECISION)", _spell_double(sys.float_info.max)
    # SQLite casts text that is not a number to 0.
    is_number = f"{value} = {column}"
    if not score_source.takes_logits:
        return _from_probability(value, f"{value} BETWEEN 0 AND 1 AND {is_number}")
    # Some databases sort NaN above infinity, but none sorts it below anything. So only NaN fails this test.
    is_valid = f"({value} <= 0 OR -{value} <= 0) AND {is_number}"
    infinite = [(f"{value} < -{largest}", 0.0, -math.inf), (f"{value} > {largest}", 1.0, math.inf)]
    would_overflow = f"{value} < -700"
    score = _case([(would_overflow, _spell_double(0))], f"1 / (1 + EXP(-{value}))")
    log_score = _case([(would_overflow, value)], f"-LN(1 + EXP(-{value}))")
    return (
        _ScoreSql(score, value, log_score, is_valid, infinite)
        if score_source.exact_logits
        else _from_probability(score, is_valid)
    )


def _logit(score: float) -> float:
    return math.log(score / (1 - score))


def _spell_curve(curve: Curve, given: _ScoreSql) -> str:
    logit = f"{_spell_double(curve.slope)} * {given.logit} + {_spell_double(curve.intercept)}"
    logit += f" + {_spell_double(curve.skew)} * {given.log_score}" if curve.skew else ""
    lowest, highest = curve.bounds
    ends = [(condition, _spell_double(curve(score, exact))) for condition, score, exact in given.extremes]
    # Bounding the logit, and not its sigmoid, also keeps EXP from overflowing.
    below, above = f"{logit} < {_spell_double(_logit(lowest))}", f"{logit} > {_spell_double(_logit(highest))}"
    return _case([*ends, (below, _spell_double(lowest)), (above, _spell_double(highest))], f"1 / (1 + EXP(-({logit})))")


def _spell_knots(knots: Knots, given: _ScoreSql) -> str:
    points = list(zip(knots.scores.tolist(), knots.values.tolist(), strict=True))
    branches = [(f"{given.score} <= {_spell_double(points[0][0])}", _spell_double(points[0][1]))]
    for (x0, y0), (x1, y1) in pairwise(points):
        rise = (
            f" + {_spell_double(y1 - y0)} * ({given.score} - {_spell_double(x0)}) / {_spell_double(x1 - x0)}"
            if y1 > y0
            else ""
        )
        branches.append((f"{given.score} <= {_spell_double(x1)}", _spell_double(y0) + rise))
    return _case(branches, _spell_double(points[-1][1]))


def _group_conditions(fitted: Fitted, keys: Sequence[str]) -> list[str]:
    """A condition for each group. Keys are compared as text, since a file does not tell what types the database has."""
    tests = []
    for position, key in enumerate(keys):
        values = fitted.groups["key"].list.get(position)
        lists = {
            value: ", ".join(map(spell_text, each)) for value, each in _list_spellings(values.drop_nulls()).items()
        }
        tests.append(
            [f"{key} IS NULL" if value is None else f"CAST({key} AS VARCHAR) IN ({lists[value]})" for value in values]
        )
    return [" AND ".join(each) for each in zip(*tests, strict=True)]


def _list_spellings(values: pl.Series) -> dict[str, list[str]]:
    """The ways in which databases print each of a key's values, except those that are another of its values."""
    seen = values.unique(maintain_order=True)
    labels = seen.to_frame("key").select(as_label(pl.col("key"), pl.String())).to_series()
    taken, spellings = set(seen), {}
    for value, label in zip(seen, labels, strict=True):
        others = [label, *{"true": ["True", "TRUE", "1"], "false": ["False", "FALSE", "0"]}.get(label, [])]
        if re.fullmatch(r"-?(0|[1-9]\d{0,14})", label):
            others += [f"{label}.0", *(["-0.0"] if label == "0" else [])]
        elif re.fullmatch(r"-?0\.0000\d*[1-9]|-?\d(\.\d+)?e[-+]\d+", label):
            printed = repr(float(label))
            others += [printed, re.sub(r"^(-?\d)e", r"\1.0e", printed)]
        elif time := re.fullmatch(r"(\d{4}-\d\d-\d\d)(?: (\d\d:\d\d)(:.+)?)?", label):
            day, minute, second = time.groups()
            clock = f"{minute or '00:00'}{second or ':00'}"
            others += [f"{day}{between}{clock}{zone}" for between in " T" for zone in ("", "+00", "+00:00")]
        spellings[value] = [value, *(each for each in dict.fromkeys(others) if each not in taken)]
    return spellings

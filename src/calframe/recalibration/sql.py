"""Maps of single scores as one SQL expression. It is written in standard SQL, and sqlglot translates that."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, TypeAlias

import polars as pl

from calframe.messages.errors import import_extra
from calframe.recalibration.maps import MARGIN
from calframe.recalibration.shapes import Curve, Knots, list_shapes
from calframe.recalibration.sql_keys import list_group_conditions
from calframe.recalibration.stored import Fitted, ScoreSource
from calframe.values.sql.syntax import spell_text

Dialect: TypeAlias = Literal["postgres", "duckdb", "sqlite", "mysql", "bigquery", "snowflake", "spark"]


@dataclass(frozen=True)
class _ScoreSql:
    """The column of scores or logits, as SQL for each thing that a map needs of it."""

    score: str
    logit: str
    log_score: str
    is_valid: str
    extremes: Sequence[tuple[str, float, float | None]]
    """Conditions under which a curve is constant, each with a score and any exact logit that meet it."""


def maps_as_sql(fitted: Fitted, column: str, keys: Sequence[str], *, pools_unseen: bool, dialect: str | None) -> str:
    """`column` and `keys` are SQL already. A bad score gives null, and so does an unseen group unless it is pooled."""
    given = _read_column(column, fitted.score_source)
    maps = [
        _spell_curve(each, given) if isinstance(each, Curve) else _spell_knots(each, given)
        for each in list_shapes(fitted.maps)
    ]
    checks, value = [given.is_valid], maps[0]
    if dialect is None:
        # A database in which double quotes make text, such as MySQL, has no such cast, and so refuses the query.
        checks.append("CAST(NULL AS VARCHAR) IS NULL")
    if fitted.by:
        groups = fitted.groups.select("map", condition=pl.Series(list_group_conditions(fitted, keys, dialect)))
        # Groups that share a map share its SQL. If unseen groups get the pooled map, it is the ELSE, and its own groups
        # need no branch.
        own = groups.filter((pl.col("map") > 0) | (not pools_unseen))
        shared = own.group_by("map", maintain_order=True).agg("condition")
        branches = [(_any_of(conditions), maps[number]) for number, conditions in shared.iter_rows()]
        value = _case(branches, maps[0] if pools_unseen else None, separator="\n")
    if pools_unseen and dialect in (None, "sqlite"):
        # SQLite takes the name of a column that is not there for text, which would be an unseen group.
        checks += [
            f"COALESCE(CAST({key} AS VARCHAR), '') <> {spell_text(name)}"
            for name, key in zip(fitted.by, keys, strict=True)
            if key[0] == '"'
        ]
    sql = f"CAST({_case([(' AND '.join(checks), value)])} AS DOUBLE PRECISION)"
    if dialect is None:
        return sql
    return str(import_extra("sqlglot", "A dialect of SQL", "sql").transpile(sql, read="postgres", write=dialect)[0])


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
    # To PostgreSQL, a result too small for a double is an error as well.
    would_underflow, zero = f"{value} > 700", _spell_double(0)
    score = _case([(would_overflow, zero), (would_underflow, _spell_double(1))], f"1 / (1 + EXP(-{value}))")
    log_score = _case([(would_overflow, value), (would_underflow, zero)], f"-LN(1 + EXP(-{value}))")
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
    points = list(zip(knots.places.tolist(), knots.values.tolist(), strict=True))
    x = given.logit if knots.on_logits else given.score
    branches = [(f"{x} <= {_spell_double(points[0][0])}", _spell_double(points[0][1]))]
    for (x0, y0), (x1, y1) in pairwise(points):
        rise = (
            f" + {_spell_double(y1 - y0)} * ({x} - {_spell_double(x0)}) / {_spell_double(x1 - x0)}" if y1 > y0 else ""
        )
        branches.append((f"{x} <= {_spell_double(x1)}", _spell_double(y0) + rise))
    return _case(branches, _spell_double(points[-1][1]))

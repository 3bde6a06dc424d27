"""Conditions that find a fit's groups in a database, whose types for the keys a recalibrator cannot know."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal

import polars as pl

from calframe.recalibration.stored import Fitted
from calframe.values.keys import as_label
from calframe.values.sql.syntax import spell_text

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?")
_BOOLEANS = {"0": "false", "1": "true"}
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)(?: (\d\d:\d\d)(:.+)?)?")
_OFFSET = re.compile(r".*:\d\d(\.\d+)?([-+]\d\d:?\d\d|Z)")


def list_group_conditions(fitted: Fitted, keys: Sequence[str], dialect: str | None) -> list[str]:
    """A condition for each group. `keys` are SQL."""
    tests = []
    for position, key in enumerate(keys):
        values = fitted.groups["key"].list.get(position)
        conditions = _match_values(key, values.drop_nulls().unique(maintain_order=True), dialect)
        tests.append([f"{key} IS NULL" if value is None else conditions[value] for value in values])
    return [" AND ".join(each) for each in zip(*tests, strict=True)]


def _match_values(key: str, seen: pl.Series, dialect: str | None) -> dict[str, str]:
    """A condition for each of a key's values.

    The key is compared as text, in each spelling that is not another of its values. But a decimal is printed to its
    column's scale, and a time in the connection's zone. So those are also compared with a quoted constant, which a
    database reads in the column's own type.
    """
    labels = seen.to_frame("key").select(as_label(pl.col("key"), pl.String())).to_series()
    text, taken = f"CAST({key} AS VARCHAR)", set(seen)
    # MySQL would ignore letter case and trailing spaces.
    exact_text = f"CAST({text} AS BINARY)" if dialect == "mysql" else text
    are_numbers = all(map(_NUMBER.fullmatch, labels)) and len(set(map(Decimal, labels))) == len(labels)
    are_times = all(map(_TIME.fullmatch, labels)) and labels.n_unique() == len(labels)
    are_flags, conditions = set(labels) <= set(_BOOLEANS), {}
    for value, label in zip(seen, labels, strict=True):
        is_instant = are_times and bool(_OFFSET.fullmatch(value))
        others = _list_spellings(label)
        plain = re.sub(r"(\.\d*[1-9])0+$", r"\1", format(Decimal(label), "f")) if are_numbers else ""
        others += [plain, *([_BOOLEANS[label]] if are_flags else [])] if plain else []
        spellings = [value, *(own for own in dict.fromkeys(others) if own not in taken)]
        # These two print an instant on the connection's clock, with no offset.
        spellings = [value] if is_instant and dialect in ("mysql", "spark") else spellings
        # SQLite has only text for a time, as the program that wrote it spelled it.
        spellings += [datetime.fromisoformat(value).isoformat(between) for between in " T"] if is_instant else []
        tests = [f"{exact_text} IN ({', '.join(map(spell_text, spellings))})"]
        if is_instant and dialect == "mysql":
            tests.append(f"UNIX_TIMESTAMP({key}) = {datetime.fromisoformat(label).replace(tzinfo=UTC).timestamp():.6f}")
        elif are_times and dialect not in ("mysql", "bigquery") and (is_instant or dialect != "spark"):
            tests.append(f"{text} LIKE '%:%' AND {key} = '{datetime.fromisoformat(label).replace(tzinfo=UTC)}'")
        elif are_numbers and dialect != "bigquery":
            # The pattern keeps a database from rounding the constant to fit the column.
            tests.append(f"{text} LIKE '{plain}{'' if '.' in plain else '.'}%' AND {key} = '{plain}'")
        conditions[value] = f"({' OR '.join(tests)})" if tests[1:] else tests[0]
    return conditions


def _list_spellings(label: str) -> list[str]:
    """The ways in which databases print a value."""
    if re.fullmatch(r"-?(0|[1-9]\d{0,14})", label):
        return [label, f"{label}.0", *(["-0.0"] if label == "0" else [])]
    if re.fullmatch(r"-?0\.0000\d*[1-9]|-?\d(\.\d+)?e[-+]\d+", label):
        printed = repr(float(label))
        return [label, printed, re.sub(r"^(-?\d)e", r"\1.0e", printed), re.sub(r"e\+?(-?)0?", r"e\1", printed)]
    if time := _TIME.fullmatch(label):
        day, minute, second = time.groups()
        clock = f"{minute or '00:00'}{second or ':00'}"
        return [label, *(f"{day}{between}{clock}{zone}" for between in " T" for zone in ("", "+00", "+00:00"))]
    return [label, *{"true": ["True", "TRUE", "1"], "false": ["False", "FALSE", "0"]}.get(label, [])]

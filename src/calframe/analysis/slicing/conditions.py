"""The conditions that the slice search tries on each column, as SQL, and which columns it may use."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

import polars as pl

from calframe.analysis.slicing.ranges import OrderedColumn, cut_into_ranges, holds_class_ids
from calframe.calls import Evaluation, Executor
from calframe.core.columns import Role, as_role, col, inputs_of, sql_name
from calframe.engine.profile import profile_columns
from calframe.prepare.join import Join
from calframe.recognition.names import PROBABILITY, filter_conventional, has_word, is_identifier
from calframe.values.keys import is_text
from calframe.values.numbers import is_missing
from calframe.values.sql.formula import fit_sql_to_types
from calframe.values.sql.syntax import spell_literal, spell_text
from calframe.values.sql.text_sides import read_present
from calframe.values.text import TextColumn

MAX_VALUES = 1_000
_RANGES = 8
_CLASS_ID = re.compile(r"class|categor", re.I)


@dataclass(frozen=True, eq=False)
class Conditions:
    """The conditions on one column.

    Each of its values or ranges has a code, and each condition holds for a run of codes.
    """

    name: str
    code: Role
    codes: int
    """How many codes there are."""
    table: pl.DataFrame
    """A row a condition: `sql`, its `low` and `high` code, and `is_cut`, which is true if its ends are
    quantiles and so rough.
    """


def default_search_columns(evaluation: Evaluation) -> list[str]:
    """The columns that are known when a prediction is made, and are neither an id nor a score."""
    schema, steps = evaluation.dataset.columns, evaluation.layout.steps
    floats = [name for name in schema if schema[name].is_float()]
    scores = [*filter_conventional("score", floats), *filter_conventional("logits", floats), "calibrated_score"]
    scores += [name for name in floats if has_word(name, PROBABILITY)]
    taken = {*inputs_of(evaluation.rows.roles), *evaluation.revealing_columns, *scores, *evaluation.dataset.unusable}
    taken |= {name for step in steps for name in step.inputs if name != evaluation.layout.named.get("predicted")}
    taken |= {
        name
        for name in schema
        if (is_identifier(name) or name in ("run", evaluation.design.run_key)) and not _CLASS_ID.search(name)
    }
    taken |= {name for step in evaluation.dataset.steps if isinstance(step, Join) for name in step.folder_keys}
    return [name for name in schema if name not in taken and not schema[name].is_nested()]


def build_conditions(evaluation: Evaluation, executor: Executor, names: Sequence[str]) -> list[Conditions]:
    """The conditions on each of these columns.

    One is left out if it has one value, too many, or a type that SQL cannot spell.
    """
    schema = evaluation.dataset.schema
    roles = [as_role(name) for name in names if _has_literals(schema[name])]
    columns = profile_columns(evaluation, executor, roles, most_values=MAX_VALUES, most_texts=MAX_VALUES)
    cuttable = (column for column in columns if not holds_class_ids(column.role, column.dtype))
    scales = {column.role.name: scale for column in cuttable if (scale := OrderedColumn.of(column))}
    few = {name: numbers for name, scale in scales.items() if (numbers := _values_if_few(scale)) is not None}
    many = [scale for name, scale in scales.items() if name not in few]
    cuts = {name: own.edges[1:-1] for name, own in cut_into_ranges(evaluation, executor, many, _RANGES).items()}
    cuts |= {name: numbers[:-1] for name, numbers in few.items()}
    found = []
    for column in columns:
        name, values = column.role.name, column.values
        if cuts.get(name):
            literals = _spell_cuts(scales[name], cuts[name], exact=name in few)
            found.append(_conditions_on_ranges(scales[name], literals, is_cut=name not in few))
        elif name not in scales and values is not None and 2 <= len(values) <= MAX_VALUES:
            found.append(_conditions_on_values(name, values.drop_nulls()))
    return found


def _has_literals(dtype: pl.DataType) -> bool:
    return is_text(dtype) or dtype.is_numeric() or dtype in (pl.Boolean, pl.Date, pl.Datetime)


def _values_if_few(scale: OrderedColumn) -> list[float] | None:
    """A column's finite values, if there are so few that each can be a range of its own."""
    if scale.column.values is None:
        return None
    numbers = scale.column.values.to_frame().select(scale.number_of(pl.first()).unique().sort()).to_series()
    return numbers.filter(numbers.is_finite()).to_list() if len(numbers) <= _RANGES + 1 else None


def _conditions_on_values(name: str, values: pl.Series) -> Conditions:
    value, texts = col(name), values
    if is_text(values.dtype):
        # Words such as NA may count as null, as they will when the condition is pasted.
        present = values.to_frame("text").select(read_present(TextColumn.of(values))).to_series()
        value, texts = value.cast(pl.String), present.drop_nulls()
    code = value.replace_strict(texts, range(len(texts)), default=len(texts), return_dtype=pl.Int16)
    literals = map(spell_literal, texts)
    return _with_null_condition(
        name, code, [(f"{sql_name(name)} = {each}", at, at) for at, each in enumerate(literals)], len(texts)
    )


def _conditions_on_ranges(scale: OrderedColumn, cuts: Sequence[str], is_cut: bool) -> Conditions:
    name, last = scale.column.role.name, len(cuts)
    column, above = sql_name(name), [_is_above(scale, cut).cast(pl.Int16) for cut in cuts]
    rows = [(f"{column} <= {cut}", 0, at) for at, cut in enumerate(cuts)]
    rows += [(f"{column} > {cut}", at + 1, last) for at, cut in enumerate(cuts)]
    for at, (low, high) in enumerate(pairwise(cuts), 1):
        single = scale.dtype.is_integer() and int(high) - int(low) == 1
        value = spell_text(high) if is_text(scale.column.dtype) else high
        rows.append((f"{column} = {value}" if single else f"{column} > {low} AND {column} <= {high}", at, at))
    code, dates = sum(above[1:], above[0]), scale.column.dates
    if dates is None or dates.misfit is None:
        return _with_null_condition(name, code.fill_null(last + 1), rows, last + 1, last if is_cut else -1)
    # Words among dates are not null. One of them, which is usually the only one, has a condition of its own.
    text = col(name).cast(pl.String)
    misfit_code, other_word_code, null_code = last + 1, last + 2, last + 3
    word = pl.when(text == dates.misfit).then(misfit_code).otherwise(other_word_code)
    undated = pl.when(is_missing(text)).then(null_code).otherwise(word)
    rows.append((f"{column} = {spell_text(dates.misfit)}", misfit_code, misfit_code))
    return _with_null_condition(name, code.fill_null(undated.cast(pl.Int16)), rows, null_code, last if is_cut else -1)


def _is_above(scale: OrderedColumn, cut: str) -> pl.Expr:
    """Whether a value is above a cut.

    It uses the constant that is printed, so that pasting the condition gives the same rows.
    """
    name, stored = scale.column.role.name, scale.column.dtype
    if not is_text(stored):
        no_rows = pl.LazyFrame(schema={name: stored})
        condition = f"{sql_name(name)} > {cut}"
        return fit_sql_to_types(
            condition, no_rows.collect_schema(), lambda query: query(no_rows).collect(), is_condition=True
        ).expr
    limit = datetime.fromisoformat(cut.strip("'")) if scale.dtype.is_temporal() else float(cut)
    return scale.number > scale.to_number(pl.lit(limit))


def _with_null_condition(
    name: str, code: pl.Expr, rows: list[tuple[str, int, int]], null: int, last_range: int = -1
) -> Conditions:
    """These conditions, and `IS NULL` for the code `null`.

    The codes up to `last_range` are ranges between quantiles.
    """
    schema = {"sql": pl.String, "low": pl.Int16, "high": pl.Int16}
    table = pl.DataFrame([*rows, (f"{sql_name(name)} IS NULL", null, null)], schema, orient="row")
    table = table.with_columns(is_cut=pl.col("high") <= last_range)
    return Conditions(name, Role(f"{name} code", code, (name,)), null + 1, table)


def _spell_cuts(scale: OrderedColumn, cuts: Sequence[float], exact: bool) -> list[str]:
    """The cuts as SQL, with as few digits as keep them apart; or with `exact`, as keep their values."""
    if scale.dtype in (pl.Date, pl.Datetime):
        texts = [scale.spell(cut) for cut in cuts]
        days = [text[:10] for text in texts]
        return [f"'{text}'" for text in dict.fromkeys(days if len(set(days)) == len(texts) and not exact else texts)]
    spellings = ([scale.spell(cut, digits) for cut in cuts] for digits in range(3, 18))
    texts = next(
        each
        for each in spellings
        if scale.is_whole or (list(map(float, each)) == list(cuts) if exact else len(set(each)) == len(cuts))
    )
    return [text if scale.is_whole else repr(float(text)) for text in texts]

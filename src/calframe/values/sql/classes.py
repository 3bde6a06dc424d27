"""An Enum in SQL. Quoted text is one of its names, and a number is a position among them, from 0."""

import re
from dataclasses import replace

import polars as pl

from calframe.messages.errors import CalframeError, quote, quote_list
from calframe.values.class_names import (
    as_position,
    categories_of,
    has_rival_numbers,
    has_word_names,
    list_positions,
    name_class,
)
from calframe.values.sql.operands import Operands
from calframe.values.sql.syntax import SqlComparison, spell_text
from calframe.values.sql.text_sides import holds_numbers
from calframe.values.truth import as_truth_numbers

_MOST_CASES = 12


def compare_classes(operands: Operands, span: range, comparison: SqlComparison) -> SqlComparison:
    """Rewrite a comparison of which `span` is an Enum. Gives the comparison with the constants that are left."""
    dtype, constants = operands.dtype(span) or pl.Null(), comparison.constants
    names = categories_of(dtype)
    meets_column = any(_holds_positions(operands, other, has_word_names(dtype)) for other in comparison.operands)
    if not has_word_names(dtype):
        # Among the years 2025 and 2026, 2026 is no position, and so leaves no doubt.
        numbers = {constant.text for constant in constants if constant.kind == "number"}
        if (meets_column or numbers & set(list_positions(names))) and not as_truth_numbers(names):
            refuse_rival_numbers(operands, span)
        return comparison
    classes = {constant: name_class(constant.text, dtype) for constant in constants if constant.kind == "text"}
    known = {constant: names.index(name) for constant, name in classes.items() if name in names}
    if meets_column or any(constant.kind in ("number", "truth") for constant in constants):
        operands.replace_with_helper(span, as_position(operands.sql.compile(span)))
        for constant in classes:
            operands.sql.replace(constant.span, str(known.get(constant, -1)))
        return replace(comparison, constants=[constant for constant in constants if constant not in classes])
    if known and (comparison.relation != "ordered" or len(known) == len(classes)):
        # Names stay names, so that polars can still skip the folders and row groups of other values.
        for constant, position in known.items():
            operands.sql.replace(constant.span, spell_text(names[position]))
        spelled = [replace(each, text=names[known[each]]) if each in known else each for each in constants]
        return replace(comparison, constants=spelled)
    misspelt = [constant.text for constant in classes if not re.search(r"\d", constant.text)]
    if misspelt and comparison.relation != "unequal":
        raise CalframeError(
            f"{quote(operands.name(span))} holds the classes {quote_list(names)}, so it cannot be compared with "
            f"{quote(misspelt[0])}."
        )
    return comparison


def refuse_rival_numbers(operands: Operands, span: range) -> None:
    """Refuse to use an Enum as a number if its names spell other numbers than their positions."""
    dtype, column = operands.dtype(span), operands.sql.original(span)
    if not has_rival_numbers(dtype):
        return
    names = categories_of(dtype)
    cases = " ".join(f"WHEN '{name}' THEN {position}" for position, name in enumerate(names[:_MOST_CASES]))
    raise CalframeError(
        f"{quote(operands.name(span))} has the classes {quote_list(names, 6)}, so a number could be a name or a "
        "position from 0. Write a class's name in single quotes. "
        f"For the number that a name spells, write TRY_CAST(CAST({column} AS VARCHAR) AS DOUBLE). "
        f"For its position, write CASE {column} {cases}{' …' if names[_MOST_CASES:] else ''} END."
    )


def _holds_positions(operands: Operands, span: range, may_be_text: bool) -> bool:
    dtype = operands.dtype(span) or pl.Null()
    return dtype.is_numeric() or (may_be_text and dtype == pl.String and holds_numbers(operands.text_column(span)))

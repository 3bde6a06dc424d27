"""Adding a user's condition or derived column to a dataset, adapted to what its columns hold."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.columns import Role, col
from calframe.core.steps import Derive, Formula, Where
from calframe.io.dataset import Dataset
from calframe.io.runner import peek
from calframe.messages.errors import CalframeError, quote
from calframe.values.sql.formula import columns_needed_as_text, fit_sql_to_types
from calframe.values.sql.syntax import formula_error
from calframe.values.sql.typed import TypedFormula
from calframe.values.text import TextColumn
from calframe.values.truth import as_boolean


def add_formula(dataset: Dataset, step: Formula) -> Dataset:
    """The dataset after this step. A formula that does not suit the columns is refused now."""
    if not isinstance(step.formula, str | pl.Expr):
        raise CalframeError(f"Expected SQL or a polars expression, not {quote(step.formula)}.")
    dataset = dataset.prepare_columns(
        step.inputs, columns_needed_as_text(step.formula) if isinstance(step.formula, str) else ()
    )
    step = replace(step, fitted=_fit_formula(step, dataset))
    try:
        step.apply(pl.LazyFrame(schema=dataset.schema)).collect()
    except pl.exceptions.PolarsError as error:
        raise formula_error(str(step.formula), error) from error
    return dataset.with_step(step)


def with_booleans_for(roles: Iterable[Role], dataset: Dataset) -> Dataset:
    """Convert a CSV's yes and no to Booleans wherever a role's expression needs them so, as `~pl.col("wrong")` does."""
    names = (name for role in roles if not role.is_column for name in _find_boolean_operands(role.expr, dataset))
    for name in dict.fromkeys(list(names)):
        dataset = dataset.with_step(Derive(as_boolean(col(name)), name))
    return dataset


def _fit_formula(step: Formula, dataset: Dataset) -> TypedFormula:
    formula, is_condition = step.formula, isinstance(step, Where)
    types = pl.Schema({name: dataset.schema[name] for name in step.inputs})
    if isinstance(formula, str):
        return fit_sql_to_types(formula, types, partial(peek, dataset), is_condition=is_condition)
    if formula.meta.is_column() and not is_condition:
        return TypedFormula(formula)
    return TypedFormula(
        formula, pl.Schema(types | dict.fromkeys(_find_boolean_operands(formula, dataset), pl.Boolean()))
    )


def _find_boolean_operands(expr: pl.Expr, dataset: Dataset) -> list[str]:
    """The expression's columns that hold truth words in a CSV, unless it treats them as text.

    Other formats state their types.
    """
    without_names = re.sub(r'(col|alias)\("[^"]*"\)', "", str(expr))
    if re.search(r'"|\.str\.|String', without_names):
        return []
    from_csv = {name for reader in dataset.readers if reader.syntax == "csv" for name in reader.schema}
    texts = [name for name in expr.meta.root_names() if name in from_csv and dataset.schema.get(name) == pl.String]
    # A column that only splits the rows into windows works as text, and may also be a key of the output.
    without_windows = re.sub(r'over\(\[(col\("[^"]*"\)(, )?)+\]\)', "", str(expr))
    operands = [name for name in texts if str(col(name)) in without_windows]
    return [name for name in operands if TextColumn(col(name), partial(peek, dataset)).holds_truth]

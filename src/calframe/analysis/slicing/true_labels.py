"""Columns that follow from the true label. Within one of their values, even a calibrated model looks wrong."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from calframe.calls import Evaluation, Executor
from calframe.core.columns import as_roles, col
from calframe.io.runner import peek
from calframe.layouts.vector_steps import TRUTH
from calframe.messages.errors import quote_list

_FIRST_ROWS = 20_000
_FEWEST_ROWS_OF_A_LABEL = 5
"""Where each label has only a row or two, as with free text, any column would seem to follow from it."""


def list_revealing_columns(evaluation: Evaluation, executor: Executor, names: Sequence[str]) -> list[str]:
    """Those of these columns that are named like the truth, or that have one value for each true class.

    The second kind are the classes' names, their groups, and one-hot columns. But a column that follows from the
    prediction too, as a data set with classes of its own does, is known beforehand.
    """
    named, known = evaluation.layout.named, [name for name in names if name in evaluation.revealing_columns]
    others = [name for name in names if name not in known]
    if not (others and "label" in named and evaluation.has_rows) or "multilabel" in named:
        return known
    evaluation = evaluation.prepare_columns(as_roles(others))
    has_vectors = TRUTH.inputs[0] in evaluation.dataset.schema
    found = _list_followers(TRUTH.expr if has_vectors else col(named["label"][0]), others, evaluation, executor)
    predicted = "predicted" if has_vectors and "classwise" not in named else named.get("predicted")
    harmless = _list_followers(col(predicted), found, evaluation, executor) if found and predicted else []
    return [*known, *(name for name in found if name not in harmless)]


def _list_followers(key: pl.Expr, names: list[str], evaluation: Evaluation, executor: Executor) -> list[str]:
    """The columns that vary, but not within any value of the key."""

    def find_ends(columns: list[str], rows: pl.LazyFrame) -> pl.LazyFrame:
        hashes = [col(name).hash() for name in columns]
        least = {f"least_{at}": each.min() for at, each in enumerate(hashes)}
        greatest = {f"greatest_{at}": each.max() for at, each in enumerate(hashes)}
        return rows.filter(key.is_not_null()).group_by(key.alias("key")).agg(pl.len(), **least, **greatest)

    def keep_constant(columns: list[str], ends: pl.DataFrame) -> list[str]:
        ends = ends.group_by("key").agg(pl.col("^least_.*$").min(), pl.col("^greatest_.*$").max())
        return [name for at, name in enumerate(columns) if ends[f"least_{at}"].equals(ends[f"greatest_{at}"])]

    # The first rows rule out most columns, so that there is seldom a scan.
    first = peek(evaluation.dataset, lambda rows: find_ends(names, rows.head(_FIRST_ROWS)))
    if first["len"].sum() < _FEWEST_ROWS_OF_A_LABEL * first.height or not (likely := keep_constant(names, first)):
        return []
    ends = executor.query(evaluation, partial(find_ends, likely))
    varying = [name for at, name in enumerate(likely) if ends[f"least_{at}"].n_unique() > 1]
    return [name for name in keep_constant(likely, ends) if name in varying]


def describe_revealing(names: Sequence[str]) -> str:
    return (
        f"The values of {quote_list(names)} give away part of the outcome, so even a perfectly calibrated model can "
        "look wrong within one. Slice on what is known when the prediction is made, such as the predicted class."
    )

"""Models, splits or IoU thresholds whose rows are pooled, where they should usually be keys."""

from collections.abc import Callable

import polars as pl

from calframe.core.columns import Role, col
from calframe.core.hashing import stable_hash
from calframe.core.sums import Sum
from calframe.engine.checks.check import Needs, Scanned
from calframe.io.runner import peek
from calframe.messages.errors import note, quote, warn
from calframe.messages.suggestions import suggest_grouping
from calframe.prepare.evaluation import Evaluation


def needs(evaluation: Evaluation) -> Needs:
    """Each column's least and greatest hash. A query of its own is cheaper, but would run a lazy caller's again."""
    schema, columns, sums = evaluation.dataset.schema, {}, []
    for name in _find_pooled_columns(evaluation) if evaluation.from_lazy_frame else ():
        hashed = pl.when(col(name).is_not_null()).then(stable_hash(col(name), schema[name]))
        columns[f"hash_{name}"] = Role(name, hashed, (name,))
        sums.append(Sum(f"min_{name}", pl.col(f"hash_{name}"), power=0, fold="min"))
        sums.append(Sum(f"max_{name}", pl.col(f"hash_{name}"), power=0, fold="max"))
    return Needs(sums, columns)


def report_pooled_columns(scanned: Scanned) -> None:
    for name, remark in _find_pooled_columns(scanned.evaluation).items():
        if _has_several_values(scanned.evaluation, scanned.all_cells, name):
            remark(name)


def _find_pooled_columns(evaluation: Evaluation) -> dict[str, Callable[[str], None]]:
    """The columns that should usually be keys and are not, each with a function that tells the user."""
    threshold, kept_apart = evaluation.layout.kind.threshold_key, evaluation.grouped_columns
    remarks = {threshold: _warn_of_pooled_thresholds} if threshold else {}
    if "file" not in kept_apart:
        remarks |= {"model": _note_pooled_models, "split": _note_pooled_splits}
    present = [
        name for name, dtype in evaluation.dataset.schema.items() if not (dtype.is_nested() or dtype.is_object())
    ]
    return {name: remark for name, remark in remarks.items() if name in present and name not in kept_apart}


def _has_several_values(evaluation: Evaluation, cells: pl.DataFrame, name: str) -> bool:
    if f"min_{name}" in cells:
        return bool(cells[f"min_{name}"].min() != cells[f"max_{name}"].max())
    if evaluation.from_lazy_frame and not evaluation.dataset.files:
        # Stored tallies that are still a plan: a peek would tally all their rows again.
        return False
    first = peek(evaluation.dataset, lambda rows: rows.select(col(name)).drop_nulls().head(1))
    if first.is_empty():
        return False
    others = peek(evaluation.dataset, lambda rows: rows.select(col(name)).filter(col(name) != first.item()).head(1))
    return not others.is_empty()


def _note_pooled_models(key: str) -> None:
    note(f"The rows of several models are pooled, and their errors can cancel.{suggest_grouping(key)}")


def _note_pooled_splits(key: str) -> None:
    note(
        f"The rows of several values of {quote(key)} are pooled, so training rows may count too.{suggest_grouping(key)}"
    )


def _warn_of_pooled_thresholds(key: str) -> None:
    warn(f"Several IoU thresholds are pooled, so each detection counts more than once.{suggest_grouping(key)}")

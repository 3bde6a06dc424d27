"""`cf.slices`: each value of some columns, ranked with allowance for their size and their number."""

import re
from typing import Unpack

import polars as pl

from calframe.analysis.slicing.ranges import Ranges, has_many_values, ranges_of
from calframe.core.columns import Columns, Role, as_roles
from calframe.engine.evaluate import evaluate
from calframe.engine.evaluation import Evaluation
from calframe.engine.figures import figures
from calframe.engine.inputs import Data, Table, table_call
from calframe.engine.spec import Options
from calframe.errors import CalframeError, note, option, shown, warn
from calframe.layouts.guessing import like
from calframe.layouts.patterns import matching_columns
from calframe.metrics import binned, interval
from calframe.metrics.distributions import critical_value
from calframe.values.keys import as_text

_FROM_TRUTH = re.compile("iou|same_identity|purity|truth_id|category_has_truth|(category|all)_objects|acc(_norm)?")
_METRICS = (binned.ECE, interval.ECE_LOW, interval.NOISE_FLOOR, interval.DEBIASED_ECE, *interval.ECE_NOISE)
_COLUMNS = {
    "column": pl.String(),
    "value": pl.String(),
    "count": pl.Int64(),
    "ece": pl.Float64(),
    "ece_low": pl.Float64(),
    "noise_floor": pl.Float64(),
    "flagged": pl.Boolean(),
}


@table_call
def slices(data: Data, *, on: Columns, ranges: int = 10, top: int | None = None, **options: Unpack[Options]) -> Table:
    """Where calibration is worst: each value of some columns, ranked by ``ece_low``.

    Parameters
    ----------
    on
        Columns or expressions, each sliced on its own, in a pass of its own.
    ranges
        How many quantile ranges to cut a column into, if it has more than 20 distinct floats or times,
        or 100 distinct integers or dates. Integers named like a class, label or id stay whole, and
        0 keeps every column whole.
    top
        How many of each group's worst slices to keep. By default all.
    data, **options
        As in `summary`.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys, ``column``, ``value`` as text, ``count``, ``ece``, ``ece_low``, ``noise_floor``, and
        ``flagged``: whether the error is beyond noise, allowing for the group's number of slices.

    Examples
    --------
    >>> import calframe as cf
    >>> worst = cf.slices("data/digits", probs="probs", on="predicted", where="model = 'naive_bayes'", top=1)
    >>> worst.select("value", "flagged").rows()
    [('8', True)]
    """
    if not 0 <= ranges <= 1000 or (top is not None and top < 1):
        raise CalframeError(f"ranges must be from 0 to 1,000 and top at least 1; got {ranges} and {top}.")
    evaluation = evaluate(data, options, apart=on)
    roles = as_roles(on, evaluation.dataset.columns)
    if not roles or len({role.name for role in roles}) < len(roles):
        raise CalframeError("Name one or more columns to slice on, each once.")
    for role in roles:
        evaluation.split_by(role)
    warn_of_true_labels(evaluation, roles)

    def compute(working: Evaluation) -> pl.DataFrame:
        table = pl.concat(_sliced(working, role, ranges) for role in roles)
        return _ranked(table, working.keys, working.spec.level, top)

    return evaluation.table(_COLUMNS, compute)


def _sliced(evaluation: Evaluation, role: Role, count: int) -> pl.DataFrame:
    cut: Ranges | None = None
    if count and evaluation.has_rows and has_many_values(evaluation, role):
        cut = ranges_of(evaluation, role, count)
    split = evaluation.split_by(cut.position if cut else role)
    table = split.as_part(figures(split, _METRICS).collect())
    value = as_text(pl.col("part"), table.schema["part"])
    if cut:
        value = pl.lit(pl.Series([*cut.labels, "NaN"])).gather(pl.col("part"))
        note(f"Cut {shown(role.name)} into {len(cut.labels)} ranges; {option('ranges', 0)} keeps each value apart.")
    return table.with_columns(column=pl.lit(role.name), value=value).drop("part")


def _ranked(table: pl.DataFrame, keys: list[str], level: float, top: int | None) -> pl.DataFrame:
    """Worst first by the lower bound, since the largest raw ECEs belong to the smallest slices."""
    excess, error = pl.col("debiased"), pl.col("variance").sqrt()
    tail = (1 - level) / 2 / pl.col("ece").count().over(keys).clip(lower_bound=1)
    table = table.with_columns(flagged=(excess > critical_value(tail, pl.col("freedom")) * error).fill_null(False))
    # Rounded, so that a last-digit wobble in the sums cannot reorder equal slices from run to run.
    order = (pl.col("ece_low").round(12), (excess / error).fill_nan(None).round(9), "column", "value")
    table = table.sort(order, descending=[True, True, False, False], nulls_last=True)
    return table if top is None else table.filter(pl.int_range(pl.len()).over(keys) < top)


def revealing_columns(evaluation: Evaluation) -> list[str]:
    """The columns that give away some of the outcome: its own, the true label, and what matching found."""
    schema, outcome = evaluation.dataset.columns, evaluation.rows.outcome
    labels = (
        matching_columns(evaluation.named["label"], evaluation.source.columns | schema)
        if "label" in evaluation.named
        else []
    )
    usual = [
        *like("label", schema),
        *like("correct", schema),
        *(name for name in schema if _FROM_TRUTH.fullmatch(name)),
    ]
    return list(dict.fromkeys([*(outcome.inputs if outcome else ()), *labels, *usual]))


def warn_of_true_labels(evaluation: Evaluation, roles: tuple[Role, ...]) -> None:
    revealing = revealing_columns(evaluation)
    for name in (name for role in roles for name in role.inputs if name in revealing):
        warn(
            f"{shown(name)} gives away part of the outcome, so even a perfectly calibrated model can look wrong "
            "within one of its values. Slice on what is known when the prediction is made, such as the predicted class."
        )

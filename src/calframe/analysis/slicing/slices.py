"""`cf.slices`: each value of some columns, ranked with allowance for their size and their number."""

from typing import Unpack

import polars as pl

from calframe.analysis.slicing.ranges import OrderedColumn, Ranges, cut_into_ranges, holds_class_ids
from calframe.analysis.slicing.true_labels import describe_revealing, list_revealing_columns
from calframe.calls import (
    NO_DATA,
    Data,
    Eager,
    Evaluation,
    Executor,
    Frame,
    Options,
    Purpose,
    Question,
    Request,
    Tally,
    data_call,
    evaluate,
)
from calframe.core.columns import Columns, Role, as_roles, inputs_of
from calframe.engine.figures import build_request, reduce_tally
from calframe.engine.profile import profile_columns
from calframe.engine.request import PART
from calframe.messages.errors import CalframeError, note, quote, warn
from calframe.messages.suggestions import Fix, suggest
from calframe.metrics import binned, interval
from calframe.metrics.distributions import critical_value
from calframe.values.keys import as_text

_MOST_INTEGERS, _MOST_FLOATS = 100, 20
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


@data_call
def slices(
    data: Frame | Eager = NO_DATA, *, on: Columns, ranges: int = 10, top: int | None = None, **options: Unpack[Options]
) -> Frame:
    """Where calibration is worst: each value of some columns, ranked by ``ece_low``.

    Parameters
    ----------
    on
        Columns or expressions, each sliced on its own.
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
    return ask_slices(data, on=on, ranges=ranges, top=top, **options).table_like(data)


def ask_slices(
    data: Data, *, on: Columns, ranges: int = 10, top: int | None = None, **options: Unpack[Options]
) -> Question:
    if not 0 <= ranges <= 1000 or (top is not None and top < 1):
        raise CalframeError(f"ranges must be from 0 to 1,000 and top at least 1; got {ranges} and {top}.")
    evaluation = evaluate(data, options, purpose=Purpose(parts=[on]))
    return slices_question(evaluation, as_roles(on, evaluation.dataset.columns), ranges, top)


def slices_question(
    evaluation: Evaluation, roles: tuple[Role, ...], ranges: int = 10, top: int | None = None
) -> Question:
    if not roles or len({role.name for role in roles}) < len(roles):
        raise CalframeError("Name one or more columns to slice on, each once.")
    for role in roles:
        evaluation.check_key(role)

    def compute(evaluation: Evaluation, executor: Executor) -> pl.DataFrame:
        cuts = _cut_columns(evaluation, executor, roles, ranges) if ranges and evaluation.has_rows else {}
        parts = [cuts[role.name].position if role.name in cuts else role for role in roles]
        requests = [build_request(evaluation, _METRICS, part).by_cluster(evaluation.rows.cluster) for part in parts]
        tallies = (tally for own in _group_by_scan(requests) for tally in executor.tally(evaluation, own))
        table = pl.concat(_reduce_slices(tally, cuts, evaluation.spec.level) for tally in tallies)
        table = _rank_slices(table, evaluation.keys, evaluation.spec.level, top)
        return _without_flags_on_true_labels(table, evaluation, executor, roles)

    return Question(evaluation, _COLUMNS, compute)


def _cut_columns(evaluation: Evaluation, executor: Executor, roles: tuple[Role, ...], count: int) -> dict[str, Ranges]:
    """The ranges of the columns that have too many numbers or times to slice by each value."""
    evaluation = evaluation.prepare_columns(roles)
    ordered = [role for role in roles if not holds_class_ids(role, role.dtype(evaluation.dataset.schema))]
    scales = []
    for column in profile_columns(evaluation, executor, ordered, most_values=_MOST_INTEGERS, most_texts=0):
        if scale := OrderedColumn.of(column):
            most = _MOST_INTEGERS if scale.dtype.is_integer() or scale.dtype == pl.Date else _MOST_FLOATS
            scales += [scale] if column.values is None or len(column.values) > most else []
    cuts = cut_into_ranges(evaluation, executor, scales, count)
    whole = suggest(Fix("To keep each value apart", {"ranges": 0}), try_first=False) if cuts else ""
    for name, cut in cuts.items():
        note(f"Cut {quote(name)} into {len(cut.labels)} ranges.{whole if name == list(cuts)[-1] else ''}")
    return cuts


def _group_by_scan(requests: list[Request]) -> list[list[Request]]:
    """The requests in up to two groups that can each share a scan.

    A column that is a key may be read as text, so an expression that computes on the same column needs another scan.
    """
    parts = {request: request.part for request in requests if request.part}
    as_typed = {part.name for part in parts.values() if part.is_column}
    apart = [request for request, part in parts.items() if not part.is_column and as_typed & set(part.inputs)]
    return [[request for request in requests if request not in apart], apart]


def _reduce_slices(tally: Tally, cuts: dict[str, Ranges], level: float) -> pl.DataFrame:
    assert tally.request.part is not None
    name, table = tally.request.part.name, reduce_tally(tally, _METRICS, level)
    labels = as_text(PART, table.schema["part"])
    if name in cuts:
        labels = pl.lit(pl.Series([*cuts[name].labels, "NaN"])).gather(PART)
    return table.with_columns(column=pl.lit(name), value=labels).drop("part")


def _rank_slices(table: pl.DataFrame, keys: list[str], level: float, top: int | None) -> pl.DataFrame:
    """Flag the slices, and sort them worst first by `ece_low`, since the largest raw ECEs belong to the
    smallest slices.
    """
    excess, error = pl.col("debiased"), pl.col("variance").sqrt()
    tail = (1 - level) / 2 / pl.col("ece").count().over(keys).clip(lower_bound=1)
    table = table.with_columns(flagged=(excess > critical_value(tail, pl.col("freedom")) * error).fill_null(False))
    # Rounded, so that a last-digit wobble in the sums cannot reorder equal slices from run to run.
    order = (pl.col("ece_low").round(12), (excess / error).fill_nan(None).round(9), "column", "value")
    table = table.sort(order, descending=[True, True, False, False], nulls_last=True)
    return table if top is None else table.filter(pl.int_range(pl.len()).over(keys) < top)


def _without_flags_on_true_labels(
    table: pl.DataFrame, evaluation: Evaluation, executor: Executor, roles: tuple[Role, ...]
) -> pl.DataFrame:
    revealing = list_revealing_columns(evaluation, executor, inputs_of(roles))
    if not (names := [role.name for role in roles if set(role.inputs) & set(revealing)]):
        return table
    warn(f"{describe_revealing(revealing)} So none of those slices is flagged.")
    return table.with_columns(pl.when(~pl.col("column").is_in(names)).then("flagged"))

"""`cf.calibration_curve` and `cf.calibration_error`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Unpack

import polars as pl

from calframe.calls import (
    NO_DATA,
    Data,
    Eager,
    Evaluation,
    Frame,
    Options,
    Question,
    Request,
    Tally,
    data_call,
    evaluate,
)
from calframe.calls.public import public_call
from calframe.calls.question import FromTallies
from calframe.core.binning import Binning
from calframe.core.columns import Columns, as_roles, check_key_names, inputs_of
from calframe.core.curve import CURVE_COLUMNS, CURVE_INPUTS, CURVE_SUMS, curve_keys, expand_to_all_bins, reduce_curve
from calframe.core.reduce import Cells
from calframe.engine.budget import TooManyGroupsError
from calframe.engine.stored import binning_of
from calframe.messages.errors import CalframeError, quote_list
from calframe.metrics.clusters import with_effective_rows
from calframe.prepare.inputs import as_dataset, as_kind_of

MAX_CURVE_ROWS = 20_000_000


@data_call
def calibration_curve(data: Frame | Eager = NO_DATA, **options: Unpack[Options]) -> Frame:
    """The reliability curve: confidence against accuracy in every bin of every group.

    Parameters
    ----------
    data, **options
        As in `summary`.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys, ``bin``, ``bin_lower``, ``bin_upper``, ``count``, ``weight``, ``avg_confidence``,
        ``avg_accuracy``, and Wilson's interval ``accuracy_low`` to ``accuracy_high``. Empty bins
        have a count of 0 and null means. ``dropped``, if asked for, is the group's, on each of its
        bins. A curve of more than 20 million rows is refused.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> rows = pl.DataFrame({"score": [0.75, 0.75], "correct": [1, 0]})
    >>> cf.calibration_curve(rows, bins=2).select("bin", "count", "avg_confidence", "avg_accuracy").rows()
    [(0, 0, None, None), (1, 2, 0.75, 0.5)]
    """
    return ask_calibration_curve(data, **options).table_like(data)


def ask_calibration_curve(data: Data, **options: Unpack[Options]) -> Question:
    return curve_question(evaluate(data, options))


def curve_question(evaluation: Evaluation) -> Question:
    binning = evaluation.spec.binning
    request = Request(evaluation.sums_for(CURVE_SUMS), binning=binning, most_groups=MAX_CURVE_ROWS // binning.count)
    analysis = FromTallies([request.by_cluster(evaluation.rows.cluster)], build_curve)
    return Question(evaluation, CURVE_COLUMNS, analysis, order=["bin"])


def build_curve(evaluation: Evaluation, shards: Iterable[Tally]) -> pl.DataFrame:
    curves, groups = [], 0
    try:
        for shard in shards:
            assert shard.binning is not None
            groups += shard.cells.n_unique(shard.keys)
            if groups * shard.binning.count > MAX_CURVE_ROWS:
                raise _too_many_groups_error(evaluation, groups)
            cells = shard.cells_along("bin", evaluation.spec.level)
            # Blocks of ids only pair models, and leave the rows independent.
            curves.append(
                _curve_of_shard(shard, shard.binning, cells if evaluation.rows.cluster else replace(cells, blocks=None))
            )
    except TooManyGroupsError as error:
        raise _too_many_groups_error(evaluation, error.args[0]) from None
    return pl.concat(curves)


def _curve_of_shard(tally: Tally, binning: Binning, cells: Cells) -> pl.DataFrame:
    table = expand_to_all_bins(with_effective_rows(cells), tally.keys, binning.count, cells.level)
    lower, upper = pl.col("bin"), pl.col("bin") + 1
    if tally.edges is None:
        edges = pl.lit(pl.Series(binning.edges))
        return table.with_columns(bin_lower=edges.gather(lower), bin_upper=edges.gather(upper)).collect()
    table, own = table.join(tally.edges.lazy(), on=tally.keys, how="left", nulls_equal=True), pl.col("edges").list
    return table.with_columns(bin_lower=own.get(lower), bin_upper=own.get(upper)).drop("edges").collect()


def _too_many_groups_error(evaluation: Evaluation, groups: int) -> CalframeError:
    bins = binning_of(evaluation).count
    return CalframeError(
        f"About {groups:,} groups of {bins:,} bins make a curve of more than {MAX_CURVE_ROWS:,} "
        f"rows, the limit. Is an id among the keys {quote_list(evaluation.key_names)}? "
        "Group by fewer values, use fewer bins, or ask for a summary."
    )


@public_call
def calibration_error(curve: Frame | Eager, *, by: Columns = None) -> Frame:
    """ECE and MCE from a curve, for its own groups or for coarser ones.

    With fewer keys than the curve has, bins are pooled by ``weight`` before the gaps are taken,
    which gives the ECE of the pooled rows. A mean of the groups' ECEs would not.

    Parameters
    ----------
    curve
        A result of `calibration_curve`. Bins whose edges differ cannot be pooled, and are refused.
    by
        The keys to keep. By default, all of them; ``[]`` pools everything.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys, ``count``, ``ece`` and ``mce``.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> rows = pl.DataFrame({"day": [1, 1, 2, 2], "score": [0.75] * 4, "correct": [1, 1, 1, 0]})
    >>> curve = cf.calibration_curve(rows, by="day")
    >>> cf.calibration_error(curve)["ece"].to_list(), cf.calibration_error(curve, by=[])["ece"].item()
    ([0.25, 0.25], 0.0)
    """
    dataset = as_dataset(curve)
    keys = as_roles(curve_keys(dataset.columns.names()) if by is None else by, dataset.columns)
    check_key_names([key.name for key in keys], ("count", "ece", "mce"))
    errors = reduce_curve(dataset.prepare_columns([*CURVE_INPUTS, *inputs_of(keys)]).scan(), keys)
    return as_kind_of(curve, errors)

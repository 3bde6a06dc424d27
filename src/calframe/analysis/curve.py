"""`cf.calibration_curve` and `cf.calibration_error`."""

from collections.abc import Iterable
from functools import partial
from typing import Unpack, overload

import polars as pl

from calframe.core.columns import Columns, as_roles, check_key_names, inputs_of
from calframe.core.curve import CURVE_COLUMNS, CURVE_INPUTS, CURVE_SUMS, curve_errors, curve_keys, lay_out
from calframe.core.reduce import Cells
from calframe.engine.evaluate import evaluate
from calframe.engine.evaluation import Evaluation
from calframe.engine.figures import cells_of, used_once, watched
from calframe.engine.inputs import Data, Eager, Table, as_dataset, table_call
from calframe.engine.passes import TooManyGroupsError
from calframe.engine.spec import Options
from calframe.errors import CalframeError, listed
from calframe.metrics.clusters import with_effective_rows

MAX_CURVE_ROWS = 20_000_000
_SIDES = {"bin_lower": 0, "bin_upper": 1}


@table_call
def calibration_curve(data: Data, **options: Unpack[Options]) -> Table:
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
    return evaluate(data, options).table(CURVE_COLUMNS, _curve, order=["bin"], one_pass=True)


def _curve(evaluation: Evaluation) -> pl.LazyFrame:
    most, clustered = MAX_CURVE_ROWS // evaluation.spec.binning.count, evaluation.rows.unit is not None
    try:
        return curve_from(evaluation, cells_of(evaluation, None, CURVE_SUMS, blocks=clustered, max_groups=most))
    except TooManyGroupsError as error:
        raise _too_many(evaluation, error.args[0]) from None


def curve_from(evaluation: Evaluation, shares: Iterable[Cells]) -> pl.LazyFrame:
    keys = evaluation.keys
    cells = pl.concat(used_once(evaluation, each, with_effective_rows, CURVE_SUMS, ["cell"]) for each in shares)
    cells = watched(evaluation, cells, partial(_refuse_too_many, evaluation))
    table = lay_out(cells, keys, evaluation.bin_count, evaluation.spec.level)
    if evaluation.spec.binning.strategy == "quantile":
        table = table.join(evaluation.quantile_edges().lazy(), on=keys, how="left", nulls_equal=True)
        return table.with_columns(
            **{name: pl.col("edges").list.get(pl.col("bin") + side) for name, side in _SIDES.items()}
        )

    def edges(positions: pl.Series) -> pl.Series:
        # Looked up as the plan runs, since only then does a lazy tally tell its binning.
        return pl.Series(evaluation.binning.edges).gather(positions)

    ends = {
        name: (pl.col("bin") + side).map_batches(edges, pl.Float64, is_elementwise=True)
        for name, side in _SIDES.items()
    }
    return table.with_columns(**ends)


def _refuse_too_many(evaluation: Evaluation, cells: pl.DataFrame) -> None:
    if (groups := cells.n_unique(evaluation.keys)) * evaluation.binning.count > MAX_CURVE_ROWS:
        raise _too_many(evaluation, groups)


def _too_many(evaluation: Evaluation, groups: int) -> CalframeError:
    return CalframeError(
        f"About {groups:,} groups of {evaluation.binning.count:,} bins make a curve of more than {MAX_CURVE_ROWS:,} "
        f"rows, the limit. Is an id among the keys {listed(evaluation.key_names)}? "
        "Group by fewer values, use fewer bins, or ask for a summary."
    )


@overload
def calibration_error(curve: pl.LazyFrame, *, by: Columns = None) -> pl.LazyFrame: ...
@overload
def calibration_error(curve: Eager, *, by: Columns = None) -> pl.DataFrame: ...
def calibration_error(curve: Data, *, by: Columns = None) -> Table:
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
    errors = curve_errors(dataset.reading([*CURVE_INPUTS, *inputs_of(keys)]).scan(), keys)
    return errors if isinstance(curve, pl.LazyFrame) else errors.collect()

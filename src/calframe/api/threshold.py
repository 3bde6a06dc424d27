"""`cf.threshold`."""

import polars as pl

from calframe.api.inputs import Data, Table, table_call
from calframe.api.options import open_study
from calframe.api.study import Client, Invalid, Study, warn_if_empty
from calframe.core.columns import Column, Columns
from calframe.errors import check_share, counted, warn
from calframe.inference.thresholds import THRESHOLD_GRID, THRESHOLD_SUMS, fewest_rows, lowest_thresholds


@table_call
def threshold(
    data: Data,
    *,
    accuracy: float,
    by: Columns = None,
    score: Column = "score",
    correct: Column = "correct",
    level: float = 0.95,
    where: str | pl.Expr | None = None,
    invalid: Invalid = "raise",
    client: Client = None,
) -> Table:
    """The lowest score from which predictions can be accepted unchecked.

    Predictions with ``score >= threshold`` reach the accuracy, with confidence ``level``, on new
    data like this. The test counts independent right and wrong answers, so it takes no weights,
    clusters or soft targets.

    Parameters
    ----------
    accuracy
        The aim, such as 0.99.
    data, by, score, correct, level, where, invalid, client
        As in `summary`.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys; ``threshold``; ``coverage``, the share of rows that it keeps; their ``accuracy``;
        and ``accuracy_low``, the bound that passed. All four are null where no threshold passes.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> rows = pl.DataFrame({"score": [0.9] * 200 + [0.6] * 200, "correct": [1] * 200 + [1, 0] * 100})
    >>> cf.threshold(rows, accuracy=0.95).select("threshold", "coverage").rows()
    [(0.9, 0.5)]
    """
    check_share("accuracy", accuracy, 0.99)
    check_share("level", level, 0.95)
    study = open_study(data, score=score, correct=correct, by=by, where=where, invalid=invalid, client=client)
    study.require_rows("A threshold")

    def compute(study: Study) -> pl.DataFrame:
        tallies = study.tallies(THRESHOLD_GRID, THRESHOLD_SUMS)
        table = pl.concat(lowest_thresholds(cells, study.keys, accuracy, level) for cells in tallies)
        warn_if_empty(table)
        if missing := table["threshold"].null_count():
            warn(
                f"No threshold can be shown to reach an accuracy of {accuracy} in {missing:,} of "
                f"{counted(table.height, 'group')}. Even with no mistakes it takes "
                f"{counted(fewest_rows(accuracy, level), 'row')}; lower the aim or add data."
            )
        return table

    return study.table(dict.fromkeys(("threshold", "coverage", "accuracy", "accuracy_low"), pl.Float64()), compute)

"""What each threshold keeps: running sums from the highest score down, and the figures that follow from them."""

import polars as pl

from calframe.core.sums import COUNT, LOWEST, OUTCOMES, ratio

KEPT, HITS, ROWS, EVENTS = map(pl.col, ("kept", "hits", "rows", "events"))
FALSE_ALARMS = KEPT - HITS

THRESHOLD_FIGURES = {
    "threshold": LOWEST.col,
    "coverage": KEPT / ROWS,
    "accuracy": ratio(HITS, KEPT),
    "precision": ratio(HITS, KEPT),
    "recall": ratio(HITS, EVENTS),
    "false_positive_rate": ratio(FALSE_ALARMS, ROWS - EVENTS),
    "f1": ratio(2 * HITS, KEPT + EVENTS),
    "net_benefit": (HITS - ratio(FALSE_ALARMS * LOWEST.col, 1 - LOWEST.col)) / ROWS,
}


def with_running_sums(cells: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """For a threshold at each cell's lowest score, add the rows `kept` and their `hits`. The cells keep their order.

    Also the group's `rows`, and its `events`: all its hits, or for detections, its objects.
    """
    running = {"kept": COUNT, "hits": OUTCOMES.col}
    events = pl.col("objects").max() if "objects" in cells.columns else OUTCOMES.col.sum()
    return cells.with_columns(
        *(each.cum_sum().over(keys, order_by=-LOWEST.col).alias(name) for name, each in running.items()),
        rows=COUNT.sum().over(keys),
        events=events.over(keys),
    )


def list_thresholds(cells: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """The cells that hold rows, with their running sums, from the highest score down."""
    return with_running_sums(cells.filter(COUNT > 0).sort(LOWEST.col, descending=True), keys)

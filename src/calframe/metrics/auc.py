"""The area under the ROC curve, with DeLong's variance, from cells in the order of the scores."""

from functools import partial

import polars as pl

from calframe.core.curve import wilson_interval
from calframe.core.reduce import Cells, ComparisonRule, Metric, Order
from calframe.core.rows import logit_of, sigmoid
from calframe.core.sums import OUTCOMES, OUTCOMES_TWICE_WEIGHTED, WEIGHTS, WEIGHTS_SQUARED, ratio
from calframe.core.weights import VARIANCE_FLOOR
from calframe.metrics.clusters import jackknife_of, occupied_blocks, with_jackknife
from calframe.metrics.distributions import critical_at
from calframe.metrics.rare_clusters import FEW_EVENTFUL_CLUSTERS

_SUMS = (WEIGHTS, OUTCOMES, WEIGHTS_SQUARED, OUTCOMES_TWICE_WEIGHTED)
_FEWEST_FOR_A_VERDICT = 10
_UNORDERED_PAIRS = 1 / 512
"""The share of pairs that may be left within cells. They count half, so the area is out by under 0.001."""

_EVENTS, _OTHERS = OUTCOMES.col, (WEIGHTS.col - OUTCOMES.col).clip(0)
_BEATS, _BEATEN = pl.col("beats"), pl.col("beaten")


def _holds_too_many_pairs(cells: pl.DataFrame, keys: list[str]) -> pl.Series:
    """In groups with too many such pairs: the cells over their allowance, which goes by their share of each outcome."""
    events, others = (ratio(each, each.sum().over(keys)) for each in (_EVENTS, _OTHERS))
    pairs = pl.when(pl.col("lowest") < pl.col("highest")).then(events * others)
    cells = cells.with_columns(pairs=pairs, allowance=_UNORDERED_PAIRS * (events + others) / 2)
    too_many = pl.col("pairs").sum().over(keys) > _UNORDERED_PAIRS
    return cells.select(too_many & (pl.col("pairs") > pl.col("allowance"))).to_series()


_ORDER = Order(_holds_too_many_pairs, first_bits=7)


def _with_placements(cells: Cells) -> pl.LazyFrame:
    """Add the share of non-events that a cell's events outrank, and of events that outrank its non-events."""
    keys = cells.keys
    events, others = (each.sum().over(keys) for each in (_EVENTS, _OTHERS))
    events_up_to, others_up_to = (each.cum_sum().over(keys, order_by="cell") for each in (_EVENTS, _OTHERS))
    both = (events > 1e-12 * others) & (others > 1e-12 * events)
    return cells.frame.with_columns(
        beats=pl.when(both).then((others_up_to - _OTHERS / 2) / others),
        beaten=pl.when(both).then((events - events_up_to + _EVENTS / 2) / events),
    )


def _shifts(cells: Cells) -> pl.LazyFrame:
    keys, index = cells.keys, [*cells.keys, "cell"]
    area = ((_EVENTS * _BEATS).sum() / _EVENTS.sum()).over(keys)
    placed = _with_placements(cells).select(*index, beats=_BEATS - area, beaten=_BEATEN - area)
    blocks = (
        occupied_blocks(cells)
        .join(placed, on=index, nulls_equal=True)
        .group_by(*keys, "block")
        .agg(WEIGHTS.col.sum(), _EVENTS.sum(), beats=(_EVENTS * _BEATS).sum(), beaten=(_OTHERS * _BEATEN).sum())
    )
    parts = (
        ratio(own, side.sum().over(keys) - side).fill_null(0) for own, side in ((_BEATS, _EVENTS), (_BEATEN, _OTHERS))
    )
    return blocks.select(*keys, "block", WEIGHTS.col, shift=-pl.sum_horizontal(parts))


def _prepared(cells: Cells) -> pl.LazyFrame:
    return with_jackknife(_with_placements(cells), cells, "auc", _shifts)


_metric = partial(Metric, sums=_SUMS, prepare=_prepared, grid="order", clusters="used", order=_ORDER)

_area = pl.when(_BEATS.count() > 0).then(((_EVENTS * _BEATS).sum() / _EVENTS.sum()).clip(0, 1))
_event_squares = OUTCOMES_TWICE_WEIGHTED.col
_sides = ((_EVENTS, _event_squares, _BEATS), (_OTHERS, (WEIGHTS_SQUARED.col - _event_squares).clip(0), _BEATEN))
_rows = [ratio(side.sum().pow(2), squares.sum()) for side, squares, _ in _sides]
_fewer = pl.min_horizontal(_rows)
_parts = [
    (squares * (placement - _area).pow(2)).sum() / side.sum().pow(2) * ratio(rows, rows - 1)
    for (side, squares, placement), rows in zip(_sides, _rows, strict=True)
]
_jackknife, _cluster_freedom = jackknife_of("auc")
_variance = (_parts[0] + _parts[1]).clip(lower_bound=_jackknife)
_freedom = pl.when(_fewer > 2 - 1e-9).then(_cluster_freedom.clip(upper_bound=_fewer - 1))
_half = critical_at(_freedom) * _variance.sqrt() / (_area * (1 - _area))
# Perfect separation shows no variance, and proves no more than as many right answers as the rarer class has.
_ends = [
    pl.when(_area.is_between(1e-12, 1 - 1e-12)).then(sigmoid(logit_of(_area) + side * _half)).otherwise(end)
    for side, end in zip((-1, 1), wilson_interval(_area, _fewer, critical_at(_freedom)), strict=True)
]
_noise = {
    "variance": _variance + VARIANCE_FLOOR,
    "freedom": _freedom,
    "bias": pl.lit(0.0),
    "floor": VARIANCE_FLOOR,
    "most_freedom": pl.when(_fewer > _FEWEST_FOR_A_VERDICT - 1e-9).then(_fewer - 1),
}

AUC = (
    _metric(
        "auc", _area, comparison=ComparisonRule("higher", tuple(_metric(*each) for each in _noise.items()), _shifts)
    ),
    _metric("auc_low", _ends[0], caveats=(FEW_EVENTFUL_CLUSTERS,)),
    _metric("auc_high", _ends[1], caveats=(FEW_EVENTFUL_CLUSTERS,)),
)

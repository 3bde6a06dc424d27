"""The area under the ROC curve, with DeLong's variance, from cells in the order of the scores.

The interval is taken on the logit of the area. See docs/methods.md, under "Other metrics".
"""

from functools import partial

import polars as pl

from calframe.core.curve import wilson_interval
from calframe.core.reduce import Cells, ComparisonRule, Metric, Order
from calframe.core.rows import logit_of, sigmoid
from calframe.core.sums import OUTCOMES, OUTCOMES_TWICE_WEIGHTED, SCORES, WEIGHTS, WEIGHTS_SQUARED, ratio
from calframe.core.weights import EVENT_WEIGHT, VARIANCE_FLOOR
from calframe.metrics.clusters import get_jackknife, occupied_blocks, with_jackknife
from calframe.metrics.distributions import group_critical_value

_SUMS = (WEIGHTS, SCORES, OUTCOMES, WEIGHTS_SQUARED, OUTCOMES_TWICE_WEIGHTED)
_FEWEST_FOR_A_VERDICT = 10
"""With fewer rows of either outcome, two models' areas are not compared."""
_UNORDERED_PAIRS = 1 / 512
"""The share of event and non-event pairs that may be left within one cell.

They count half, so the area is off by under 0.001.
"""

_EVENTS, _OTHERS = OUTCOMES.col, (WEIGHTS.col - OUTCOMES.col).clip(0)
_EVENT_PLACEMENT, _OTHER_PLACEMENT = pl.col("event_placement"), pl.col("other_placement")


def _holds_too_many_pairs(cells: pl.DataFrame, keys: list[str]) -> pl.Series:
    """Which cells to split: in groups with too many unordered pairs, those with more than their share of them."""
    events, others = (ratio(each, each.sum().over(keys)) for each in (_EVENTS, _OTHERS))
    pairs = pl.when(pl.col("lowest") < pl.col("highest")).then(events * others)
    cells = cells.with_columns(pairs=pairs, allowance=_UNORDERED_PAIRS * (events + others) / 2)
    too_many = pl.col("pairs").sum().over(keys) > _UNORDERED_PAIRS
    return cells.select(too_many & (pl.col("pairs") > pl.col("allowance"))).to_series()


_ORDER = Order(_holds_too_many_pairs, first_bits=7)


def _with_placements(cells: Cells) -> pl.LazyFrame:
    """Add DeLong's placements: the share of non-events that a cell's events outrank, and of events that outrank
    its non-events.
    """
    keys = cells.keys
    events, others = (each.sum().over(keys) for each in (_EVENTS, _OTHERS))
    events_up_to, others_up_to = (each.cum_sum().over(keys, order_by="cell") for each in (_EVENTS, _OTHERS))
    has_both_outcomes = (events > 1e-12 * others) & (others > 1e-12 * events)
    return cells.frame.with_columns(
        event_placement=pl.when(has_both_outcomes).then((others_up_to - _OTHERS / 2) / others),
        other_placement=pl.when(has_both_outcomes).then((events - events_up_to + _EVENTS / 2) / events),
    )


def _auc_shifts(cells: Cells) -> pl.LazyFrame:
    """The jackknife's shifts, from each block's placements less the area."""
    keys, index = cells.keys, [*cells.keys, "cell"]
    area = ((_EVENTS * _EVENT_PLACEMENT).sum() / _EVENTS.sum()).over(keys)
    placed = _with_placements(cells).select(
        *index, event_placement=_EVENT_PLACEMENT - area, other_placement=_OTHER_PLACEMENT - area
    )
    blocks = (
        occupied_blocks(cells)
        .join(placed, on=index, nulls_equal=True)
        .group_by(*keys, "block")
        .agg(
            WEIGHTS.col.sum(),
            _EVENTS.sum(),
            event_placement=(_EVENTS * _EVENT_PLACEMENT).sum(),
            other_placement=(_OTHERS * _OTHER_PLACEMENT).sum(),
        )
    )
    parts = (
        ratio(own, side.sum().over(keys) - side).fill_null(0)
        for own, side in ((_EVENT_PLACEMENT, _EVENTS), (_OTHER_PLACEMENT, _OTHERS))
    )
    return blocks.select(*keys, "block", WEIGHTS.col, shift=-pl.sum_horizontal(parts))


def _prepare(cells: Cells) -> pl.LazyFrame:
    return with_jackknife(_with_placements(cells), cells, "auc", _auc_shifts)


_metric = partial(Metric, sums=_SUMS, prepare=_prepare, grid="order", clusters="used", order=_ORDER)

_area = pl.when(_EVENT_PLACEMENT.count() > 0).then(((_EVENTS * _EVENT_PLACEMENT).sum() / _EVENTS.sum()).clip(0, 1))
_event_squared_weights = OUTCOMES_TWICE_WEIGHTED.col
# DeLong's variance has a part for the events and one for the others: the variance of their placements, over their
# number.
_sides = (
    (_EVENTS, _event_squared_weights, _EVENT_PLACEMENT),
    (_OTHERS, (WEIGHTS_SQUARED.col - _event_squared_weights).clip(0), _OTHER_PLACEMENT),
)
_effective_rows = [ratio(side.sum().pow(2), squares.sum()) for side, squares, _ in _sides]
_rarer_rows = pl.min_horizontal(_effective_rows)
_seen_variances = [
    (squares * (placement - _area).pow(2)).sum() / side.sum().pow(2) * ratio(rows, rows - 1)
    for (side, squares, placement), rows in zip(_sides, _effective_rows, strict=True)
]


def _variance_of_unseen(side: pl.Expr, placement: pl.Expr, expected: pl.Expr) -> pl.Expr:
    """Where low scores were sampled thinly, a sample often has none of the few heavy events among them.

    The scores say how much of an outcome is `expected` in each cell. This is the variance of that, as far as the cell's
    rows are heavier than usual. It is 0 without weights, and where they go by the outcome.
    """
    row_weight = pl.when(EVENT_WEIGHT.is_null()).then(ratio(WEIGHTS_SQUARED.col, WEIGHTS.col))
    surplus = (row_weight - ratio((expected * row_weight).sum(), expected.sum())).clip(0)
    return ratio((expected * surplus * (placement - _area).pow(2)).sum(), expected.sum() * side.sum())


_variance_parts = [
    part.clip(lower_bound=_variance_of_unseen(side, placement, expected))
    for part, (side, _, placement), expected in zip(
        _seen_variances, _sides, (SCORES.col, WEIGHTS.col - SCORES.col), strict=True
    )
]
_jackknife, _cluster_freedom = get_jackknife("auc")
_variance = (_variance_parts[0] + _variance_parts[1]).clip(lower_bound=_jackknife)
_freedom = pl.when(_rarer_rows > 2 - 1e-9).then(_cluster_freedom.clip(upper_bound=_rarer_rows - 1))
_half_width = group_critical_value(_freedom) * _variance.sqrt() / (_area * (1 - _area))
# Perfect separation shows no variance. It gets Wilson's interval for as many right answers as the rarer outcome has
# rows.
_interval = [
    pl.when(_area.is_between(1e-12, 1 - 1e-12)).then(sigmoid(logit_of(_area) + side * _half_width)).otherwise(end)
    for side, end in zip((-1, 1), wilson_interval(_area, _rarer_rows, group_critical_value(_freedom)), strict=True)
]
_noise = {
    "variance": _variance + VARIANCE_FLOOR,
    "freedom": _freedom,
    "bias": pl.lit(0.0),
    "floor": VARIANCE_FLOOR,
    "most_freedom": pl.when(_rarer_rows > _FEWEST_FOR_A_VERDICT - 1e-9).then(_rarer_rows - 1),
}

AUC = (
    _metric("auc", _area, better="higher", comparison=ComparisonRule.of(_noise, _metric, _auc_shifts)),
    _metric("auc_low", _interval[0]),
    _metric("auc_high", _interval[1]),
)

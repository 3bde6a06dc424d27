"""The test for scores that lie where the reference has none.

They cannot be compared at equal scores, so their own error is compared with the reference's. The formulas are in
docs/methods.md, under "Where the scores have moved".
"""

import polars as pl

from calframe.core.sums import OBSERVED_VARIANCE, SCORES, WEIGHTS, WEIGHTS_SQUARED, ratio
from calframe.metrics.departure.cells import COMPARABLE_WEIGHT, RESIDUALS, of_reference, pooled

_LEAST_OVERLAP = 0.5
_NEW_CELL_RATIO = 20
"""A cell is new if it holds this many times more of the part than of the reference."""
_LEAST_NEW_SHARE = 0.05
_REFERENCE_ERROR = pl.col("rest_gaps") / pl.col("rest_weight")


def detect_moved_scores(cells: pl.LazyFrame, pool: pl.LazyFrame, index: list[str], on: list[str]) -> pl.LazyFrame:
    """For each part, from `compare_cells`: whether it has `moved`, and the sums for `error_beyond_reference`.

    Those sums cover all the part's rows if it has moved, and otherwise its rows in new cells. Their prefixes are `own`
    for the part, `rest` for the reference, `whole` for both, and `new` for the part's new cells.
    """
    spread = _score_variance(SCORES.col, WEIGHTS.col)
    whole = _error_sums("whole", RESIDUALS.col, OBSERVED_VARIANCE.col, WEIGHTS_SQUARED.col * spread)
    totals = (
        pool.filter(WEIGHTS.col > 0)
        .group_by(on)
        .agg(
            *(each.sum().alias(name) for name, each in whole.items()),
            whole_weight=WEIGHTS.col.sum(),
            whole_rows=WEIGHTS.col.sum().pow(2) / WEIGHTS_SQUARED.col.sum(),
            whole_cells=pl.len(),
        )
    )
    own_spread, pool_spread = spread, _score_variance(pooled(SCORES), pooled(WEIGHTS))
    own = _error_sums("own", RESIDUALS.col, OBSERVED_VARIANCE.col, WEIGHTS_SQUARED.col * own_spread)
    own |= {"own_weight": WEIGHTS.col, "own_spread": WEIGHTS.col * own_spread}
    # The reference's sums are the pool's, corrected in the cells that the part has rows in.
    with_part, without = (
        _error_sums("rest", side(RESIDUALS), side(OBSERVED_VARIANCE), side(WEIGHTS_SQUARED) * pool_spread)
        for side in (pooled, of_reference)
    )
    weight = WEIGHTS.col.sum().over(index)
    is_new = _NEW_CELL_RATIO * of_reference(WEIGHTS) * weight < WEIGHTS.col * (pl.col("whole_weight") - weight)
    terms = cells.join(totals.select(*on, "whole_weight"), on=on, nulls_equal=True).select(
        *index, COMPARABLE_WEIGHT, is_new=is_new, **own, **{name: without[name] - with_part[name] for name in without}
    )
    in_new_cells = ((pl.col(name) * pl.col("is_new")).alias(name.replace("own", "new")) for name in own)
    table = terms.with_columns(in_new_cells).drop("is_new").group_by(index).sum().join(totals, on=on, nulls_equal=True)
    rest_weight = pl.col("whole_weight") - pl.col("own_weight")
    overlap = ratio(COMPARABLE_WEIGHT * pl.col("whole_weight"), pl.col("own_weight") * rest_weight)
    # Few rows overlap little by chance. The shortfall, in rows, is then a χ² with up to two degrees of freedom a cell.
    freedom = 2 * pl.col("whole_cells")
    beyond_chance = pl.col("whole_rows") * (1 - overlap) > freedom + 3 * (2 * freedom).sqrt()
    table = table.with_columns(moved=((overlap < _LEAST_OVERLAP) & beyond_chance).fill_null(False))
    table = table.with_columns(
        *((pl.col(name) + pl.col(name.replace("rest", "whole"))).clip(0) for name in without), rest_weight=rest_weight
    )
    # A part's ordinary tails also fall in new cells, and are often worse than the bulk. So new cells count only if they
    # hold enough of its weight, or add much error.
    adds_much = pl.col("new_gaps") - pl.col("new_noise") >= pl.col("own_weight") * _REFERENCE_ERROR
    new_cells_matter = (pl.col("new_weight") >= _LEAST_NEW_SHARE * pl.col("own_weight")) | adds_much
    chosen_sums = (pl.when("moved").then(name).when(new_cells_matter).then(name.replace("own", "new")) for name in own)
    return table.select(*index, "moved", *chosen_sums, "rest_gaps", "rest_variance", "rest_weight")


def error_beyond_reference(tolerance: float, design_effect: pl.Expr) -> pl.Expr:
    """A normal score for how far those rows' error lies above the reference's interval. It is 0 if it does not.

    A lower error proves nothing: where events are rare, scores that are all 0 have a small one.
    """
    upper_end = _REFERENCE_ERROR + 2 * (design_effect * pl.col("rest_variance")).sqrt() / pl.col("rest_weight")
    allowed = pl.col("own_weight") * upper_end + tolerance * pl.col("own_spread")
    beyond = pl.col("own_gaps") - design_effect.sqrt() * pl.col("own_noise") - allowed
    return ratio(beyond, (design_effect * pl.col("own_variance")).sqrt()).fill_nan(0).fill_null(0).clip(0)


def _score_variance(scores: pl.Expr, weight: pl.Expr) -> pl.Expr:
    return (scores / weight * (1 - scores / weight)).clip(0)


def _error_sums(side: str, residuals: pl.Expr, observed: pl.Expr, expected: pl.Expr) -> dict[str, pl.Expr]:
    """A cell's absolute gap, its variance, and the most that noise adds to it on average."""
    variance = pl.max_horizontal(observed, expected).clip(0)
    return {f"{side}_gaps": residuals.abs(), f"{side}_variance": variance, f"{side}_noise": variance.sqrt()}

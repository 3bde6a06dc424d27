"""From the cells' differences to a test of each part, and the size of its departure."""

import math
from numbers import Real
from statistics import NormalDist

import polars as pl

from calframe.core.sums import COUNT, SCORES, WEIGHTS, ratio
from calframe.core.tally import merge_cells
from calframe.messages.errors import CalframeError, quote, spell_option
from calframe.metrics.departure.blocks import Blocks
from calframe.metrics.departure.cells import (
    CENTRED_LOGIT,
    DEPARTURE_SUMS,
    MEAN_LOGIT,
    RESIDUALS,
    compare_cells,
)
from calframe.metrics.departure.moved import detect_moved_scores, error_beyond_reference

TOLERANCE = 0.2
"""The default for how large a shift must be to matter, in logits. It is about a fifth more or less in the odds."""
_MOST_TOLERANCE = 20
SHIFT_COLUMNS = dict.fromkeys(("shift", "shift_low", "shift_high"), pl.Float64())

CHI_SQUARED = pl.sum_horizontal(pl.col("z_shift", "z_tilt", "z_moved").pow(2))
P_VALUE = (-CHI_SQUARED / 2).exp()
P_BEYOND_TOLERANCE = (-pl.col("chi_squared_beyond") / 2).exp()

_CONTRASTS = {"shift": pl.lit(1.0), "tilt": CENTRED_LOGIT}
_LARGEST_CONTRAST = 8
"""Without this bound, scores of 0 and 1 would decide the tilt alone."""
_MORE_EVENTS, _FEWER_EVENTS = pl.col("more_events"), pl.col("fewer_events")
"""Mantel and Haenszel's two cross products, whose ratio is the odds ratio of the part to its reference."""


def check_tolerance(tolerance: float) -> None:
    if isinstance(tolerance, bool) or not (isinstance(tolerance, Real) and 0 <= tolerance <= _MOST_TOLERANCE):
        raise CalframeError(
            f"{spell_option('tolerance')} is a shift in logits from 0 to {_MOST_TOLERANCE}, such as {TOLERANCE}; "
            f"got {quote(tolerance)}."
        )


def measure_departures(
    parts: pl.LazyFrame,
    pools: pl.LazyFrame,
    index: list[str],
    on: list[str],
    tolerance: float,
    blocks: Blocks | None = None,
) -> pl.LazyFrame:
    """Test each part against its reference. The formulas are in docs/methods.md.

    `parts` has a row for each `index` and cell. `pools` has each part together with its reference, by `on` and cell. If
    both are also split by `block`, or `blocks` gives that split apart, the variances allow for clusters. The result has
    `index`, `count` and:
    - `z_shift`, a normal score for more or fewer events at equal scores;
    - `z_tilt`, for scores that are sharper or flatter;
    - `z_moved`, for more error where the scores cannot be compared;
    - `size`, the larger of the shift and the tilt in logits, and `chi_squared_beyond`, the test beyond the tolerance;
    - `moved`, `is_worse`, `is_tested`, and what `shift_with_interval` needs.
    """
    if "block" in parts.collect_schema():
        blocks = Blocks(parts.collect(), pools.collect(), on)
        parts = merge_cells(blocks.parts.lazy(), [*index, "cell"], DEPARTURE_SUMS)
        pools = merge_cells(blocks.pools.lazy(), [*on, "cell"], DEPARTURE_SUMS)
    compared = _with_centred_logit(compare_cells(parts, pools, on), index).collect()
    cells = compared.lazy()
    variance = pl.col("variance")
    terms = {"count": COUNT, "excess": pl.col("excess"), "cross_products": pl.col("cross_products")}
    events = RESIDUALS.col + SCORES.col
    terms |= {"has_events": events > 1e-9 * WEIGHTS.col, "has_others": events < (1 - 1e-9) * WEIGHTS.col}
    for name, contrast in _CONTRASTS.items():
        terms[f"surplus_{name}"] = contrast * pl.col("surplus")
        terms[f"variance_{name}"] = contrast.pow(2) * variance
        terms[f"extra_{name}"] = contrast.pow(2) * (pl.col("variance_apart") - variance)
        terms[f"information_{name}"] = contrast.pow(2) * pl.col("information")
    table = cells.select(*index, **terms).group_by(index).sum()
    table = table.with_columns(pl.col(f"variance_{name}") + pl.col(f"extra_{name}").clip(0) / 2 for name in _CONTRASTS)
    if blocks:
        table = table.join(blocks.measure_noise(compared, index).lazy(), on=index, nulls_equal=True)
        table = table.with_columns(pl.max_horizontal(f"variance_{name}", f"blocks_{name}") for name in _CONTRASTS)
    table = table.join(detect_moved_scores(cells, pools, index, on), on=index, nulls_equal=True)
    design_effect = pl.col("design_effect") if blocks else pl.lit(1.0)
    return _compute_statistics(table.collect().lazy(), index, tolerance, design_effect)


def shift_with_interval(level: float) -> dict[str, pl.Expr]:
    """The log of Mantel and Haenszel's odds ratio, and the range of values that the test would not reject
    (after Sato).
    """
    half_width = NormalDist().inv_cdf((1 + level) / 2) * pl.col("variance_shift").sqrt()
    far = (half_width + (half_width.pow(2) + 4 * _MORE_EVENTS * _FEWER_EVENTS).sqrt()) / 2
    figures = ((_MORE_EVENTS / _FEWER_EVENTS).log(), 2 * (_MORE_EVENTS / far).log(), 2 * (far / _FEWER_EVENTS).log())
    defined = pl.when("is_tested", _MORE_EVENTS + _FEWER_EVENTS > 0)
    return {name: defined.then(figure) for name, figure in zip(SHIFT_COLUMNS, figures, strict=True)}


def _with_centred_logit(cells: pl.LazyFrame, index: list[str]) -> pl.LazyFrame:
    """Add `centred_logit`, the tilt's contrast.

    It is centred again after clipping, so that tilt and shift are uncorrelated.
    """

    def centred(value: pl.Expr) -> pl.Expr:
        return value - ratio((value * pl.col("variance")).sum(), pl.col("variance").sum()).over(index).fill_null(0)

    cells = cells.with_columns(centred_logit=centred(MEAN_LOGIT).clip(-_LARGEST_CONTRAST, _LARGEST_CONTRAST))
    return cells.with_columns(centred_logit=centred(CENTRED_LOGIT))


def _compute_statistics(
    table: pl.LazyFrame, index: list[str], tolerance: float, design_effect: pl.Expr
) -> pl.LazyFrame:
    """From each part's summed surpluses and variances to its normal scores."""
    surplus, tilt, products = pl.col("surplus_shift"), pl.col("surplus_tilt"), pl.col("cross_products")
    # A variance that is this small is rounding, as when there are no events, or all the scores fall in one cell.
    is_tested = pl.col("information_shift") > 1e-12 * (pl.col("rest_weight") + pl.col("variance_shift"))
    has_tilt = is_tested & (pl.col("variance_tilt") > 1e-12 * pl.col("variance_shift"))
    table = table.with_columns(
        is_tested=is_tested,
        # The lines through the cells could leave a trace of an outcome that the part does not have.
        more_events=((products + surplus) / 2).clip(0) * (pl.col("has_events") > 0),
        fewer_events=((products - surplus) / 2).clip(0) * (pl.col("has_others") > 0),
        shift_error=pl.when(is_tested, pl.col("variance_shift") > 0).then(pl.col("variance_shift").sqrt()),
        tilt_error=pl.when(has_tilt).then(pl.col("variance_tilt").sqrt()),
        # The surplus of a tilt that moves the logits by 1, as a root mean square.
        unit_tilt=pl.when(has_tilt).then((pl.col("information_shift") * pl.col("information_tilt")).sqrt()),
        z_moved=error_beyond_reference(0, design_effect),
        z_moved_beyond=error_beyond_reference(tolerance, design_effect),
    )
    larger, smaller, root_of_odds = (
        pl.max_horizontal(_MORE_EVENTS, _FEWER_EVENTS),
        pl.min_horizontal(_MORE_EVENTS, _FEWER_EVENTS),
        math.exp(tolerance / 2),
    )
    beyond = (
        (larger / root_of_odds - smaller * root_of_odds).clip(0) / pl.col("shift_error"),
        (tilt.abs() - tolerance * pl.col("unit_tilt")).clip(0) / pl.col("tilt_error"),
        pl.col("z_moved_beyond"),
    )
    z_moved = pl.col("z_moved")
    sizes = (pl.when("is_tested").then((larger / smaller).log()), ratio(tilt.abs(), pl.col("unit_tilt")))
    table = table.with_columns(
        z_shift=(surplus / pl.col("shift_error")).fill_null(0),
        z_tilt=(tilt / pl.col("tilt_error")).fill_null(0),
        chi_squared_beyond=pl.sum_horizontal(each.pow(2) for each in beyond),
        size=pl.when(pl.col("z_moved_beyond") != 0).then(math.inf).otherwise(pl.max_horizontal(*sizes, 0.0)),
    )
    is_worse = (2 * z_moved.pow(2) > CHI_SQUARED) | (pl.col("excess") > 0)
    figures = ("z_shift", "z_tilt", "z_moved", "size", "chi_squared_beyond", "moved", "is_tested", "variance_shift")
    return table.select(*index, COUNT, *figures, _MORE_EVENTS, _FEWER_EVENTS, is_worse=is_worse)

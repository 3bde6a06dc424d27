"""The lowest threshold that can be shown to reach an accuracy.

Testing every threshold at the full level would find one by luck. Instead the thresholds are cut
into a few stretches, each with a share of the error rate. A stretch is tested from its highest
threshold down and stops at the first failure; one that passes whole hands its share to the next.
This is Learn then Test (Angelopoulos et al.) with Wiens's fallback procedure.
"""

import math

import polars as pl

from calframe.core.ordinals import fine_cell
from calframe.core.rows import SCORE
from calframe.core.sums import COUNT, LOWEST, OUTCOMES
from calframe.core.tally import grid_of

THRESHOLD_GRID = grid_of(fine_cell(SCORE, bits=10))
THRESHOLD_SUMS = (OUTCOMES, LOWEST)

_STRETCHES = 5
_KEPT, _HITS, _STRETCH = pl.col("kept"), pl.col("hits"), pl.col("stretch")


def fewest_rows(accuracy: float, level: float) -> int:
    """How many right answers in a row it takes to pass the first test."""
    return math.ceil(math.log((1 - level) / _STRETCHES) / math.log(accuracy))


def lowest_thresholds(cells: pl.DataFrame, keys: list[str], accuracy: float, level: float) -> pl.DataFrame:
    """The keys, `count`, `dropped`, and the threshold's figures, which are null where none passes."""
    from scipy.special import betainc, betaincinv

    first = fewest_rows(accuracy, level)
    # The stretches depend on the scores alone, as they must; they grow geometrically in rows kept.
    progress = (_KEPT / first).log() / ((pl.col("rows") + 1) / first).log()
    tests = (
        cells.filter(COUNT > 0)
        .sort("cell", descending=True)
        .with_columns(
            kept=COUNT.cum_sum().over(keys), hits=OUTCOMES.col.cum_sum().over(keys), rows=COUNT.sum().over(keys)
        )
        .filter(_KEPT >= first)
        .with_columns(stretch=(progress * _STRETCHES).cast(pl.Int32), misses=_KEPT - _HITS)
    )
    p = betainc(tests["hits"].to_numpy(), tests["misses"].to_numpy() + 1, accuracy)
    tests = tests.with_columns(p=pl.Series(p).fill_nan(1.0)).with_columns(pl.col("p").cum_max().over(*keys, "stretch"))
    best = _with_error_rates(tests, keys, 1 - level).filter(pl.col("p") <= pl.col("alpha")).unique(keys, keep="last")
    low = betaincinv(best["hits"].to_numpy(), best["misses"].to_numpy() + 1, best["alpha"].to_numpy())
    found = best.select(
        *keys,
        threshold=LOWEST.col,
        coverage=_KEPT / pl.col("rows"),
        accuracy=_HITS / _KEPT,
        accuracy_low=pl.Series(low),
    )
    groups = cells.group_by(keys).agg(COUNT.sum(), pl.col("dropped").sum())
    return groups.join(found, on=keys, how="left", nulls_equal=True)


def _with_error_rates(tests: pl.DataFrame, keys: list[str], alpha: float) -> pl.DataFrame:
    share = alpha / _STRETCHES
    tests = tests.with_columns(alpha=pl.lit(share))
    for stretch in range(1, _STRETCHES):
        # Rows of later stretches carry the running rate along, past any stretch that ties left empty.
        failed = ((_STRETCH == stretch - 1) & (pl.col("p") > pl.col("alpha"))).any().over(keys)
        inherited = pl.when(failed).then(share).otherwise(pl.col("alpha") + share)
        tests = tests.with_columns(alpha=pl.when(_STRETCH >= stretch).then(inherited).otherwise("alpha"))
    return tests

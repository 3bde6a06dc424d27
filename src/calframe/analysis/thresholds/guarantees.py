"""Thresholds that reach a precision or a recall on new data, with a stated confidence.

Testing every threshold at the full level would find one by luck, so they are tested in an order that was fixed
beforehand, up to the first failure. This is Learn then Test (Angelopoulos et al.). docs/methods.md has the method.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from calframe.analysis.thresholds.running import (
    EVENTS,
    FALSE_ALARMS,
    HITS,
    KEPT,
    ROWS,
    list_thresholds,
    with_running_sums,
)
from calframe.core.sums import COUNT, LOWEST, OUTCOMES

_STRETCHES = 5
_STRETCH, _P_VALUE, _ALPHA = map(pl.col, ("stretch", "p_value", "alpha"))
_SQUARED_SIZES, _PRODUCTS, _SQUARED_ERRORS = map(pl.col, ("squared_sizes", "sizes_by_errors", "squared_errors"))
"""Sums over the clusters of their sizes squared, of size times errors, and of errors squared."""


@dataclass(frozen=True)
class Guarantee:
    """A search for a threshold that reaches `aim` with confidence `level`."""

    aim: float
    level: float
    clustered: bool

    sequences: ClassVar[int] = 1
    """How many sequences of tests the error rate is divided among."""

    @property
    def fewest_successes(self) -> int:
        """How many successes in a row it takes to pass the first test."""
        return math.ceil(math.log((1 - self.level) / self.sequences) / math.log(self.aim))

    def choose(self, cells: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
        """The running sums of each group's threshold, if it has one, and `low`: the bound that passed."""
        raise NotImplementedError

    def _with_p_values(self, tests: pl.DataFrame, rate: pl.Expr) -> pl.DataFrame:
        """Add Clopper and Pearson's `p_value` for a `rate` that was seen on so many `effective_rows`."""
        from scipy.special import betainc

        tests = tests.with_columns(right=rate * pl.col("effective_rows"), wrong=(1 - rate) * pl.col("effective_rows"))
        p = betainc(tests["right"].to_numpy(), tests["wrong"].to_numpy() + 1, self.aim)
        return tests.with_columns(p_value=pl.Series(p).fill_nan(1.0))


class Precision(Guarantee):
    """Finds the lowest threshold that passes.

    Precision need not rise with the threshold, so the tests start afresh in each of a few *stretches* of the scores.
    Each stretch has a share of the error rate, and one that passes throughout hands its share to the next (Wiens's
    fallback procedure).
    """

    sequences = _STRETCHES

    def choose(self, cells: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
        if self.clustered:
            tests, clusters = _precision_by_cluster(cells, keys), KEPT**2 / _SQUARED_SIZES
            # Testing starts where the rows kept span enough clusters to pass. Rows can be worth more than their number
            # of clusters, so it starts at 80% of the most clusters even if that seems too few.
            first = (
                KEPT.filter(clusters >= pl.min_horizontal(self.fewest_successes, 0.8 * clusters.max())).min().over(keys)
            )
        else:
            tests, first = list_thresholds(cells, keys).with_columns(effective_rows=KEPT), pl.lit(self.fewest_successes)
        # The stretches depend on the scores alone, as they must; they grow geometrically in rows kept.
        progress = (KEPT / first).log() / ((ROWS + 1) / first).log()
        stretch = (progress * _STRETCHES).floor().cast(pl.Int32, strict=False)
        tests = self._with_p_values(tests.with_columns(stretch=stretch).filter(KEPT >= first), HITS / KEPT)
        tests = _with_error_rates(tests.with_columns(_P_VALUE.cum_max().over(*keys, "stretch")), keys, 1 - self.level)
        return _with_bound(tests.filter(_P_VALUE <= _ALPHA).unique(keys, keep="last"))


class Recall(Guarantee):
    """Finds the highest threshold that passes.

    Recall can only fall as the threshold rises, so one sequence of tests has all the error rate.
    """

    def needs_split(self, cells: pl.DataFrame, keys: list[str]) -> pl.Series:
        """Which cells to split: the first that passes, since it may hold a higher threshold that passes too."""
        tests = self._test_recall(with_running_sums(cells, keys).with_columns(effective_rows=EVENTS))
        return tests.select(LOWEST.col == LOWEST.col.filter(_P_VALUE <= _ALPHA).max().over(keys)).to_series()

    def choose(self, cells: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
        if self.clustered:
            tests = _recall_by_cluster(cells, keys)
        else:
            tests = list_thresholds(cells, keys).with_columns(effective_rows=EVENTS)
        tests = self._test_recall(tests.filter(HITS > 0)).with_columns(_P_VALUE.cum_max(reverse=True).over(keys))
        return _with_bound(tests.filter(_P_VALUE <= _ALPHA).unique(keys, keep="first"))

    def _test_recall(self, tests: pl.DataFrame) -> pl.DataFrame:
        return self._with_p_values(tests, HITS / EVENTS).with_columns(alpha=1 - self.level)


def _with_bound(chosen: pl.DataFrame) -> pl.DataFrame:
    """Add `low`: Clopper and Pearson's lower bound, at the error rate with which the threshold passed."""
    from scipy.special import betaincinv

    right, wrong, alpha = (each.to_numpy() for each in chosen.select("right", "wrong", "alpha"))
    return chosen.with_columns(low=pl.Series(betaincinv(right, wrong + 1, alpha)))


def _with_error_rates(tests: pl.DataFrame, keys: list[str], alpha: float) -> pl.DataFrame:
    """Add `alpha`: each stretch's own share of the error rate, and what it inherits from those before it."""
    share = alpha / _STRETCHES
    tests = tests.with_columns(alpha=pl.lit(share))
    for stretch in range(1, _STRETCHES):
        # Rows of later stretches carry the running rate along, past any stretch that ties left empty.
        failed = ((_STRETCH == stretch - 1) & (_P_VALUE > _ALPHA)).any().over(keys)
        inherited = pl.when(failed).then(share).otherwise(_ALPHA + share)
        tests = tests.with_columns(alpha=pl.when(_STRETCH >= stretch).then(inherited).otherwise("alpha"))
    return tests


def _precision_by_cluster(cells: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """The thresholds with their `effective_rows`.

    A cluster's size is its rows kept, and its errors are their false alarms.
    """
    before = (KEPT - COUNT, FALSE_ALARMS - (COUNT - OUTCOMES.col))
    tests = _with_cluster_sums(cells, keys, before, (KEPT, FALSE_ALARMS))
    return tests.with_columns(effective_rows=_effective_rows(KEPT, FALSE_ALARMS))


def _recall_by_cluster(cells: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """The thresholds with their `effective_rows`.

    A cluster's size is its events, and its errors are those that are missed.
    """
    missed = EVENTS - HITS
    tests = _with_cluster_sums(cells, keys, (EVENTS, missed + OUTCOMES.col), (EVENTS, missed))
    sizes = cells.group_by(*keys, "cluster").agg(OUTCOMES.col.sum())
    at_first = sizes.group_by(keys).agg(at_first=OUTCOMES.col.pow(2).sum())
    tests = tests.join(at_first, on=keys, nulls_equal=True, maintain_order="left")
    tests = tests.with_columns(each + pl.col("at_first") for each in (_SQUARED_SIZES, _PRODUCTS, _SQUARED_ERRORS))
    return tests.with_columns(effective_rows=_effective_rows(EVENTS, missed))


def _with_cluster_sums(
    cells: pl.DataFrame, keys: list[str], before: tuple[pl.Expr, pl.Expr], after: tuple[pl.Expr, pl.Expr]
) -> pl.DataFrame:
    """The thresholds, with how far the three sums over clusters have grown by each.

    `before` and `after` are a cluster's size and errors, without and with one of its cells.
    """

    def terms(size: pl.Expr, errors: pl.Expr) -> dict[str, pl.Expr]:
        return {"squared_sizes": size**2, "sizes_by_errors": size * errors, "squared_errors": errors**2}

    growth = [(term - terms(*before)[name]).sum().alias(name) for name, term in terms(*after).items()]
    carried = [LOWEST.col.min(), *([pl.col("objects").max()] if "objects" in cells.columns else [])]
    by_cluster = list_thresholds(cells, [*keys, "cluster"])
    steps = by_cluster.group_by(*keys, "cell").agg(COUNT.sum(), OUTCOMES.col.sum(), *carried, *growth)
    return list_thresholds(steps, keys).with_columns(
        each.cum_sum().over(keys) for each in (_SQUARED_SIZES, _PRODUCTS, _SQUARED_ERRORS)
    )


def _effective_rows(size: pl.Expr, errors: pl.Expr) -> pl.Expr:
    """How many independent rows would give the error rate the variance that its clusters show.

    A few clusters that happen to have no errors show no variance. So the variance is taken as if one more cluster, of
    the size that a row's cluster has on average, had been all wrong.
    """
    rate, typical = errors / size, _SQUARED_SIZES / size
    padded = (errors + typical) / (size + typical)
    spread = (_SQUARED_ERRORS - 2 * rate * _PRODUCTS + rate**2 * _SQUARED_SIZES).clip(0)
    variance = (spread + (typical * (1 - padded)) ** 2) / size**2
    return pl.min_horizontal(size, padded * (1 - padded) / variance)

"""Which periods differ from the first ones, and where a lasting change began. docs/methods.md gives the methods."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from calframe.core.tally import merge_cells
from calframe.metrics.departure.blocks import Blocks
from calframe.metrics.departure.cells import DEPARTURE_SUMS
from calframe.metrics.departure.departures import P_BEYOND_TOLERANCE, P_VALUE, measure_departures, shift_with_interval

CELLS_AT_ONCE = 250_000
"""Each period is set against all its group's cells, so periods are tested in batches of about this many cells."""
_LASTING_PERIODS = 3
"""A change has lasted once it holds for this many periods."""

_PERIOD_NUMBER = pl.col("period_number")


@dataclass(frozen=True, eq=False)
class ChangeTests:
    """The two tests of a trend.

    They take cells by the keys and `period_number`, which counts each group's periods from 0.
    """

    keys: list[str]
    alpha: float
    """The error rate of each of the two tests."""
    tolerance: float
    level: float

    @property
    def index(self) -> list[str]:
        return [*self.keys, "period_number"]

    def test_against_reference(self, cells: pl.DataFrame, later: pl.DataFrame) -> pl.DataFrame:
        """Test each of the `later` periods: `p_value`, `changed`, `status`, the shift with its interval, and
        `z_moved`.
        """
        keys, index, tests = self.keys, self.index, []
        reference_blocks = _add_up(cells.join(later, on=index, how="anti", nulls_equal=True), keys)
        reference = _without_blocks(reference_blocks, keys)
        for in_batch in _batches_of_periods(cells, keys):
            tested = later.filter(in_batch)
            own_blocks = cells.join(tested, on=index, how="semi", nulls_equal=True)
            own = _without_blocks(own_blocks, index)
            pools = _add_up(pl.concat([tested.join(reference, on=keys, nulls_equal=True), own], how="diagonal"), index)
            blocks = Blocks(own_blocks, reference_blocks, keys, pools_lack_parts=True)
            tests.append(self._measure(own, pools, index, blocks))
        table = pl.concat(tests).with_columns(p_value=P_VALUE, p_beyond=P_BEYOND_TOLERANCE)
        table = self._apply_holm(self._apply_holm(table, "p_value", "changed"), "p_beyond", "matters")
        # The few scores that still overlap cannot show that the rest got better.
        status = (
            pl.when("matters", "is_worse")
            .then(pl.lit("worse"))
            .when("matters", ~pl.col("moved"))
            .then(pl.lit("better"))
            .when("moved")
            .then(pl.lit("moved"))
            .when("is_tested")
            .then(pl.lit("stable"))
        )
        return table.select(*index, "p_value", "changed", "z_moved", **shift_with_interval(self.level), status=status)

    def find_change_points(self, cells: pl.DataFrame, verdicts: pl.DataFrame) -> pl.DataFrame:
        """The keys and `period_number` of each lasting change. `verdicts` are those of `test_against_reference`."""
        best = self._find_best_splits(cells, verdicts, fewest_after=1)
        # A few odd periods at the end are no lasting change, and can hide one.
        late = best.filter(pl.col("periods_after") < _LASTING_PERIODS).select(*self.keys, end="period_number")
        earlier = cells.join(late, on=self.keys, nulls_equal=True).filter(_PERIOD_NUMBER < pl.col("end")).drop("end")
        again = [self._find_best_splits(earlier, verdicts, fewest_after=_LASTING_PERIODS)] if earlier.height else []
        found = pl.concat([best, *again]).filter("is_clear", pl.col("periods_after") >= _LASTING_PERIODS)
        # If the scores drift too, the strongest split can fall late. So it is moved back to the first of the
        # consecutive alarms that contain it.
        runs = verdicts.sort(self.index).with_columns(run=pl.struct(*self.keys, "status").rle_id())
        alarms = runs.filter(pl.col("status").is_in(["worse", "better"])).select(
            *self.index, first=_PERIOD_NUMBER.min().over("run")
        )
        found = found.join(alarms, on=self.index, how="left", nulls_equal=True)
        return found.select(*self.keys, period_number=pl.coalesce("first", "period_number"))

    def _apply_holm(self, tests: pl.DataFrame, p_value: str, name: str) -> pl.DataFrame:
        """Add the column `name`: whether a test passes by Holm's method.

        The k-th smallest of m p-values needs alpha / (m − k + 1).
        """
        needed = self.alpha / (pl.len() - pl.int_range(pl.len()))
        return tests.sort(p_value).with_columns(((pl.col(p_value) > needed).cum_sum() == 0).over(self.keys).alias(name))

    def _find_best_splits(self, cells: pl.DataFrame, verdicts: pl.DataFrame, fewest_after: int) -> pl.DataFrame:
        """Each group's split into before and after that departs most, and whether it `is_clear`.

        To be clear it must exceed the tolerance, and also the variation between neighbouring periods.
        """
        keys, (splits, periods) = self.keys, self._test_splits_and_periods(cells)
        scores = ("z_shift", "z_tilt")
        variances = (
            (pl.col(z).sort_by("period_number").diff().pow(2).mean() / 2).clip(1).alias(f"{z}_variance") for z in scores
        )
        splits = splits.join(periods.group_by(keys).agg(*variances, periods=pl.len()), on=keys, nulls_equal=True)
        alone = verdicts.select(*self.index, has_new_scores=(pl.col("z_moved") != 0) & pl.col("changed"))
        splits = splits.join(alone, on=self.index, how="left", nulls_equal=True)
        has_new_scores, after = pl.col("has_new_scores").fill_null(False), pl.col("periods_after")
        splits = splits.with_columns(periods_after=pl.col("periods") - _PERIOD_NUMBER)
        # One period's broken scores stand out in every split before it, but have not lasted.
        mostly_new = has_new_scores & (
            has_new_scores.cum_sum(reverse=True).over(keys, order_by="period_number") > after / 2
        )
        moved = pl.when(pl.col("moved") | mostly_new).then(pl.col("z_moved").pow(2)).otherwise(0.0)
        strength = (pl.sum_horizontal(pl.col(z).pow(2) / pl.col(f"{z}_variance") for z in scores) + moved) / 2
        tests = pl.col("periods") - 1
        freedom = 4 * tests / 3
        # The tail of an F distribution with 2 degrees of freedom in its numerator has this closed form.
        tail = (1 + 2 * pl.col("strength") / freedom).pow(-freedom / 2)
        # The best of many splits overstates its size, so one standard error is taken off.
        least_size = pl.col("size") * (1 - 1 / (2 * pl.col("strength")).sqrt())
        is_clear = (tail < self.alpha / tests) & (least_size >= self.tolerance)
        return (
            splits.with_columns(strength=strength)
            .filter(after >= fewest_after)
            .sort("strength", "period_number", descending=[True, False])
            .unique(keys, keep="first", maintain_order=True)
            .select(*self.index, after, is_clear=is_clear)
        )

    def _test_splits_and_periods(self, cells: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Two tables of tests: of the periods from each one on against those before it, and of each period
        against all the others.
        """
        keys, index = self.keys, self.index
        whole_blocks, periods = _add_up(cells, keys), cells.select(index).unique()
        whole = _without_blocks(whole_blocks, keys)
        running = (
            pl.exclude(*index, "cell").fill_null(0).cum_sum(reverse=True).over(*keys, "cell", order_by="period_number")
        )
        splits, singles, following = [], [], cells.clear()
        for in_batch in _batches_of_periods(cells, keys):
            own_blocks = cells.filter(in_batch)
            own = _without_blocks(own_blocks, index)
            singles.append(self._measure(own, whole, keys, Blocks(own_blocks, whole_blocks, keys)))
            # From each period to the end: these periods' running sums, on top of those of all that follow.
            filled = periods.filter(in_batch).join(whole.select(*keys, "cell"), on=keys, nulls_equal=True)
            filled = filled.join(own, on=[*index, "cell"], how="left", nulls_equal=True)
            to_the_end = pl.concat([filled, _without_blocks(following, index)], how="diagonal").with_columns(running)
            with_following = pl.concat([own_blocks, following], how="diagonal")
            blocks = Blocks(with_following, whole_blocks, keys, run_to_the_end=True)
            splits.append(self._measure(to_the_end.filter(in_batch, _PERIOD_NUMBER > 0), whole, keys, blocks))
            following = _add_up(with_following.with_columns(_PERIOD_NUMBER.min()), index)
        return pl.concat(splits), pl.concat(singles)

    def _measure(self, parts: pl.DataFrame, pools: pl.DataFrame, on: list[str], blocks: Blocks) -> pl.DataFrame:
        own = blocks if "block" in blocks.parts else None
        return measure_departures(parts.lazy(), pools.lazy(), self.index, on, self.tolerance, own).collect()


def _add_up(cells: pl.DataFrame, by: list[str]) -> pl.DataFrame:
    return merge_cells(cells.lazy(), [*by, "cell", *(["block"] if "block" in cells else [])], DEPARTURE_SUMS).collect()


def _without_blocks(cells: pl.DataFrame, by: list[str]) -> pl.DataFrame:
    return _add_up(cells.drop("block"), by) if "block" in cells else cells


def _batches_of_periods(cells: pl.DataFrame, keys: list[str]) -> Iterator[pl.Expr]:
    """A condition on `period_number` for each batch, from the last periods back to the first."""
    step = max(1, CELLS_AT_ONCE // max(1, cells.n_unique([*keys, "cell"])))
    last = cells.select(_PERIOD_NUMBER.max()).item() or 0
    return (
        _PERIOD_NUMBER.is_between(start, start + step, closed="left") for start in reversed(range(0, last + 1, step))
    )

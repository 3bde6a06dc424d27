"""The variances of a departure's test, where rows come in clusters.

What a block adds to a part's surplus is linear in that block's sums, with factors that depend on the part and the cell.
Each part meets every block of its pool, so this is a product of matrices. A join would make a row for each meeting.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from calframe.core.hashing import BLOCKS
from calframe.core.sums import OBSERVED_VARIANCE, WEIGHTS, ratio
from calframe.metrics.departure.cells import (
    CENTRED_LOGIT,
    COMPARABLE_WEIGHT,
    LEVERAGE,
    LOGITS,
    LOGITS_BY_RESIDUAL,
    LOGITS_SQUARED,
    MEAN_LOGIT,
    MEAN_RESIDUAL,
    PART_SHARE,
    RESIDUAL_SLOPE,
    RESIDUALS,
)

if TYPE_CHECKING:
    from calframe.metrics.logistic import Floats

_VALUES_AT_ONCE = 500_000
_SUMS = [each.name for each in (WEIGHTS, RESIDUALS, LOGITS, LOGITS_SQUARED, LOGITS_BY_RESIDUAL)]
_RESIDUAL: tuple[pl.Expr | float, ...] = (RESIDUAL_SLOPE * MEAN_LOGIT - MEAN_RESIDUAL, 1.0, -RESIDUAL_SLOPE, 0.0, 0.0)
"""The factors that turn `_SUMS` into the sum of the residuals from the cell's line."""
_MOMENT: tuple[pl.Expr | float, ...] = (
    MEAN_LOGIT * (MEAN_RESIDUAL - RESIDUAL_SLOPE * MEAN_LOGIT),
    -MEAN_LOGIT,
    2 * RESIDUAL_SLOPE * MEAN_LOGIT - MEAN_RESIDUAL,
    -RESIDUAL_SLOPE,
    1.0,
)
"""The same, with each residual times its centred logit."""


@dataclass(frozen=True, eq=False)
class Blocks:
    """The parts and their pools again, with each cell split by `block`."""

    parts: pl.DataFrame
    pools: pl.DataFrame
    """One for each group of `keys`, which all its parts share."""
    keys: list[str]
    pools_lack_parts: bool = False
    """Whether a pool here is only the reference, to which each part must add itself."""
    run_to_the_end: bool = False
    """Whether each part also holds all those of its group that sort after it."""

    def measure_noise(self, cells: pl.DataFrame, index: list[str]) -> pl.DataFrame:
        """For each part of these compared `cells`: `index`, the variances `blocks_shift` and `blocks_tilt`, and the
        `design_effect` of its summed residual.
        """
        import numpy as np

        numbers = pl.concat(each.select(index).unique() for each in (self.parts, cells)).unique().sort(index)
        numbers = numbers.with_columns(at=pl.int_range(pl.len()), group=pl.struct(self.keys).rle_id())
        of_pool = [
            -PART_SHARE * residual - LEVERAGE * moment for residual, moment in zip(_RESIDUAL, _MOMENT, strict=True)
        ]
        of_part = [own + self.pools_lack_parts * pool for own, pool in zip(_RESIDUAL, of_pool, strict=True)]
        factors = (factor.alias(f"factor_{at}") for at, factor in enumerate((*of_part, *of_pool)))
        lines = cells.filter(COMPARABLE_WEIGHT > 0).select(*index, "cell", CENTRED_LOGIT, *factors)
        groups = numbers.select(*self.keys, "group").unique()
        tables = (
            lines.join(numbers, on=index, nulls_equal=True).sort("at"),
            self.parts.join(numbers, on=index, nulls_equal=True).sort("at"),
            self.pools.join(groups, on=self.keys, nulls_equal=True),
        )
        by_group = [table.partition_by("group", as_dict=True) for table in tables]
        noise = np.zeros((numbers.height, 3))
        for group, first, last in numbers.group_by("group").agg(first=pl.min("at"), last=pl.max("at")).rows():
            own = (found.get((group,), table.clear()) for found, table in zip(by_group, tables, strict=True))
            for parts, variances in self._measure_group(range(first, last + 1), *own):
                noise[parts] = variances
        found = numbers.select(index).hstack(
            pl.DataFrame(noise, ["blocks_shift", "blocks_tilt", "between"], orient="row")
        )
        table = cells.group_by(index).agg(OBSERVED_VARIANCE.col.sum()).join(found, on=index, nulls_equal=True)
        effect = ratio(pl.col("between"), OBSERVED_VARIANCE.col).fill_null(1).clip(1)
        return table.select(*index, "blocks_shift", "blocks_tilt", design_effect=effect)

    def _measure_group(
        self, numbers: range, lines: pl.DataFrame, parts: pl.DataFrame, pool: pl.DataFrame
    ) -> Iterator[tuple[slice, "Floats"]]:
        """For each run of parts, from the last: the two variances, and that of the summed residual between blocks."""
        import numpy as np

        cells = np.union1d(parts["cell"], pool["cell"])
        pool_sums = np.zeros((len(cells), len(_SUMS), BLOCKS))
        pool_sums[cells.searchsorted(pool["cell"]), :, pool["block"]] = pool[_SUMS].to_numpy()
        line_at, line_cell = lines["at"].to_numpy(), cells.searchsorted(lines["cell"])
        contrasts = np.column_stack([np.ones(lines.height), lines["centred_logit"]])
        line_factors = lines.select("^factor_.*$").to_numpy()
        part_at, part_cell = parts["at"].to_numpy(), cells.searchsorted(parts["cell"])
        part_block, part_sums = parts["block"].to_numpy(), parts[_SUMS].to_numpy()
        following: Any = 0
        step = max(1, _VALUES_AT_ONCE // max(1, pool_sums.size))
        for start in reversed(numbers[::step]):
            count = min(step, numbers.stop - start)
            rows, own = (slice(*at.searchsorted([start, start + count])) for at in (part_at, line_at))
            sums = np.zeros((count, *pool_sums.shape))
            sums[part_at[rows] - start, part_cell[rows], :, part_block[rows]] = part_sums[rows]
            for later in reversed(sums) if self.run_to_the_end else ():
                later += following
                following = later
            factors = np.zeros((count, 2, len(cells), 2 * len(_SUMS)))
            factors[line_at[own] - start, :, line_cell[own]] = contrasts[own, :, None] * line_factors[own, None]
            of_part, of_pool = (half.reshape(count, 2, -1) for half in np.split(factors, 2, axis=3))
            terms = of_part @ sums.reshape(count, -1, BLOCKS) + of_pool @ pool_sums.reshape(-1, BLOCKS)
            weight, residual = sums[:, :, 0].sum(axis=1), sums[:, :, 1].sum(axis=1)
            mean = residual.sum(axis=1, keepdims=True) / weight.sum(axis=1, keepdims=True).clip(1e-300)
            yield (
                slice(start, start + count),
                np.column_stack([(terms**2).sum(axis=2), ((residual - weight * mean) ** 2).sum(axis=1)]),
            )

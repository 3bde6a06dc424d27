"""Tallying a whole dump in memory that follows the groups and not the rows."""

import math
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from calframe.core.tally import Recipe
from calframe.execution.runner import SHARD_ROWS, Runner
from calframe.io.dump import Dump, Shard

CELL_BUDGET = 1_500_000
"""About how many cells to hold at once. A dump with more is tallied a share of its groups at a time."""

_FIRST_ROWS = 1_000_000
_SURVEY_SHARES = 64


class TooManyGroupsError(Exception):
    """Carries an estimate of how many there are."""


def tally_dump(dump: Dump, recipe: Recipe, runner: Runner, max_groups: float = math.inf) -> Iterator[pl.DataFrame]:
    """Tallies that share no group: usually one, from one pass."""
    shards = runner.shards(dump, first_rows=_FIRST_ROWS)
    divisible = bool(recipe.roles.keys) and sum(shard.piece.rows or 0 for shard in shards) > 2 * CELL_BUDGET
    whole = _merged(shards, recipe, runner, crowded=CELL_BUDGET // 3 if divisible else math.inf)
    if whole is not None:
        yield whole
        return
    groups, cells = _survey(dump, recipe, runner)
    if groups > 1.25 * max_groups:
        raise TooManyGroupsError(groups)
    shares = max(1, math.ceil(cells / CELL_BUDGET))
    for position in range(shares):
        yield _share(dump, recipe, runner, position, shares)


def _survey(dump: Dump, recipe: Recipe, runner: Runner) -> tuple[int, int]:
    """Estimate the groups and cells from one small share. A few huge groups cannot be shared out, and give 0."""
    sample = _share(dump, replace(recipe, sums=()), runner, 0, _SURVEY_SHARES)
    groups = sample.n_unique(recipe.roles.key_columns)
    return (groups * _SURVEY_SHARES, sample.height * _SURVEY_SHARES) if groups >= 4 else (0, 0)


def _share(dump: Dump, recipe: Recipe, runner: Runner, position: int, shares: int) -> pl.DataFrame:
    shards = runner.shards(dump, SHARD_ROWS * shares)
    tally = _merged(shards, replace(recipe, share=(position, shares)), runner, crowded=math.inf)
    assert tally is not None
    return tally


def _merged(shards: list[Shard], recipe: Recipe, runner: Runner, crowded: float) -> pl.DataFrame | None:
    """None as soon as the first shard has more than `crowded` cells, or all so far have six times that."""

    def query(shard: Shard) -> pl.LazyFrame:
        return recipe.tally(shard.scan(), shard.constants, bounded=shard.bounded)

    pending: list[pl.DataFrame] = []
    for position, tally in enumerate(runner.collect(query, shards)):
        pending.append(tally)
        if position == 0 and tally.height > crowded and len(shards) > 1:
            return None
        # Merging only once the newcomers outnumber the merged cells keeps the total work linear.
        if sum(part.height for part in pending[1:]) > max(pending[0].height, CELL_BUDGET // 3):
            pending = [recipe.merge(pending)]
            if pending[0].height > 6 * crowded:
                return None
    return recipe.merge(pending)

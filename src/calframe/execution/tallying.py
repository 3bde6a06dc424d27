"""Tallying a whole dump in memory that follows the groups and not the rows."""

import math
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from calframe.core.tally import Recipe, Share
from calframe.execution.runner import SHARD_ROWS, Runner
from calframe.io.dump import Dump, Shard

CELL_BUDGET = 2_000_000
"""About how many cells to hold at once. A dump with more is tallied a share of its groups at a time."""

_PROBE_ROWS = 100_000
_SURVEY_SHARES = 64


class TooManyGroupsError(Exception):
    """Carries an estimate of how many there are."""


class _CrowdedError(Exception):
    """Carries the tally that has grown too large."""


def tally_dump(dump: Dump, recipe: Recipe, runner: Runner, max_groups: float = math.inf) -> Iterator[pl.DataFrame]:
    """Tallies that share no group: usually one, from one pass."""
    try:
        whole = _in_one_pass(dump, recipe, runner)
    except _CrowdedError as error:
        keys = _keys_to_share_by(error.args[0], recipe.roles.key_columns)
    else:
        yield whole
        return

    def tally(recipe: Recipe, position: int, count: int) -> pl.DataFrame:
        return _share(dump, replace(recipe, share=Share(keys, position, count)), runner)

    groups, cells = _estimate(tally(replace(recipe, sums=()), 0, _SURVEY_SHARES), recipe.roles.key_columns)
    if groups > 1.25 * max_groups:
        raise TooManyGroupsError(groups)
    count = max(1, math.ceil(cells / CELL_BUDGET))
    for position in range(count):
        yield tally(recipe, position, count)


def _in_one_pass(dump: Dump, recipe: Recipe, runner: Runner) -> pl.DataFrame:
    """A large dump's first rows show how many cells to expect, and so how large a shard may be."""
    shards = runner.shards(dump)
    if sum(shard.piece.rows or 0 for shard in shards) <= 2 * CELL_BUDGET:
        return _merged(shards, recipe, runner)
    probe = _merged([shards[0].head(_PROBE_ROWS)], replace(recipe, sums=()), runner)
    rows, divisible = int(probe["count"].sum()), bool(recipe.roles.keys)
    if divisible and probe.height > 0.9 * rows:
        raise _CrowdedError(probe)
    if probe.height < 0.15 * rows:
        # So few cells stay in polars' hot table however many rows pass, and each query costs about 10 ms.
        shards = runner.shards(dump, 4 * SHARD_ROWS)
    return _merged(shards, recipe, runner, most_cells=1.5 * CELL_BUDGET if divisible else math.inf)


def _keys_to_share_by(tally: pl.DataFrame, keys: list[str]) -> tuple[str, ...]:
    """One key with many values if there is one, since polars can filter on it before decoding the rest."""
    widest = max(keys, key=lambda key: tally[key].n_unique())
    return (widest,) if tally[widest].n_unique() >= 64 * _SURVEY_SHARES else tuple(keys)


def _estimate(sample: pl.DataFrame, keys: list[str]) -> tuple[int, int]:
    """All the groups and cells, from one small share. A few huge groups cannot be shared out, and give 0."""
    groups = sample.n_unique(keys)
    return (groups * _SURVEY_SHARES, sample.height * _SURVEY_SHARES) if groups >= 4 else (0, 0)


def _share(dump: Dump, recipe: Recipe, runner: Runner) -> pl.DataFrame:
    """Only a share of each shard's rows is grouped, so the shards can be that much larger."""
    assert recipe.share is not None
    return _merged(runner.shards(dump, SHARD_ROWS * recipe.share.count), recipe, runner)


def _merged(shards: list[Shard], recipe: Recipe, runner: Runner, most_cells: float = math.inf) -> pl.DataFrame:
    def query(shard: Shard) -> pl.LazyFrame:
        return recipe.tally(shard.scan(), shard.constants, shard.most_rows)

    pending: list[pl.DataFrame] = []
    for tally in runner.collect(query, shards):
        pending.append(tally)
        # Merging only once the newcomers outnumber the merged cells keeps the total work linear.
        if sum(part.height for part in pending[1:]) > max(pending[0].height, CELL_BUDGET // 2):
            pending = [recipe.merge(pending)]
            if pending[0].height > most_cells:
                raise _CrowdedError(pending[0])
    return recipe.merge(pending)

"""A warning for groups with too few clusters to give a sound interval."""

import polars as pl

from calframe.core.sums import WEIGHTS
from calframe.engine.checks.check import Scanned
from calframe.engine.request import GREATEST_CLUSTER_HASH, LEAST_CLUSTER_HASH
from calframe.messages.errors import pluralize, quote, warn

FEW_CLUSTERS = 30


def warn_of_few_clusters(scanned: Scanned) -> None:
    """Warn of groups whose effective number of clusters is small.

    The tally has only blocks. One whose least and greatest hash differ is known to hold at least two clusters.
    """
    evaluation, tally = scanned.evaluation, scanned.tally
    if LEAST_CLUSTER_HASH not in tally.request.sums:
        return
    weight, clusters, part = WEIGHTS.col, pl.col("clusters"), tally.request.part
    holds_several = LEAST_CLUSTER_HASH.col.min() != GREATEST_CLUSTER_HASH.col.max()
    occupied = tally.cells.filter(weight > 0)
    blocks = occupied.group_by(*tally.keys, "block").agg(weight.sum(), clusters=1 + holds_several.cast(int))
    effective = blocks.group_by(tally.keys).agg(effective=weight.sum().pow(2) / (weight.pow(2) / clusters).sum())
    if few := effective.filter(pl.col("effective").round() < FEW_CLUSTERS).height:
        keys = " and ".join(map(quote, [*evaluation.key_names, *([part.name] if part else [])]))
        where = f" in {pluralize(few, 'group')} by {keys}" if keys else ""
        warn(
            f"There are fewer than {FEW_CLUSTERS} clusters{where} (those of unequal size count for less). "
            "The intervals are rough, and a single cluster gives none."
        )

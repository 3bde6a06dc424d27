"""Ranking slices with allowance for their size and their number."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise

import polars as pl

from calframe.metrics import binned, interval
from calframe.metrics.distributions import critical_value

SLICE_METRICS = (binned.ECE, interval.ECE_LOW, interval.NOISE_FLOOR, *interval.INGREDIENTS)

_NAMES_CLASSES = re.compile(r"label|class|categor|predict|(^|[_ ])id$|^y_(true|pred)$", re.I)


def ranked(slices: pl.DataFrame, keys: list[str], level: float, top: int | None) -> pl.DataFrame:
    """Worst first by the lower bound, since the largest raw ECEs belong to the smallest slices."""
    excess, error = pl.col("ece") - pl.col("bias"), pl.col("error")
    tail = (1 - level) / 2 / pl.col("ece").count().over(keys).clip(lower_bound=1)
    table = slices.with_columns(flagged=(excess > critical_value(tail, pl.col("freedom")) * error).fill_null(False))
    # Rounded, so that a last-digit wobble in the sums cannot reorder equal slices from run to run.
    order = (pl.col("ece_low").round(12), (excess / error).fill_nan(None).round(9), "column", "value")
    table = table.sort(order, descending=[True, True, False, False], nulls_last=True)
    return table if top is None else table.filter(pl.int_range(pl.len()).over(keys) < top)


def most_single_values(name: str, dtype: pl.DataType) -> int | None:
    """How many distinct values a column may have before it is cut into ranges; None for any number."""
    if dtype.is_integer():
        return None if _NAMES_CLASSES.search(name) else 100
    return 20 if dtype.is_numeric() else None


def distinct_edges(quantiles: Sequence[float], whole: bool) -> list[float]:
    """The least value, then the upper end of each range."""
    return [quantiles[0], *sorted({math.floor(edge) if whole else edge for edge in quantiles[1:]})]


def range_labels(edges: Sequence[float], whole: bool) -> list[str]:
    """Right-closed ranges, with as many digits as it takes to tell the edges apart."""
    spellings = ([str(int(edge)) if whole else f"{edge:.{digits}g}" for edge in edges] for digits in range(3, 18))
    texts = next(texts for texts in spellings if len(set(texts)) == len(set(edges)) or whole)
    return [f"{'(' if position else '['}{low}, {high}]" for position, (low, high) in enumerate(pairwise(texts))]

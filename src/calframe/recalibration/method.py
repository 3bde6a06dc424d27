"""What a recalibration method is, and the logit that two of them share."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import polars as pl

MARGIN = 1e-12
"""Scores are kept this far from 0 and 1 wherever a logit is taken, so that everything stays finite."""

MAP = pl.col("map")


@dataclass(frozen=True, eq=False)
class Method:
    name: str
    parameters: Mapping[str, pl.DataType]
    fit: Callable[[pl.DataFrame], pl.DataFrame]
    """From points by `set` and `score`, with `count`, `weight` and `sum_outcome`, to `set` and the parameters."""
    apply: Callable[[pl.LazyFrame, pl.DataFrame], pl.LazyFrame]
    """Adds `calibrated` to rows with `score` and `map`, a row number in the table of parameters."""
    sound: pl.Expr
    """Whether a row of parameters could have come from `fit`."""
    splits_outcomes: bool = True
    """Whether nearby hits and misses stay separate points, each at its own mean score."""


def inside(score: pl.Expr) -> pl.Expr:
    return score.clip(MARGIN, 1 - MARGIN)


def logit(score: pl.Expr) -> pl.Expr:
    return (inside(score) / (1 - inside(score))).log()


def parameter(maps: pl.DataFrame, name: str) -> pl.Expr:
    return pl.lit(maps[name]).gather(MAP)


def each_set(points: pl.DataFrame, *columns: pl.Expr) -> Iterator[tuple[int, list[Any]]]:
    """Each set's number and its columns as arrays, for a solver that takes one problem at a time."""
    arrays = [points.select(column).to_series().to_numpy() for column in columns]
    starts = points["set"].is_first_distinct().arg_true()
    for number, (start, end) in zip(points["set"].gather(starts), pairwise([*starts, points.height]), strict=True):
        yield number, [array[start:end] for array in arrays]

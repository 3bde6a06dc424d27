"""Which bin a score falls in."""

import json
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, Self, SupportsIndex, TypeAlias

import polars as pl

from calframe.messages.errors import CalframeError, check_choice, quote, quote_list

Bins: TypeAlias = int | Sequence[float] | Literal["logit"]
EdgeRule: TypeAlias = Literal["floor", "left", "right"]
Strategy: TypeAlias = Literal["uniform", "quantile"]

DEFAULT_BINS = 10
MAX_BINS = 10_000
_LOW_EDGES = (0.00001, 0.0001, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
LOGIT_EDGES = (0.0, *_LOW_EDGES, 0.5, *(round(1 - edge, 5) for edge in reversed(_LOW_EDGES)), 1.0)
"""Round numbers that are roughly even in the logit, for rare events."""


@dataclass(frozen=True)
class Binning:
    """A way to cut [0, 1] into bins. Build one from users' options with `Binning.of`."""

    count: int = DEFAULT_BINS
    edge_rule: EdgeRule = "floor"
    strategy: Strategy = "uniform"
    listed_edges: tuple[float, ...] | None = None
    """The edges that the user gave, if they gave more than a count."""

    @classmethod
    def of(cls, bins: Bins | None = None, edge_rule: EdgeRule | None = None, strategy: Strategy = "uniform") -> Self:
        """Check the options. Listed edges cannot follow the floor rule, and quantile bins are always right-closed."""
        edge_rule = "floor" if edge_rule is None else edge_rule
        check_choice("edge_rule", edge_rule, ("floor", "left", "right"))
        check_choice("strategy", strategy, ("uniform", "quantile"))
        bins = LOGIT_EDGES if isinstance(bins, str) and bins == "logit" else bins
        if isinstance(bins, Iterable) and not isinstance(bins, str):
            if strategy == "quantile":
                raise CalframeError("Quantile bins find their own edges. Give bins as a count.")
            edges = _parse_edges(bins)
            return cls(len(edges) - 1, "right" if edge_rule == "right" else "left", strategy, edges)
        count = parse_bin_count(DEFAULT_BINS if bins is None else bins)
        return cls(count, "right" if strategy == "quantile" else edge_rule, strategy)

    @classmethod
    def from_json(cls, text: str) -> Self:
        stored = json.loads(text)
        return cls.of(stored["bins"], stored["edge_rule"])

    def to_json(self) -> str:
        return json.dumps({"bins": self.listed_edges or self.count, "edge_rule": self.edge_rule})

    @property
    def edges(self) -> list[float]:
        """The `count + 1` edges; for quantile bins, their probabilities."""
        if self.listed_edges:
            return list(self.listed_edges)
        if self.edge_rule == "floor":
            return [i / self.count for i in range(self.count + 1)]
        # numpy.linspace multiplies by the step, which makes its fourth edge 0.30000000000000004.
        step = 1 / self.count
        return [i * step for i in range(self.count)] + [1.0]

    @property
    def is_logit(self) -> bool:
        return self.listed_edges == LOGIT_EDGES

    def index(self, score: pl.Expr) -> pl.Expr:
        """The bin of a Float64 score in [0, 1], as Int32. Any other score gives an arbitrary value, and no error."""
        if self.edge_rule == "floor":
            return (score * self.count).cast(pl.Int32, wrap_numerical=True).clip(upper_bound=self.count - 1)
        position = score.bin_intervals(self.edges[1:-1], labels=False, right_closed=self.edge_rule == "right")
        return position.cast(pl.Int32)

    @property
    def least_scores(self) -> list[float]:
        """The least Float64 that `index` puts in each bin."""
        return [0.0, *map(self._least_score, range(1, self.count), self.edges[1:])]

    def _least_score(self, position: int, edge: float) -> float:
        if self.edge_rule != "floor":
            return edge if self.edge_rule == "left" else math.nextafter(edge, 1)
        # The product is rounded, so the bin may start a step to either side of its edge.
        while edge * self.count >= position:
            edge = math.nextafter(edge, 0)
        while edge * self.count < position:
            edge = math.nextafter(edge, 1)
        return edge

    def __str__(self) -> str:
        if self.is_logit:
            return f"{self.count} logit bins, edge rule {self.edge_rule}"
        if self.listed_edges:
            return f"bin edges {quote_list(self.listed_edges)}, edge rule {self.edge_rule}"
        return f"{self.count:,} {self.strategy} bins, edge rule {self.edge_rule}"


def parse_bin_count(bins: object) -> int:
    """The number of bins as an int, or an error that says what is allowed."""
    if isinstance(bins, bool) or not isinstance(bins, SupportsIndex):
        raise CalframeError(f"bins must be a whole number, a list of edges or 'logit', not {quote(bins)}.")
    count = operator.index(bins)
    if not 1 <= count <= MAX_BINS:
        raise CalframeError(f"bins must be from 1 to {MAX_BINS:,}, not {count:,}. Most studies use 10 to 20.")
    return count


def _parse_edges(bins: Iterable[float]) -> tuple[float, ...]:
    try:
        edges = tuple(float(edge) for edge in bins)
    except (TypeError, ValueError):
        raise CalframeError(f"Bin edges must be numbers; got {quote_list(bins)}.") from None
    if len(edges) < 2 or edges[0] != 0 or edges[-1] != 1 or not all(a < b for a, b in pairwise(edges)):
        raise CalframeError(f"Bin edges must rise from 0 to 1, such as 0,0.5,0.9,1; got {quote_list(edges)}.")
    parse_bin_count(len(edges) - 1)
    return edges

"""Answers that rest on the order of every value, exactly, without a cell for every value.

The first scan tallies on the leading bits of each value's ordinal. A test says which cells could change the
answer if they were split, and each further scan splits only those. The cells carry the sums throughout.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

import polars as pl

from calframe.core.grids import MANTISSA_BITS, Dimension, Grid, fine_steps, float_ordinal
from calframe.core.hashing import hash_keys
from calframe.core.rows import VALID
from calframe.core.sums import COUNT, Sum
from calframe.engine.request import Refinement, Request, Tally

CELLS_PER_SCAN = 250_000
"""How many new cells a further scan may make, unless the first made more."""

LOWEST, HIGHEST = pl.col("lowest"), pl.col("highest")

_COARSE_BITS = 4
_FIRST_CELLS = 4096


def first_scan(request: Request, refinement: Refinement) -> Request:
    value = refinement.value
    ends = (Sum("lowest", value, power=0, fold="min"), Sum("highest", value, power=0, fold="max"))
    order = _cells_at(refinement, _first_shift(refinement))
    return replace(request.with_sums(*ends), grid=Grid(order=order), binning=None, refinement=refinement)


def refine(tallies: list[Tally], scan: Callable[[list[Request]], Iterable[dict[Request, pl.DataFrame]]]) -> list[Tally]:
    """Settle those of these first tallies that have a refinement. They share their further scans."""
    searches = {tally: _Search(tally, tally.request.refinement) for tally in tallies if tally.request.refinement}
    while splits := {search.split(): search for search in searches.values() if search.cells["unsettled"].any()}:
        found = list(scan(list(splits)))
        for request, search in splits.items():
            search.add_children(pl.concat(each[request] for each in found if request in each))
    return [searches[tally].result() if tally in searches else tally for tally in tallies]


class _Search:
    """One tally on its way to being settled."""

    def __init__(self, first: Tally, refinement: Refinement) -> None:
        self.first, self.refinement = first, refinement
        # How many bits of the ordinal the unsettled cells leave out, and how many their children will.
        self.shift = self.finer = _first_shift(refinement)
        # Cells go by their group's number, which sorts several times faster than its keys.
        self.groups = first.cells.select(first.keys).unique().with_row_index("group")
        self.cells = self._tested(self._numbered(first.cells))

    def split(self) -> Request:
        """Ask for the unsettled cells' children: as fine as fits in a scan, and at least four times finer."""
        request = self.first.request
        parents = self.cells.filter("unsettled").rename({"part": request.part_column}, strict=False)
        most = max(CELLS_PER_SCAN, self.first.cells.height)
        sizes = parents.select(COUNT.clip(upper_bound=2**bits).sum().alias(str(bits)) for bits in range(self.shift + 1))
        self.finer = max(0, self.shift - max(2, sum(size <= most for size in sizes.row(0)[1:])))
        # Rows are picked by one hash of their group and cell, which is much cheaper than a join on the keys.
        group = hash_keys((request.part_column if key == "part" else key for key in self.first.keys), parents.schema)
        wanted = parents.select(group ^ pl.col("order").cast(pl.Int64).reinterpret(signed=False)).to_series()
        cell = _cells_at(self.refinement, self.shift).index
        picked = (group ^ cell.reinterpret(signed=False)).is_in(wanted.implode())
        if self.shift < _first_shift(self.refinement):
            # Few rows are in any group's cell by now, and telling that does not even take the keys.
            picked = cell.is_in(parents["order"].cast(pl.Int64).unique().implode()) & picked
        children = Grid(order=_cells_at(self.refinement, self.finer))
        return replace(request, grid=children, where=picked & (VALID if request.where is None else request.where))

    def add_children(self, children: pl.DataFrame) -> None:
        parents = self.cells.filter("unsettled").select("group", parent=pl.col("order").cast(pl.Int64))
        parent = pl.col("order").cast(pl.Int64) // 2 ** (self.shift - self.finer)
        children = self._numbered(children).with_columns(parent=parent, dropped=0)
        # A hash that matched by chance would have brought in rows of a settled cell.
        children = children.join(parents, on=parents.columns, how="semi").drop("parent")
        cells = [self.cells.filter(~pl.col("unsettled")), children]
        self.shift, self.cells = self.finer, self._tested(pl.concat(cells, how="diagonal_relaxed"))

    def result(self) -> Tally:
        cells = self.cells.drop("unsettled", "group").with_columns(order=pl.int_range(pl.len()))
        return replace(self.first, cells=cells)

    def _numbered(self, new: pl.DataFrame) -> pl.DataFrame:
        return new.join(self.groups, on=self.first.keys, nulls_equal=True).with_columns(unsettled=LOWEST < HIGHEST)

    def _tested(self, cells: pl.DataFrame) -> pl.DataFrame:
        """In order. Only new cells can be unsettled: one that was settled once stays so, whatever rounding now says."""
        cells = cells.sort("group", LOWEST)
        tests = pl.any_horizontal(test(cells, ["group"]) for test in self.refinement.tests)
        return cells.with_columns((pl.col("unsettled") & tests).fill_null(False))


def _cells_at(refinement: Refinement, shift: int) -> Dimension:
    """The value's ordinal without its last `shift` bits."""
    if refinement.ends:
        return Dimension(float_ordinal(refinement.value) // (1 << shift))
    return fine_steps(refinement.value, MANTISSA_BITS - shift)


def _first_shift(refinement: Refinement) -> int:
    """Coarse; but finer for a value of narrow range, such as a date, so that the first scan may settle it."""
    coarse = MANTISSA_BITS - _COARSE_BITS
    if not refinement.ends:
        return coarse
    low, high = pl.select(float_ordinal(pl.lit(pl.Series(refinement.ends, dtype=pl.Float64)))).to_series()
    return min(coarse, ((high - low) // _FIRST_CELLS).bit_length())

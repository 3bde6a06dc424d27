"""Figures that depend on the order of every value, computed without a cell for every value.

The first scan tallies by the leading bits of each value's ordinal. A test says which cells could change the figure if
they were split, and each further scan splits only those. A cell that needs no more splitting is *settled*.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

import polars as pl

from calframe.core.grids import MANTISSA_BITS, Dimension, Grid, fine_dimension, float_ordinal
from calframe.core.hashing import BLOCKS, hash_keys
from calframe.core.reduce import Order
from calframe.core.rows import VALID
from calframe.core.sums import COUNT, Sum
from calframe.core.tally import merge_cells
from calframe.engine.request import Refinement, Request, Tally

CELLS_PER_SCAN = 250_000
"""How many new cells a further scan may make, unless the first made more."""
ROUGH_CELLS_PER_SCAN = 30_000
"""The same where the answer need not be exact, and the cells are not also split by block."""

LOWEST, HIGHEST = pl.col("lowest"), pl.col("highest")

_CELL = ["group", "shift", "order"]
_COARSE_BITS = 4
_FIRST_CELLS = 4096


def request_first_scan(request: Request, refinement: Refinement) -> Request:
    """The request with the dimension `order`, in coarse cells."""
    if "block" in request.grid and refinement.first_bits:
        # Fine cells in every block would be too many, so a further scan makes only those that are needed.
        refinement = replace(refinement, first_bits=_COARSE_BITS)
    grid = Grid(order=_order_dimension(refinement, _first_shift(refinement)), **request.grid)
    return replace(request.with_sums(*refinement.sums), grid=grid, binning=None, refinement=refinement)


def refine(tallies: list[Tally], scan: Callable[[list[Request]], Iterable[dict[Request, pl.DataFrame]]]) -> list[Tally]:
    """Split the cells of those first tallies that have a refinement, until all are settled.

    They share their further scans.
    """
    searches = {tally: _Refiner(tally, tally.request.refinement) for tally in tallies if tally.request.refinement}
    while splits := {search.split(): search for search in searches.values() if search.cells["unsettled"].any()}:
        found = list(scan(list(splits)))
        for request, search in splits.items():
            search.add_children(pl.concat(each[request] for each in found if request in each))
    return [searches[tally].result() if tally in searches else tally for tally in tallies]


def coarsen(tally: Tally, order: Order) -> Tally:
    """The tally with its cells merged as far as `order` allows, where another metric asked for finer ones."""
    request, refinement = tally.request, tally.request.refinement
    if (
        not (refinement and order.first_bits)
        or (refinement.first_bits or 0) <= order.first_bits
        or "block" in request.grid
    ):
        return tally
    sums, index = request.with_sums(*refinement.sums).sums, [*tally.keys, "coarse"]
    coarse = _order_dimension(replace(refinement, value=LOWEST), MANTISSA_BITS - order.first_bits).index
    cells = tally.cells.lazy().with_columns(coarse=coarse)
    first = Sum("order", None, fold="min")
    merged = merge_cells(cells, index, (*sums, first)).collect()
    whole = merged.filter(~order.needs_split(merged, tally.keys).fill_null(False)).select(*index, merged="order")
    cells = cells.join(whole.lazy(), on=index, how="left").with_columns(order=pl.coalesce("merged", "order"))
    return replace(tally, cells=merge_cells(cells, [*tally.keys, *request.dimensions], sums).sort("order").collect())


class _Refiner:
    """The state of one tally while its cells are being split."""

    def __init__(self, first: Tally, refinement: Refinement) -> None:
        self.first, self.refinement = first, refinement
        # A cell's `shift` is how many low bits of the ordinal it leaves out. These are those of the unsettled cells,
        # and of their children.
        self.shift = self.child_shift = _first_shift(refinement)
        # Cells go by their group's number, which sorts several times faster than its keys.
        self.groups = first.cells.select(first.keys).unique().with_row_index("group")
        self.other_dimensions = Grid({name: each for name, each in first.request.grid.items() if name != "order"})
        # The tests see cells of `order` alone. The same cells split by any other dimensions are kept beside those.
        self.split_cells = self._number_groups(first.cells, self.shift)
        self.cells = self._test_cells(self._merge_other_dimensions(self.split_cells))

    def split(self) -> Request:
        """Ask for the unsettled cells' children: as fine as fits in a scan, and at least four times finer."""
        request = self.first.request
        parents = self.cells.filter("unsettled").rename({"part": request.part_column}, strict=False)
        blocks = BLOCKS if "block" in self.other_dimensions else 1
        is_rough = self.refinement.first_bits is not None and blocks == 1
        most = max(ROUGH_CELLS_PER_SCAN if is_rough else CELLS_PER_SCAN, self.first.cells.height)
        children = (COUNT.clip(upper_bound=blocks * 2**bits) for bits in range(self.shift + 1))
        sizes = parents.select(each.sum().alias(str(bits)) for bits, each in enumerate(children))
        fitting_bits, least_bits = sum(size <= most for size in sizes.row(0)[1:]), 2 if blocks == 1 else 3
        self.child_shift = max(0, self.shift - max(least_bits, fitting_bits))
        # Rows are picked by one hash of their group and cell, which is much cheaper than a join on the keys.
        group = hash_keys((request.part_column if key == "part" else key for key in self.first.keys), parents.schema)
        wanted = parents.select(group ^ pl.col("order").cast(pl.Int64).reinterpret(signed=False)).to_series()
        cell = _order_dimension(self.refinement, self.shift).index
        picked = (group ^ cell.reinterpret(signed=False)).is_in(wanted.implode())
        if self.shift < _first_shift(self.refinement):
            # By now few rows lie in any group's unsettled cell, and ruling the others out does not even need the keys.
            picked = cell.is_in(parents["order"].cast(pl.Int64).unique().implode()) & picked
        finer = Grid(order=_order_dimension(self.refinement, self.child_shift), **self.other_dimensions)
        return replace(request, grid=finer, where=picked & (VALID if request.where is None else request.where))

    def add_children(self, children: pl.DataFrame) -> None:
        parents = self.cells.filter("unsettled").select("group", parent=pl.col("order").cast(pl.Int64))
        parent = pl.col("order").cast(pl.Int64) // 2 ** (self.shift - self.child_shift)
        children = self._number_groups(children, self.child_shift).with_columns(parent=parent, dropped=0)
        # A hash that matched by chance would have brought in rows of a settled cell.
        children = children.join(parents, on=parents.columns, how="semi").drop("parent")
        if self.other_dimensions:
            self.split_cells = pl.concat([self.split_cells, children], how="diagonal_relaxed")
        cells = [self.cells.filter(~pl.col("unsettled")), self._merge_other_dimensions(children)]
        self.shift, self.cells = self.child_shift, self._test_cells(pl.concat(cells, how="diagonal_relaxed"))

    def result(self) -> Tally:
        cells = self.cells.drop("unsettled").with_columns(position=pl.int_range(pl.len()))
        if self.other_dimensions:
            cells = self.split_cells.join(cells.select(*_CELL, "position"), on=_CELL).sort("position")
        return replace(self.first, cells=cells.drop(_CELL).rename({"position": "order"}))

    def _number_groups(self, new: pl.DataFrame, shift: int) -> pl.DataFrame:
        return new.join(self.groups, on=self.first.keys, nulls_equal=True).with_columns(shift=shift)

    def _merge_other_dimensions(self, parts: pl.DataFrame) -> pl.DataFrame:
        if self.other_dimensions:
            parts = merge_cells(parts.lazy(), [*self.first.keys, *_CELL], self.first.request.sums).collect()
        return parts.with_columns(unsettled=LOWEST < HIGHEST)

    def _test_cells(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Sort the cells and mark the unsettled ones.

        A cell that was settled once stays so, whatever rounding now says.
        """
        cells = cells.sort("group", LOWEST)
        tests = pl.any_horizontal(test(cells, ["group"]) for test in self.refinement.tests)
        return cells.with_columns((pl.col("unsettled") & tests).fill_null(False))


def _order_dimension(refinement: Refinement, shift: int) -> Dimension:
    """Cells by the value's ordinal without its last `shift` bits."""
    if refinement.ends:
        return Dimension(float_ordinal(refinement.value) // (1 << shift))
    return fine_dimension(refinement.value, MANTISSA_BITS - shift)


def _first_shift(refinement: Refinement) -> int:
    """How many bits the first cells leave out.

    For a value of narrow range, such as a date, it is fewer, so one scan may do.
    """
    coarse = MANTISSA_BITS - (refinement.first_bits or _COARSE_BITS)
    if not refinement.ends:
        return coarse
    low, high = pl.select(float_ordinal(pl.lit(pl.Series(refinement.ends, dtype=pl.Float64)))).to_series()
    return min(coarse, ((high - low) // _FIRST_CELLS).bit_length())

"""`cf.find_slices`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Unpack

import polars as pl

from calframe.analysis.slicing.conditions import MAX_VALUES, Conditions, conditions_on, usual_columns
from calframe.analysis.slicing.slices import warn_of_true_labels
from calframe.core.columns import Columns, as_roles
from calframe.core.curve import ECE
from calframe.core.grids import Grid
from calframe.core.sums import BASIC, COUNT, GAP, OUTCOMES, SQUARED_ERRORS, TOTAL, mean
from calframe.core.tally import CELL, merge
from calframe.engine.evaluate import evaluate
from calframe.engine.evaluation import Evaluation
from calframe.engine.inputs import Data, Table, table_call
from calframe.engine.spec import Options
from calframe.errors import CalframeError, listed, note, option
from calframe.metrics.departure import CHI_SQUARED, DEPARTURE_SUMS, P_VALUE, LogitCells, departures

MAX_COLUMNS = 16
_MAX_PAIR_VALUES = 20_000
"""Two columns are paired only if they have at most this many combinations of values."""
_FINDINGS, _FEWEST_ROWS, _RECHECKED = 6, 30, 50
_CELLS = LogitCells(4)
_SUMS = (*DEPARTURE_SUMS, OUTCOMES, SQUARED_ERRORS)
_SLICE = ["first", "first_condition", "second", "second_condition"]
"""Names a slice by its columns' and conditions' positions. A single condition has -1 for the second."""
_COLUMNS = {
    "slice": pl.String(),
    "count": pl.Int64(),
    "ece": pl.Float64(),
    "ece_rest": pl.Float64(),
    "direction": pl.String(),
    "p_value": pl.Float64(),
}


@table_call
def find_slices(data: Data, *, on: Columns = None, **options: Unpack[Options]) -> Table:
    """Search for the rows on which calibration is worse than on the rest.

    It tries single conditions and pairs, and allows for how many it tried in each group. A model
    that is evenly miscalibrated has no such slice. The search makes a found slice's ECE look worse than it is.

    Parameters
    ----------
    on
        Up to 16 column names. By default every usable one: not ids, scores, or what gives away the outcome.
    data, **options
        As in `summary`.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        Up to six findings a group, strongest first: the keys, ``slice`` (SQL that ``where``
        accepts), its ``count`` and ``ece``, ``ece_rest``, ``direction`` and ``p_value``.

    Examples
    --------
    >>> import calframe as cf
    >>> lately = "model = 'current' AND day >= '2026-05-04'"
    >>> found = cf.find_slices("data/loans.parquet", label="defaulted", where=lately)
    >>> found["slice"][0]
    "region = 'south' AND age > 55"
    """
    evaluation = evaluate(data, options)
    evaluation.require_rows("The slice search")
    roles = as_roles(on, evaluation.dataset.columns)
    if not all(role.plain for role in roles) or len(roles) > MAX_COLUMNS:
        raise CalframeError(
            f"The search takes up to {MAX_COLUMNS} columns, by name. {option('derive')} can name an expression."
        )
    evaluation.dataset.reading([role.name for role in roles])
    warn_of_true_labels(evaluation, roles)
    return evaluation.table(
        _COLUMNS, lambda working: _search(working, list(dict.fromkeys(role.name for role in roles)))
    )


def _search(evaluation: Evaluation, named: list[str]) -> pl.DataFrame:
    names = named or usual_columns(evaluation)
    # Reading them together parses a text file once.
    evaluation = replace(evaluation, dataset=evaluation.dataset.reading(names))
    usable = [each for name in names if (each := conditions_on(evaluation, name))]
    search = Search(evaluation, usable[:MAX_COLUMNS], [])
    singles = {at: search.tally((at,)) for at in range(len(search.columns))}
    singles = {
        at: cells for at, cells in singles.items() if named or not _gives_away_the_outcome(cells, evaluation.keys)
    }
    used = [search.columns[at].name for at in singles]
    unused = [name for name in names if name not in used]
    said = f"Searching {listed(used, MAX_COLUMNS)}." if used else "There is no column to search."
    rule = f"the search takes {MAX_COLUMNS} columns of 2 to {MAX_VALUES:,} values that do not give away the outcome"
    note(f"{said} Left out {listed(unused)}: {rule}." if unused else said)
    pairs = [
        (a, b)
        for a, b in combinations(singles, 2)
        if search.columns[a].codes * search.columns[b].codes <= _MAX_PAIR_VALUES
    ]
    tested = [
        *(search.test((at,), cells) for at, cells in singles.items()),
        *(search.test(pair, search.tally(pair)) for pair in pairs),
    ]
    if not tested:
        return search.described()
    candidates = pl.concat(tested).with_columns(alpha=(1 - evaluation.spec.level) / pl.len().over(evaluation.keys))
    kept = candidates.filter(P_VALUE < pl.col("alpha"), pl.col("excess") > 0, COUNT <= pl.col("rows") / 2)
    index = [*evaluation.keys, *_SLICE]
    while kept.height:
        if evaluation.rows.unit:
            # Clusters only ever raise a variance, so just the strongest need the dearer test.
            kept = search.retest(_strongest(kept, evaluation.keys, _RECHECKED), blocks=True)
        if kept.is_empty():
            break
        search.findings.append(best := _strongest(kept, evaluation.keys, 1))
        kept = kept.join(best, on=index, how="anti", nulls_equal=True)
        kept = search.retest(kept) if len(search.findings) < _FINDINGS else kept.clear()
    return search.described()


def _strongest(table: pl.DataFrame, keys: list[str], count: int) -> pl.DataFrame:
    """Of equals, the one with a single condition."""
    order = table.sort(-CHI_SQUARED.round(6), pl.col("second") >= 0, *_SLICE)
    return order.filter(pl.int_range(pl.len()).over(keys) < count)


def _gives_away_the_outcome(cells: pl.DataFrame, keys: list[str]) -> bool:
    """Whether knowing a column alone leaves far less doubt than the model does, as a loss or an error flag would."""
    values = cells.group_by("code_0").agg(TOTAL.col.sum(), OUTCOMES.col.sum(), COUNT.sum()).filter(COUNT > 1)
    doubt = OUTCOMES.col * (1 - OUTCOMES.col / TOTAL.col) * COUNT / (COUNT - 1)
    left, base = (each.select(doubt.sum() / TOTAL.col.sum()).item() for each in (values, values.sum()))
    return bool(values.height and left < 0.35 * min(base, cells.select(mean(SQUARED_ERRORS.col)).item()))


@dataclass(frozen=True, eq=False)
class Search:
    evaluation: Evaluation
    columns: list[Conditions]
    findings: list[pl.DataFrame]
    """For each round, a slice for the groups that had one left."""

    def tally(self, which: Sequence[int], blocks: bool = False) -> pl.DataFrame:
        """Cells by `code_0` and `code_1` of one or two columns, without the rows found so far."""
        sizes, marked = [self.columns[at].codes for at in which], self._marker()

        def add_cell(rows: pl.LazyFrame) -> pl.LazyFrame:
            cell = pl.lit(0, pl.Int32)
            for at, size in zip(which, sizes, strict=True):
                cell = cell * size + pl.col(f"column_{at}")
            return marked(rows).filter(pl.col("found") == 0).with_columns(cell=cell * _CELLS.size + _CELLS.cell)

        size = _CELLS.size * sizes[0] * (*sizes, 1)[1]
        cells = self._coded.tally(Grid(add_cell, size), _SUMS, blocks=blocks).filter(TOTAL.col > 0).drop("dropped")
        both, last = CELL // _CELLS.size, (*sizes, 1)[1]
        return cells.with_columns(cell=CELL % _CELLS.size, code_0=both // last, code_1=both % last)

    def test(self, which: Sequence[int], cells: pl.DataFrame, only: pl.DataFrame | None = None) -> pl.DataFrame:
        """Each slice of these columns, or `only` some, against the other rows of its group."""
        keys, within = self.evaluation.keys, ["cell", *(["block"] if "block" in cells.columns else [])]
        parts, by = cells.lazy(), ["code_0", "code_1"]
        for side, (at, name) in enumerate(zip(which, ("first_condition", "second_condition"), strict=False)):
            codes = pl.int_ranges("low", pl.col("high") + 1, dtype=pl.Int32).alias(by[side])
            members = (
                self.columns[at].table.with_row_index(name).select(pl.col(name).cast(pl.Int32), codes).explode(by[side])
            )
            members = members if only is None else members.join(only, on=name, how="semi")
            parts, by[side] = parts.join(members.lazy(), on=by[side]), name
            parts = merge(parts, [*keys, *by, *within], DEPARTURE_SUMS)
        second = {"second": which[1]} if which[1:] else {"second": -1, "second_condition": -1}
        parts, index = parts.with_columns(first=which[0], **second).drop("code_1", strict=False), [*keys, *_SLICE]
        parts = parts if only is None else parts.join(only.lazy(), on=index, how="semi", nulls_equal=True)
        whole = merge(cells.lazy(), [*keys, *within], DEPARTURE_SUMS)
        rows = cells.lazy().group_by(keys).agg(rows=COUNT.sum())
        tested = departures(parts, whole, index, keys).join(rows, on=keys, nulls_equal=True)
        return tested.filter(COUNT >= _FEWEST_ROWS, COUNT < pl.col("rows")).collect()

    def retest(self, kept: pl.DataFrame, blocks: bool = False) -> pl.DataFrame:
        """Those that still stand out, among the rows that are left."""
        index, tested = [*self.evaluation.keys, *_SLICE], [kept.clear().drop("alpha")]
        for (first, second), only in kept.group_by("first", "second"):
            which = (first,) if second < 0 else (first, second)
            tested.append(self.test(which, self.tally(which, blocks), only))
        table = pl.concat(tested).join(kept.select(*index, "alpha"), on=index, nulls_equal=True)
        return table.filter(P_VALUE < pl.col("alpha"), pl.col("excess") > 0)

    def described(self) -> pl.DataFrame:
        """Each finding's figures on all its rows, as its SQL would give them."""
        keys, bins, marked, masks = self.evaluation.keys, self.evaluation.bins(), self._marker(), 2**_FINDINGS
        grid = Grid(lambda rows: marked(bins.add_cell(rows)).with_columns(cell=CELL * masks + pl.col("found")))
        if not self.findings:
            schema = self.evaluation.rows.of(self.evaluation.dataset.scan()).select(keys).collect_schema()
            return pl.DataFrame(schema={**schema, **_COLUMNS, "dropped": pl.Int64()})
        cells, tables = self._coded.tally(grid, BASIC), []
        lean = -mean(GAP)
        leaning = pl.when(lean > 0).then(pl.lit("overconfident")).otherwise(pl.lit("underconfident"))
        direction = pl.when(lean.abs() < ECE / 2).then(pl.lit("mixed")).otherwise(leaning)
        for number, found in enumerate(self.findings):
            sides = merge(
                cells.lazy().with_columns(inside=(CELL >= 0) & (CELL // 2**number % 2 == 1), cell=CELL // masks),
                [*keys, "inside", "cell"],
                BASIC,
            )
            own = sides.filter("inside").group_by(keys).agg(COUNT.sum(), ece=ECE, direction=direction)
            rest = sides.filter(~pl.col("inside")).group_by(keys).agg(pl.col("dropped").sum(), ece_rest=ECE)
            sql = pl.concat_str(
                (self._fact(side, "sql") for side in ("first", "second")), separator=" AND ", ignore_nulls=True
            )
            table = found.lazy().select(*keys, slice=sql, p_value=P_VALUE)
            tables.append(table.join(own, on=keys, nulls_equal=True).join(rest, on=keys, nulls_equal=True).collect())
        # Worse at equal scores can still come with a lower ECE, and that would read as a contradiction.
        return pl.concat(tables).filter(pl.col("ece") > pl.col("ece_rest"))

    @property
    def _coded(self) -> Evaluation:
        return self.evaluation.with_rows(extras={f"column_{at}": each.code for at, each in enumerate(self.columns)})

    def _fact(self, side: str, name: str) -> pl.Expr:
        """A column of the conditions' tables, for a slice's first or second condition."""
        facts = (
            pl.when(pl.col(side) == at).then(
                pl.lit(each.table[name]).gather(pl.col(f"{side}_condition"), null_on_oob=True)
            )
            for at, each in enumerate(self.columns)
        )
        return pl.coalesce(facts)

    def _marker(self) -> Callable[[pl.LazyFrame], pl.LazyFrame]:
        """What adds `found` to rows. It holds nothing of the search, since it may be sent to a worker."""
        keys, sides = self.evaluation.keys, ("first", "second")
        ends = {f"{side}_{end}": self._fact(side, end) for side in sides for end in ("low", "high")}
        return partial(_marked, keys, [found.select(*keys, *sides, **ends) for found in self.findings])


def _marked(keys: list[str], rounds: list[pl.DataFrame], rows: pl.LazyFrame) -> pl.LazyFrame:
    """Add `found`, with a bit for each round whose slice holds the row."""
    rows = rows.with_columns(found=pl.lit(0, pl.Int32))
    for number, slices in enumerate(rounds):
        holds = pl.col("first").is_not_null()
        for side in ("first", "second"):
            for at in set(slices[side]) - {-1}:
                holds &= (pl.col(side) != at) | pl.col(f"column_{at}").is_between(f"{side}_low", f"{side}_high")
        rows = rows.join(slices.lazy(), on=keys, how="left", nulls_equal=True)
        rows = rows.with_columns(found=pl.col("found") + holds.cast(pl.Int32) * 2**number)
        rows = rows.drop(slices.drop(keys).columns)
    return rows

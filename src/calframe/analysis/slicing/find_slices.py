"""`cf.find_slices`."""

from dataclasses import replace
from functools import partial
from itertools import chain, combinations
from typing import Unpack

import polars as pl

from calframe.analysis.slicing.conditions import MAX_VALUES, conditions_on, usual_columns
from calframe.analysis.slicing.search import SIDES, SLICE, STANDS_OUT, Search, code_column, finding_columns
from calframe.analysis.slicing.slices import warn_of_true_labels
from calframe.core.columns import Columns, Role, as_roles
from calframe.core.curve import ECE
from calframe.core.grids import Dimension, Grid
from calframe.core.sums import BASIC, COUNT, GAP, OUTCOMES, SQUARED_ERRORS, TOTAL, mean
from calframe.core.tally import merge
from calframe.engine import Data, Evaluation, Executor, Options, Question, Request, evaluate, table_call
from calframe.errors import CalframeError, listed, note, option
from calframe.metrics.departure import CHI_SQUARED, DEPARTURE_SUMS, P_VALUE

MAX_COLUMNS = 16
_MAX_PAIR_VALUES = 20_000
"""Two columns are paired only if they have at most this many combinations of values."""
_FINDINGS, _RECHECKED = 6, 50
_COLUMNS = {
    "slice": pl.String(),
    "count": pl.Int64(),
    "ece": pl.Float64(),
    "ece_rest": pl.Float64(),
    "direction": pl.String(),
    "p_value": pl.Float64(),
}


@table_call
def find_slices(data: Data, *, on: Columns = None, **options: Unpack[Options]) -> Question:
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
    return find_slices_question(evaluation, as_roles(on, evaluation.dataset.columns))


def find_slices_question(evaluation: Evaluation, roles: tuple[Role, ...]) -> Question:
    evaluation.require_rows("The slice search")
    if not all(role.plain for role in roles) or len(roles) > MAX_COLUMNS:
        raise CalframeError(
            f"The search takes up to {MAX_COLUMNS} columns, by name. {option('derive')} can name an expression."
        )
    evaluation.reading(roles)
    warn_of_true_labels(evaluation, roles)
    return Question(evaluation, _COLUMNS, partial(_search, list(dict.fromkeys(role.name for role in roles))))


def _search(named: list[str], evaluation: Evaluation, executor: Executor) -> pl.DataFrame:
    names, keys = named or usual_columns(evaluation), evaluation.keys
    # Reading them together parses a text file once.
    evaluation = evaluation.reading(as_roles(names))
    search = Search.of(evaluation, executor, conditions_on(evaluation, executor, names)[:MAX_COLUMNS])
    alone = [(at,) for at in range(len(search.columns))]
    shares = list(search.tally(alone, Request((*DEPARTURE_SUMS, OUTCOMES, SQUARED_ERRORS))))
    singles = {at: pl.concat(cells for which, cells in shares if which == (at,)) for (at,) in alone}
    singles = {at: cells for at, cells in singles.items() if named or not _gives_away_the_outcome(cells, at)}
    used = [search.columns[at].name for at in singles]
    unused = [name for name in names if name not in used]
    said = f"Searching {listed(used, MAX_COLUMNS)}." if used else "There is no column to search."
    rule = f"the search takes {MAX_COLUMNS} columns of 2 to {MAX_VALUES:,} values that do not give away the outcome"
    note(f"{said} Left out {listed(unused)}: {rule}." if unused else said)
    if singles and (findings := _find(search, singles)):
        return _describe(search, findings)
    schema = evaluation.rows.of(evaluation.dataset.scan()).select(keys).collect_schema()
    return pl.DataFrame(schema={**schema, **_COLUMNS, "dropped": pl.Int64()})


def _find(search: Search, singles: dict[int, pl.DataFrame]) -> list[pl.DataFrame]:
    """Test these columns and their pairs. Each round then takes each group's strongest slice, and removes its rows."""
    evaluation, keys, cells = search.evaluation, search.evaluation.keys, next(iter(singles.values()))
    search = replace(search, groups=cells.n_unique(keys), rows=int(cells["count"].sum()))
    codes = [column.codes for column in search.columns]
    pairs = [(a, b) for a, b in combinations(singles, 2) if codes[a] * codes[b] <= _MAX_PAIR_VALUES]
    tallies = chain((((at,), cells) for at, cells in singles.items()), search.tally(pairs, Request(DEPARTURE_SUMS)))
    tested = pl.concat(search.test(which, cells) for which, cells in tallies)
    candidates = tested.with_columns(alpha=(1 - evaluation.spec.level) / pl.len().over(keys))
    kept = candidates.filter(STANDS_OUT, COUNT <= pl.col("rows") / 2)
    findings: list[pl.DataFrame] = []
    while kept.height:
        if evaluation.rows.unit:
            # Clusters only ever raise a variance, so just the strongest need the dearer test.
            kept = search.retest(_strongest(kept, keys, _RECHECKED), findings, by_block=True)
        if kept.is_empty():
            break
        findings.append(best := _strongest(kept, keys, 1))
        kept = kept.join(best, on=[*keys, *SLICE], how="anti", nulls_equal=True)
        kept = search.retest(kept, findings) if len(findings) < _FINDINGS else kept.clear()
    return findings


def _describe(search: Search, findings: list[pl.DataFrame]) -> pl.DataFrame:
    """Each finding's figures on all its rows, as its SQL would give them."""
    evaluation, keys, tables = search.evaluation, search.evaluation.keys, []
    grid = Grid({name: Dimension(pl.col(name), 2) for name in finding_columns(findings)})
    request = Request(BASIC, grid, evaluation.spec.binning, prepare=(search.marker(findings),))
    (tally,) = search.executor.tally_whole(evaluation, [request])
    lean = -mean(GAP)
    leaning = pl.when(lean > 0).then(pl.lit("overconfident")).otherwise(pl.lit("underconfident"))
    direction = pl.when(lean.abs() < ECE / 2).then(pl.lit("mixed")).otherwise(leaning)
    sql = pl.concat_str((search.about(side, "sql") for side in SIDES), separator=" AND ", ignore_nulls=True)
    for name, found in zip(grid, findings, strict=True):
        sides = merge(tally.cells.lazy().with_columns(inside=pl.col(name) == 1), [*keys, "inside", "bin"], BASIC)
        own = sides.filter("inside").group_by(keys).agg(COUNT.sum(), ece=ECE, direction=direction)
        rest = sides.filter(~pl.col("inside")).group_by(keys).agg(pl.col("dropped").sum(), ece_rest=ECE)
        table = found.lazy().select(*keys, slice=sql, p_value=P_VALUE)
        tables.append(table.join(own, on=keys, nulls_equal=True).join(rest, on=keys, nulls_equal=True).collect())
    # Worse at equal scores can still come with a lower ECE, and that would read as a contradiction.
    return pl.concat(tables).filter(pl.col("ece") > pl.col("ece_rest"))


def _strongest(table: pl.DataFrame, keys: list[str], count: int) -> pl.DataFrame:
    """Of equals, the one with a single condition."""
    order = table.sort(-CHI_SQUARED.round(6), pl.col("second") >= 0, *SLICE)
    return order.filter(pl.int_range(pl.len()).over(keys) < count)


def _gives_away_the_outcome(cells: pl.DataFrame, position: int) -> bool:
    """Whether knowing a column alone leaves far less doubt than the model does, as a loss or an error flag would."""
    values = cells.group_by(code_column(position)).agg(TOTAL.col.sum(), OUTCOMES.col.sum(), COUNT.sum())
    values = values.filter(COUNT > 1)
    doubt = OUTCOMES.col * (1 - OUTCOMES.col / TOTAL.col) * COUNT / (COUNT - 1)
    left, base = (each.select(doubt.sum() / TOTAL.col.sum()).item() for each in (values, values.sum()))
    return bool(values.height and left < 0.35 * min(base, cells.select(mean(SQUARED_ERRORS.col)).item()))

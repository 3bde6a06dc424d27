"""`cf.find_slices`."""

from dataclasses import replace
from functools import partial
from typing import Unpack

import polars as pl

from calframe.analysis.slicing.conditions import MAX_VALUES, build_conditions, default_search_columns
from calframe.analysis.slicing.rounds import find_in_rounds
from calframe.analysis.slicing.search import CONDITION_SIDES, LOGIT_CELLS, SliceSearch, code_column, finding_columns
from calframe.analysis.slicing.true_labels import describe_revealing, list_revealing_columns
from calframe.calls import (
    NO_DATA,
    Data,
    Eager,
    Evaluation,
    Executor,
    Frame,
    Options,
    Purpose,
    Question,
    Request,
    data_call,
    evaluate,
)
from calframe.core.columns import Columns, Role, as_roles
from calframe.core.curve import ECE
from calframe.core.grids import Dimension, Grid
from calframe.core.sums import BASIC, COUNT, GAP, OUTCOMES, SQUARED_ERRORS, WEIGHTS, mean
from calframe.core.tally import merge_cells
from calframe.messages.errors import CalframeError, note, quote_list, spell_option, warn
from calframe.metrics.departure.cells import DEPARTURE_SUMS
from calframe.metrics.departure.departures import (
    P_VALUE,
    SHIFT_COLUMNS,
    TOLERANCE,
    check_tolerance,
    measure_departures,
    shift_with_interval,
)
from calframe.metrics.departure.down_sampling import FEWEST_KEPT, NEGATIVES_KEPT, warn_of_few_negatives

MAX_COLUMNS = 16
_COLUMNS = {
    "slice": pl.String(),
    "count": pl.Int64(),
    "ece": pl.Float64(),
    "ece_rest": pl.Float64(),
    "direction": pl.String(),
    "p_value": pl.Float64(),
    **SHIFT_COLUMNS,
}


@data_call
def find_slices(
    data: Frame | Eager = NO_DATA, *, on: Columns = None, tolerance: float = TOLERANCE, **options: Unpack[Options]
) -> Frame:
    """Search for the rows on which calibration is worse than on the rest.

    It tries single conditions and pairs, and allows for how many it tried in each group. A model
    that is evenly miscalibrated has no such slice. The search makes a found slice's ECE look worse than it is.

    Parameters
    ----------
    on
        Up to 16 column names. By default every usable one: not ids, scores, or what gives away the outcome.
    tolerance
        The least shift that matters, in logits. Slices that differ by less are only counted, in a note.
    data, **options
        As in `summary`.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        Up to six findings a group, strongest first: the keys, ``slice`` (SQL that ``where``
        accepts), its ``count`` and ``ece``, ``ece_rest``, ``direction`` and ``p_value``; and ``shift``,
        ``shift_low`` and ``shift_high``: the difference in logits from the rows in no finding, at equal
        scores. It is positive for more events.

    Examples
    --------
    >>> import calframe as cf
    >>> lately = "model = 'current' AND day >= '2026-05-04'"
    >>> found = cf.find_slices("data/loans.parquet", label="defaulted", where=lately)
    >>> found["slice"][0]
    "region = 'south' AND age > 55"
    """
    return ask_find_slices(data, on=on, tolerance=tolerance, **options).table_like(data)


def ask_find_slices(
    data: Data, *, on: Columns = None, tolerance: float = TOLERANCE, **options: Unpack[Options]
) -> Question:
    check_tolerance(tolerance)
    evaluation = evaluate(data, options, purpose=Purpose(parts=[on]))
    return find_slices_question(evaluation, as_roles(on, evaluation.dataset.columns), tolerance)


def find_slices_question(
    evaluation: Evaluation, roles: tuple[Role, ...], tolerance: float = TOLERANCE, families: int = 1
) -> Question:
    """The question behind `find_slices`. The error rate is divided among this many `families` of tests."""
    evaluation.require_rows("The slice search")
    if not all(role.is_column for role in roles) or len(roles) > MAX_COLUMNS:
        raise CalframeError(
            f"The search takes up to {MAX_COLUMNS} columns, by name. {spell_option('derive')} can name an expression."
        )
    evaluation.prepare_columns(roles)
    named, alpha = list(dict.fromkeys(role.name for role in roles)), (1 - evaluation.spec.level) / families
    return Question(evaluation, _COLUMNS, partial(_search, named, tolerance, alpha))


def _search(
    named: list[str], tolerance: float, alpha: float, evaluation: Evaluation, executor: Executor
) -> pl.DataFrame:
    names, keys = named or default_search_columns(evaluation), evaluation.keys
    # Reading them together parses a text file once.
    evaluation = evaluation.prepare_columns(as_roles(names))
    revealing = list_revealing_columns(evaluation, executor, names)
    if named and revealing:
        warn(f"{describe_revealing(revealing)} So they are not searched.")
    conditions = build_conditions(evaluation, executor, [name for name in names if name not in revealing])
    search = SliceSearch.of(evaluation, executor, conditions[:MAX_COLUMNS], tolerance)
    alone = [(at,) for at in range(len(search.columns))]
    request = Request((*DEPARTURE_SUMS, OUTCOMES, SQUARED_ERRORS)).with_sums(*NEGATIVES_KEPT.sums)
    shards = list(search.tally(alone, request))
    singles = {at: pl.concat(cells for which, cells in shards if which == (at,)) for (at,) in alone}
    singles = {at: cells for at, cells in singles.items() if named or not _gives_away_the_outcome(cells, at)}
    used = [search.columns[at].name for at in singles]
    unused = [name for name in names if name not in used]
    summary = f"Searching {quote_list(used, MAX_COLUMNS)}." if used else "There is no column to search."
    rule = f"the search takes {MAX_COLUMNS} columns of 2 to {MAX_VALUES:,} values that do not give away the outcome"
    note(f"{summary} Left out {quote_list(unused)}: {rule}." if unused else summary)
    if singles and evaluation.rows.weight:
        kept = next(iter(singles.values())).group_by(keys).agg(least_share=FEWEST_KEPT / NEGATIVES_KEPT.figure)
        search = replace(search, least_shares=kept)
        if (kept["least_share"] > 0.1).any():
            warn_of_few_negatives("the smaller slices")
    if singles and (findings := find_in_rounds(search, singles, alpha)):
        return _describe_findings(search, findings)
    schema = evaluation.rows.select_from(evaluation.dataset.scan()).select(keys).collect_schema()
    return pl.DataFrame(schema={**schema, **_COLUMNS, "dropped": pl.Int64()})


def _describe_findings(search: SliceSearch, findings: list[pl.DataFrame]) -> pl.DataFrame:
    """Each finding's figures on all its rows, as its SQL would give them. Its shift is from the rows in no finding."""
    evaluation, keys, tables = search.evaluation, search.evaluation.keys, []
    marks = Grid({name: Dimension(pl.col(name), 2) for name in finding_columns(findings)})
    grid, prepare = Grid(**marks, cell=LOGIT_CELLS), (search.build_marker(findings),)
    request = Request((*DEPARTURE_SUMS, OUTCOMES), grid, evaluation.spec.binning, prepare=prepare)
    (tally,) = search.executor.tally_all_groups(
        evaluation, [request.by_block() if evaluation.rows.cluster else request]
    )
    cells, within = tally.cells.lazy(), [*keys, "cell", *(["block"] if evaluation.rows.cluster else [])]
    net_overconfidence, in_none = -mean(GAP), pl.all_horizontal(pl.col(name) == 0 for name in marks)
    one_sided = pl.when(net_overconfidence > 0).then(pl.lit("overconfident")).otherwise(pl.lit("underconfident"))
    direction = pl.when(net_overconfidence.abs() < ECE / 2).then(pl.lit("mixed")).otherwise(one_sided)
    sql = pl.concat_str(
        (search.condition_field(side, "sql") for side in CONDITION_SIDES), separator=" AND ", ignore_nulls=True
    )
    for name, found in zip(marks, findings, strict=True):
        inside = pl.col(name) == 1
        sides = merge_cells(cells.with_columns(inside=inside), [*keys, "inside", "bin"], BASIC)
        own = sides.filter("inside").group_by(keys).agg(COUNT.sum(), ece=ECE, direction=direction)
        rest = sides.filter(~pl.col("inside")).group_by(keys).agg(pl.col("dropped").sum(), ece_rest=ECE)
        part, pool = (merge_cells(cells.filter(rows), within, DEPARTURE_SUMS) for rows in (inside, inside | in_none))
        test = measure_departures(part, pool, keys, keys, search.tolerance)
        table = found.lazy().filter(~pl.col("is_near_copy")).select(*keys, slice=sql, p_value=P_VALUE)
        for figures in (own, rest, test.select(*keys, **shift_with_interval(evaluation.spec.level))):
            table = table.join(figures, on=keys, nulls_equal=True)
        tables.append(table.collect())
    # Worse at equal scores can still come with a lower ECE, and that would read as a contradiction.
    return pl.concat(tables).filter(pl.col("ece") > pl.col("ece_rest"))


def _gives_away_the_outcome(cells: pl.DataFrame, position: int) -> bool:
    """Whether a column alone predicts the outcome far better than the model does, as a loss or an error flag would."""
    values = cells.group_by(code_column(position)).agg(WEIGHTS.col.sum(), OUTCOMES.col.sum(), COUNT.sum())
    values = values.filter(COUNT > 1)
    variance = OUTCOMES.col * (1 - OUTCOMES.col / WEIGHTS.col) * COUNT / (COUNT - 1)
    left, base = (each.select(variance.sum() / WEIGHTS.col.sum()).item() for each in (values, values.sum()))
    return bool(values.height and left < 0.35 * min(base, cells.select(mean(SQUARED_ERRORS.col)).item()))

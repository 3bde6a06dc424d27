"""What a tally shows of the data: a doubtful layout, pooled models, bad rows, no rows, or too few clusters."""

from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.columns import Role, col
from calframe.core.hashing import stable_hash
from calframe.core.packing import BAD_CELL
from calframe.core.rows import PlainRows
from calframe.core.sums import WEIGHTS, Sum
from calframe.engine.bad_rows import check_rules, check_steps
from calframe.engine.direction import direction_sums
from calframe.engine.evaluation import Evaluation
from calframe.engine.partners import check_join_keys
from calframe.engine.request import FIRST_UNIT, LAST_UNIT, Request, Tally
from calframe.engine.runner import Runner, peek
from calframe.engine.weighing import weight_sums
from calframe.errors import BadRowsError, pluralize, quote, warn
from calframe.io.join import join_rules
from calframe.layouts.known_columns import find_pooled_columns
from calframe.layouts.layout import Evidence

FEW_CLUSTERS = 30


def with_layout_evidence(evaluation: Evaluation, request: Request) -> tuple[PlainRows, Request]:
    """The rows and the request, with the columns and sums from which `judge_layout` judges without another scan."""
    doubts, schema = enumerate(evaluation.layout.value_checks), evaluation.dataset.schema
    columns = {f"suspects_{at}": doubt.suspect for at, doubt in doubts if doubt.suspect}
    sums = [*(Sum(name, pl.col(name).fill_null(False), power=0) for name in columns), *direction_sums(evaluation)]
    sums += weight_sums(evaluation)
    # Peeking at a column is cheaper, but would run a lazy caller's query again.
    for name in (
        find_pooled_columns(evaluation.layout, schema, evaluation.kept_apart) if evaluation.from_lazy_frame else ()
    ):
        hashed = pl.when(col(name).is_not_null()).then(stable_hash(col(name), schema[name]))
        columns[f"hash_{name}"] = Role(name, hashed, (name,))
        sums.append(Sum(f"min_{name}", pl.col(f"hash_{name}"), power=0, fold="min"))
        sums.append(Sum(f"max_{name}", pl.col(f"hash_{name}"), power=0, fold="max"))
    return evaluation.rows.with_extras(columns), request.with_sums(*sums)


def judge_layout(evaluation: Evaluation, cells: pl.DataFrame) -> None:
    """Note, warn or raise if the values speak against the layout."""
    look, rows = partial(peek, evaluation.dataset), int(cells["count"].sum())
    for at, doubt in enumerate(evaluation.layout.value_checks):
        suspects = int(cells[f"suspects_{at}"].sum()) if doubt.suspect else 0
        doubt.conclude(Evidence(suspects, rows, look, evaluation.kept_apart))


def remark_on_pooling(evaluation: Evaluation, cells: pl.DataFrame) -> None:
    """Note or warn if models, splits or IoU thresholds are pooled."""
    for name, remark in find_pooled_columns(
        evaluation.layout, evaluation.dataset.schema, evaluation.kept_apart
    ).items():
        if _varies(evaluation, cells, name):
            remark(name)


def _varies(evaluation: Evaluation, cells: pl.DataFrame, name: str) -> bool:
    if f"min_{name}" in cells:
        return bool(cells[f"min_{name}"].min() != cells[f"max_{name}"].max())
    if evaluation.from_lazy_frame and not evaluation.dataset.files:
        # Stored tallies that are still a plan: a peek would tally all their rows again.
        return False
    first = peek(evaluation.dataset, lambda rows: rows.select(col(name)).drop_nulls().head(1))
    if first.is_empty():
        return False
    others = peek(evaluation.dataset, lambda rows: rows.select(col(name)).filter(col(name) != first.item()).head(1))
    return not others.is_empty()


def refuse_bad_rows(evaluation: Evaluation, runner: Runner) -> None:
    """Find out which rule the bad rows break. Where they may be dropped, only a strict step's rule raises."""
    dataset, drops = evaluation.dataset, evaluation.spec.drops
    check_join_keys(dataset, drops)
    # A row with no partner breaks other rules too, which would hide the cause.
    check_rules(dataset, () if drops else join_rules(dataset), runner)
    check_steps(dataset, runner, strict_only=drops)
    if not drops:
        check_rules(dataset, evaluation.rows.rules(dataset.schema), runner)
        raise BadRowsError("Some rows were bad on the first reading and not on the second. Did they change?")


def with_a_group(tally: Tally) -> Tally:
    """No rows and no keys are still one group, with a count of 0."""
    dimensions = tally.request.dimensions
    zeros = (pl.exclude(dimensions).fill_null(strategy="zero"), pl.col(dimensions).fill_null(BAD_CELL))
    return replace(tally, cells=tally.cells.clear(1).with_columns(zeros))


def warn_of_few_clusters(evaluation: Evaluation, tally: Tally) -> None:
    """Unequal clusters count for fewer. A block whose least and greatest hash differ holds at least two."""
    weight, clusters, part = WEIGHTS.col, pl.col("clusters"), tally.request.part
    shared = FIRST_UNIT.col.min() != LAST_UNIT.col.max()
    occupied = tally.cells.filter(weight > 0)
    blocks = occupied.group_by(*tally.keys, "block").agg(weight.sum(), clusters=1 + shared.cast(int))
    worth = blocks.group_by(tally.keys).agg(worth=weight.sum().pow(2) / (weight.pow(2) / clusters).sum())
    if few := worth.filter(pl.col("worth").round() < FEW_CLUSTERS).height:
        keys = " and ".join(map(quote, [*evaluation.key_names, *([part.name] if part else [])]))
        where = f" in {pluralize(few, 'group')} by {keys}" if keys else ""
        warn(
            f"There are fewer than {FEW_CLUSTERS} clusters{where}, counting unequal ones for less. "
            "So few give a rough interval, and one gives none."
        )

"""What a tally shows about the data: a doubtful layout, pooled models, bad or dropped rows, or too few clusters."""

from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.columns import Role, col, describe_groups
from calframe.core.hashing import stable_hash
from calframe.core.packing import BAD_CELL
from calframe.core.rows import PlainRows
from calframe.core.sums import COUNT, WEIGHTS, Sum
from calframe.engine.count_like_weights import count_like_sums
from calframe.engine.direction import direction_sums
from calframe.engine.partners import check_join_keys
from calframe.engine.request import GREATEST_CLUSTER_HASH, LEAST_CLUSTER_HASH, Request, Tally
from calframe.io.runner import Runner, peek
from calframe.layouts.known_columns import find_pooled_columns
from calframe.layouts.layout import Evidence
from calframe.messages.errors import BadRowsError, pluralize, quote, warn
from calframe.prepare.advice import list_row_rules
from calframe.prepare.bad_rows import check_rules, check_steps
from calframe.prepare.evaluation import Evaluation
from calframe.prepare.join import join_rules

FEW_CLUSTERS = 30


def with_check_sums(evaluation: Evaluation, request: Request) -> tuple[PlainRows, Request]:
    """The rows and the request, with the extra columns and sums that let the checks run without another scan."""
    checks, schema = enumerate(evaluation.layout.value_checks), evaluation.dataset.schema
    columns = {f"suspects_{at}": check.suspect for at, check in checks if check.suspect}
    sums = [*(Sum(name, pl.col(name).fill_null(False), power=0) for name in columns), *direction_sums(evaluation)]
    sums += count_like_sums(evaluation)
    # Peeking at a column is cheaper, but would run a lazy caller's query again.
    for name in (
        find_pooled_columns(evaluation.layout, schema, evaluation.grouped_columns) if evaluation.from_lazy_frame else ()
    ):
        hashed = pl.when(col(name).is_not_null()).then(stable_hash(col(name), schema[name]))
        columns[f"hash_{name}"] = Role(name, hashed, (name,))
        sums.append(Sum(f"min_{name}", pl.col(f"hash_{name}"), power=0, fold="min"))
        sums.append(Sum(f"max_{name}", pl.col(f"hash_{name}"), power=0, fold="max"))
    return evaluation.rows.with_extras(columns), request.with_sums(*sums)


def run_value_checks(evaluation: Evaluation, cells: pl.DataFrame) -> None:
    """Let each of the layout's checks note, warn or raise, given how many suspect rows the scan counted."""
    run_query, rows = partial(peek, evaluation.dataset), int(cells["count"].sum())
    steps = evaluation.dataset.steps
    first = next((at for at, step in enumerate(steps) if step.repeats_rows), len(steps))
    run_on_source = partial(peek, evaluation.dataset.before_step(first))
    for at, check in enumerate(evaluation.layout.value_checks):
        suspects = int(cells[f"suspects_{at}"].sum()) if check.suspect else 0
        check.conclude(Evidence(suspects, rows, run_query, run_on_source, evaluation.grouped_columns))


def report_pooled_columns(evaluation: Evaluation, cells: pl.DataFrame) -> None:
    """Note or warn if models, splits or IoU thresholds are pooled."""
    for name, remark in find_pooled_columns(
        evaluation.layout, evaluation.dataset.schema, evaluation.grouped_columns
    ).items():
        if _has_several_values(evaluation, cells, name):
            remark(name)


def _has_several_values(evaluation: Evaluation, cells: pl.DataFrame, name: str) -> bool:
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
    """Find out which rule the bad rows break, and raise. If they may be dropped, only a strict step's rule raises."""
    dataset, drops = evaluation.dataset, evaluation.spec.drops_bad_rows
    check_join_keys(dataset, drops)
    # A row with no partner breaks other rules too, which would hide the cause.
    check_rules(dataset, () if drops else join_rules(dataset), runner)
    check_steps(dataset, runner, strict_only=drops)
    if not drops:
        check_rules(dataset, list_row_rules(evaluation.rows, dataset.schema), runner)
        raise BadRowsError("Some rows were bad on the first reading and not on the second. Did they change?")


def with_one_empty_group(tally: Tally) -> Tally:
    """With no rows and no keys there is still one group, whose count is 0."""
    dimensions = tally.request.dimensions
    zeros = (pl.exclude(dimensions).fill_null(strategy="zero"), pl.col(dimensions).fill_null(BAD_CELL))
    return replace(tally, cells=tally.cells.clear(1).with_columns(zeros))


def warn_of_few_clusters(evaluation: Evaluation, tally: Tally) -> None:
    """Warn of groups whose effective number of clusters is small.

    The tally has only blocks. One whose least and greatest hash differ is known to hold at least two clusters.
    """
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


_MANY_DROPPED = 0.1
_FEWEST_DROPPED_IN_A_GROUP = 10


def warn_if_many_were_dropped(tally: Tally) -> None:
    """Warn if a large share of all the rows was dropped, or of some groups' rows, which the total could hide."""
    dropped = pl.col("dropped")
    groups = tally.cells.group_by(tally.keys).agg(dropped.sum(), rows=COUNT.sum() + dropped.sum()).sort(tally.keys)
    left_out, rows, where = int(groups["dropped"].sum()), int(groups["rows"].sum()), ""
    if left_out < _MANY_DROPPED * rows:
        hit = groups.filter(dropped >= _MANY_DROPPED * pl.col("rows"), dropped >= _FEWEST_DROPPED_IN_A_GROUP)
        left_out, rows = int(hit["dropped"].sum()), int(hit["rows"].sum())
        where = describe_groups(hit.select(tally.keys), groups.height)
    if left_out:
        warn(
            f"Dropped {left_out:,} of {pluralize(rows, 'row')} ({left_out / rows:.0%}){where}. "
            "If being dropped is related to the outcome, as with labels that arrive late, the figures are biased."
        )

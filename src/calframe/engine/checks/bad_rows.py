"""Bad rows: refusing them with their cause, or warning if dropping them leaves too few."""

from dataclasses import replace

import polars as pl

from calframe.core.columns import describe_groups
from calframe.core.steps import HAS_PARTNER
from calframe.core.sums import COUNT
from calframe.engine.checks.check import Scanned
from calframe.io.dataset import Dataset
from calframe.io.runner import peek
from calframe.messages.errors import BadRowsError, pluralize, quote_list, warn
from calframe.messages.suggestions import Fix, suggest
from calframe.prepare.advice import list_row_rules
from calframe.prepare.bad_rows import check_rules, check_steps
from calframe.prepare.join import Join, join_rules

_MANY_DROPPED = 0.1
_FEWEST_DROPPED_IN_A_GROUP = 10


def refuse_bad_rows(scanned: Scanned) -> None:
    """Find out which rule the bad rows break, and raise.

    Even where bad rows may be dropped, a step that is `strict` raises, as that of `cf.top_label` does by default.
    """
    if not scanned.has_new_bad_rows:
        return
    evaluation, runner = scanned.evaluation, scanned.runner
    dataset, drops = evaluation.dataset, evaluation.spec.drops_bad_rows
    _check_join_keys(dataset, drops)
    # A row with no partner breaks other rules too, which would hide the cause.
    check_rules(dataset, () if drops else join_rules(dataset), runner)
    check_steps(dataset, runner, strict_only=drops)
    if not drops:
        check_rules(dataset, list_row_rules(evaluation.rows, dataset.schema), runner)
        raise BadRowsError("Some rows were bad on the first reading and not on the second. Did they change?")


def warn_if_many_were_dropped(scanned: Scanned) -> None:
    """Warn if a large share of all the rows was dropped, or of some groups' rows, which the total could hide."""
    if not scanned.evaluation.spec.drops_bad_rows:
        return
    tally, dropped = scanned.tally, pl.col("dropped")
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


def warn_if_no_rows_are_left(scanned: Scanned) -> None:
    if scanned.expects_rows and not scanned.tally.cells["count"].sum():
        warn("There are no rows to evaluate, so there are no figures. Check the source and any filter.")


def _check_join_keys(dataset: Dataset, drops: bool) -> None:
    """Refuse, or if rows may be dropped warn of, a join that would match more rows with one key less.

    Two tables can share a name that means something else in each, such as the day on which a row arrived. Dropping the
    rows that then have no partner would leave a biased few.
    """
    for position, join in enumerate(dataset.steps):
        if not isinstance(join, Join) or len(join.on) < 2:
            continue
        rows = dataset.before_step(position)
        unmatched, total = _count_unmatched(rows, join)
        narrower = (
            {candidate.on: _count_unmatched(rows, candidate)[0] for candidate in _joins_with_one_key_less(join)}
            if unmatched
            else {}
        )
        if narrower and narrower[keys := min(narrower, key=narrower.__getitem__)] < unmatched:
            fix = Fix(
                f"Joining on {quote_list(keys)} alone would match {unmatched - narrower[keys]:,} of them",
                {"join_on": list(keys)},
            )
            problem = (
                f"{unmatched:,} of {total:,} rows have no partner in {join.place} on "
                f"{quote_list(join.on)}.{suggest(fix)}"
            )
            if not drops:
                raise BadRowsError(problem)
            warn(problem)


def _joins_with_one_key_less(join: Join) -> list[Join]:
    """The same join without each of its keys in turn, where a row would still have at most one partner."""
    fewer = (
        replace(join, on=tuple(key for key in join.on if key != left_out), other=join.other.drop(left_out))
        for left_out in join.on
    )
    return [candidate for candidate in fewer if candidate.other[list(candidate.on)].drop_nulls().is_unique().all()]


def _count_unmatched(rows: Dataset, join: Join) -> tuple[int, int]:
    """How many rows have no partner, and how many rows there are."""
    counts = peek(rows, lambda table: join.apply(table).select(pl.col(HAS_PARTNER).null_count(), pl.len()))
    return counts.item(0, 0), counts.item(0, 1)

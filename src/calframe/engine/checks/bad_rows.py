"""Bad rows: refusing them with their cause, or warning if dropping them leaves too few."""

from dataclasses import replace

import polars as pl

from calframe.core.columns import describe_groups, sql_name
from calframe.core.steps import HAS_PARTNER
from calframe.core.sums import COUNT
from calframe.engine.checks.check import Scanned
from calframe.io.dataset import Dataset
from calframe.io.runner import peek
from calframe.layouts.layout import unwrap_single_items
from calframe.messages.doubts import Doubt
from calframe.messages.errors import BadRowsError, pluralize, quote, quote_list, warn
from calframe.messages.suggestions import Fix, suggest
from calframe.prepare.advice import list_row_rules
from calframe.prepare.bad_rows import check_rules, check_steps, find_sole_outcome
from calframe.prepare.evaluation import Evaluation
from calframe.prepare.join import Join, join_rules
from calframe.prepare.spec import Spec
from calframe.values.keys import is_numberlike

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
    _check_join_keys(dataset, evaluation.spec)
    if drops:
        check_steps(dataset, runner, strict_only=True)
        return
    sole = find_sole_outcome(dataset, evaluation.layout)
    try:
        # A row with no partner breaks other rules too, which would hide the cause.
        check_rules(dataset, join_rules(dataset), runner, may_drop=sole is None)
        check_steps(dataset, runner, may_drop=sole is None)
        check_rules(dataset, list_row_rules(evaluation.rows, dataset.schema), runner, may_drop=sole is None)
    except BadRowsError as error:
        if sole is None or "\n  " in str(error):
            raise
        advice = "Without those rows only one outcome is left." + _suggest_filling_outcomes(evaluation, sole)
        raise BadRowsError(f"{error} {advice}") from None
    raise BadRowsError("Some rows were bad on the first reading and not on the second. Did they change?")


def _suggest_filling_outcomes(evaluation: Evaluation, sole: float) -> str:
    """For a table that gives only one outcome, and leaves the other blank."""
    named, schema = unwrap_single_items(evaluation.layout.named), evaluation.dataset.schema
    column = named.get("correct") or named.get("label")
    if not isinstance(column, str) or not is_numberlike(schema[column]):
        return ""
    other = str(not sole).lower() if schema[column] == pl.Boolean else int(not sole)
    filled = {"derive": {column: f"coalesce({sql_name(column)}, {other})"}}
    return suggest(Fix(f"If a row with no {quote(column)} stands for {other}", named, filled))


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


def _check_join_keys(dataset: Dataset, spec: Spec) -> None:
    """Ask about a join that would match more rows with one key less.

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
            what = f"{unmatched:,} of {total:,} rows have no partner in {join.place} on {quote_list(join.on)}."
            if not spec.drops_bad_rows:
                raise Doubt(what, [fix], "join_on").error()
            as_joined = Fix("To join on them all, and leave those rows out", {"join_on": list(join.on)})
            Doubt(what, [fix, as_joined], "join_on").raise_unless_named([] if spec.join_on is None else ["join_on"])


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

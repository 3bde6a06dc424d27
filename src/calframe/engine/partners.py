"""Rows that a join left without a partner, and whether fewer keys would give them one."""

from dataclasses import replace

import polars as pl

from calframe.core.steps import HAS_PARTNER
from calframe.io.dataset import Dataset
from calframe.io.runner import peek
from calframe.messages.errors import BadRowsError, quote_list, warn
from calframe.messages.suggestions import Fix, suggest
from calframe.prepare.join import Join


def check_join_keys(dataset: Dataset, drops: bool) -> None:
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
            {each.on: _count_unmatched(rows, each)[0] for each in _joins_with_one_key_less(join)} if unmatched else {}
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
    return [each for each in fewer if each.other[list(each.on)].drop_nulls().is_unique().all()]


def _count_unmatched(rows: Dataset, join: Join) -> tuple[int, int]:
    """How many rows have no partner, and how many rows there are."""
    counts = peek(rows, lambda table: join.apply(table).select(pl.col(HAS_PARTNER).null_count(), pl.len()))
    return counts.item(0, 0), counts.item(0, 1)

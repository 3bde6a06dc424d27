"""Rows that a join left without a partner, and whether fewer keys would give them one."""

from dataclasses import replace

import polars as pl

from calframe.core.steps import HAS_PARTNER
from calframe.engine.runner import peek
from calframe.errors import BadRowsError, quote_list, warn
from calframe.io.dataset import Dataset
from calframe.io.join import Join
from calframe.suggestions import Fix, suggest


def check_join_keys(dataset: Dataset, drops: bool) -> None:
    """Two tables can share a name that means something else in each, such as the day on which a row arrived.

    Dropping the rows that then have no partner would leave a biased few.
    """
    for position, join in enumerate(dataset.steps):
        if not isinstance(join, Join) or len(join.on) < 2:
            continue
        rows = dataset.before_step(position)
        alone, total = _without_partner(rows, join)
        narrower = {each.on: _without_partner(rows, each)[0] for each in _with_a_key_less(join)} if alone else {}
        if narrower and narrower[keys := min(narrower, key=narrower.__getitem__)] < alone:
            fix = Fix(
                f"On {quote_list(keys)} alone, {alone - narrower[keys]:,} of them have one", {"join_on": list(keys)}
            )
            problem = (
                f"{alone:,} of {total:,} rows have no partner in {join.place} on {quote_list(join.on)}.{suggest(fix)}"
            )
            if not drops:
                raise BadRowsError(problem)
            warn(problem)


def _with_a_key_less(join: Join) -> list[Join]:
    """Those that would still give a row one partner at most."""
    fewer = (
        replace(join, on=tuple(key for key in join.on if key != left_out), other=join.other.drop(left_out))
        for left_out in join.on
    )
    return [each for each in fewer if each.other[list(each.on)].drop_nulls().is_unique().all()]


def _without_partner(rows: Dataset, join: Join) -> tuple[int, int]:
    """How many rows have none, and how many there are."""
    counts = peek(rows, lambda table: join.apply(table).select(pl.col(HAS_PARTNER).null_count(), pl.len()))
    return counts.item(0, 0), counts.item(0, 1)

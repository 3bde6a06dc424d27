"""Choosing the findings: each round takes each group's strongest slice, and removes its rows."""

from dataclasses import replace
from itertools import chain, combinations

import polars as pl

from calframe.analysis.slicing.search import CONDITION_SIDES, FEWEST_ROWS, SLICE_ID, STANDS_OUT, SliceSearch
from calframe.calls import Request
from calframe.core.columns import describe_groups
from calframe.core.sums import COUNT
from calframe.messages.errors import note, pluralize, spell_option, warn
from calframe.messages.suggestions import takes_option
from calframe.metrics.departure.cells import DEPARTURE_SUMS
from calframe.metrics.departure.departures import CHI_SQUARED

_MAX_PAIR_VALUES = 20_000
"""Two columns are paired only if they have at most this many combinations of values."""
_MOST_FINDINGS, _MOST_ROUNDS, _MOST_RETESTED_BY_BLOCK = 6, 10, 50
_LARGEST_SHARE = 0.9
_PAIR_PENALTY = 10
"""What is taken off the χ² of two conditions.

By chance, some second condition nearly always adds a little to a true one.
"""
_FRINGE_SHARE = 0.7
"""A slice beside a finding is only its fringe if it has less than this share of the finding's shift."""
_CRITICAL_Z = 1.96
_MATTERS = pl.col("chi_squared_beyond") > _CRITICAL_Z**2
"""Whether a slice's 95% interval lies beyond the tolerance.

The test that it differs at all has allowed for the search.
"""


def find_in_rounds(search: SliceSearch, singles: dict[int, pl.DataFrame], alpha: float) -> list[pl.DataFrame]:
    """Test these columns and their pairs, and give a table of findings for each round.

    A finding that `is_near_copy` has its rows removed, but is not listed. See docs/methods.md, under "Slices".
    """
    keys, cells = search.evaluation.keys, next(iter(singles.values()))
    rows, codes = int(cells["count"].sum()), [column.codes for column in search.columns]
    search = replace(search, groups=cells.n_unique(keys), rows=rows, score_cells=cells["cell"].n_unique())
    pairs = [
        (first, second)
        for first, second in combinations(singles, 2)
        if codes[first] * codes[second] <= _MAX_PAIR_VALUES
    ]
    tallies = chain((((at,), cells) for at, cells in singles.items()), search.tally(pairs, Request(DEPARTURE_SUMS)))
    tested = pl.concat(search.test(which, cells) for which, cells in tallies)
    _warn_of_untested_groups(cells.select(keys).unique(), tested.filter(pl.col("is_tested") | pl.col("moved")))
    candidates = tested.with_columns(alpha=alpha / pl.len().over(keys), whole_count=COUNT)
    kept = candidates.filter(STANDS_OUT, COUNT <= _LARGEST_SHARE * pl.col("rows"))
    findings: list[pl.DataFrame] = []
    too_small = 0
    while kept.height:
        if search.evaluation.rows.cluster:
            # Clusters only ever raise a variance, so just the strongest slices need the slower test by block.
            kept = search.retest(_take_strongest(kept, keys, _MOST_RETESTED_BY_BLOCK), findings, by_block=True)
        is_open = _MATTERS.any().over(keys)
        too_small += _mark_near_copies(search, kept.filter(~is_open), findings).filter(~pl.col("is_near_copy")).height
        if (kept := kept.filter(is_open)).is_empty():
            break
        findings.append(best := _mark_near_copies(search, _take_strongest(kept, keys, 1), findings))
        listed = pl.concat(findings).filter(~pl.col("is_near_copy")).group_by(keys).len()
        kept = kept.join(best, on=[*keys, *SLICE_ID], how="anti", nulls_equal=True)
        kept = kept.join(listed.filter(len=_MOST_FINDINGS), on=keys, how="anti", nulls_equal=True)
        kept = search.retest(kept, findings) if len(findings) < _MOST_ROUNDS else kept.clear()
    if too_small:
        how = f" {spell_option('tolerance', 0)} lists them (of overlapping ones, only the strongest)."
        how = how if takes_option("tolerance") else ""
        note(
            f"Left out {pluralize(too_small, 'slice')} worse than the rest beyond noise, but not clearly by more than "
            f"the tolerance of {search.tolerance:g}.{how}"
        )
    return findings


def _take_strongest(table: pl.DataFrame, keys: list[str], count: int) -> pl.DataFrame:
    """Each group's strongest slices, those that matter first.

    Of equals, the one with the fewest rows in earlier findings wins.
    """
    strength = CHI_SQUARED - _PAIR_PENALTY * (pl.col("second") >= 0)
    order = table.sort(~_MATTERS, -strength.round(6), "whole_count", *SLICE_ID)
    return order.filter(pl.int_range(pl.len()).over(keys) < count)


def _mark_near_copies(search: SliceSearch, slices: pl.DataFrame, findings: list[pl.DataFrame]) -> pl.DataFrame:
    """Add `is_near_copy`: whether most of a slice's rows were found already, or it is the fringe of a finding.

    A fault seldom ends exactly at a cut, so the next range holds a little of it.
    """
    is_mostly_found = COUNT < pl.col("whole_count") / 2
    if not findings:
        return slices.with_columns(is_near_copy=is_mostly_found)
    keys = search.evaluation.keys
    ends = {
        f"{side}_{name}": search.condition_field(side, name)
        for side in CONDITION_SIDES
        for name in ("low", "high", "is_cut")
    }
    own, earlier = (each.select(*keys, *SLICE_ID, "size", "z_shift", **ends) for each in (slices, pl.concat(findings)))

    def lies_beside(side: str, other: str) -> pl.Expr:
        slack = (pl.col(f"{side}_is_cut") & pl.col(f"{other}_is_cut_earlier")).cast(pl.Int16)
        from_its_start = pl.col(f"{side}_low") >= pl.col(f"{other}_low_earlier") - slack
        to_its_end = pl.col(f"{side}_high") <= pl.col(f"{other}_high_earlier") + slack
        return (pl.col(side) == pl.col(f"{other}_earlier")) & from_its_start & to_its_end

    beside_each_condition = (
        (pl.col(f"{other}_earlier") < 0) | pl.any_horizontal(lies_beside(side, other) for side in CONDITION_SIDES)
        for other in CONDITION_SIDES
    )
    goes_the_other_way = pl.col("z_shift") * pl.col("z_shift_earlier").sign() < -_CRITICAL_Z
    fringes = own.join(earlier, on=keys, suffix="_earlier", nulls_equal=True).filter(
        *beside_each_condition,
        pl.col("size") < _FRINGE_SHARE * pl.col("size_earlier"),
        ~goes_the_other_way,
    )
    fringes = fringes.select(*keys, *SLICE_ID, is_near_copy=True).unique()
    slices = slices.join(fringes, on=[*keys, *SLICE_ID], how="left", nulls_equal=True)
    return slices.with_columns(pl.col("is_near_copy").fill_null(False) | is_mostly_found)


def _warn_of_untested_groups(groups: pl.DataFrame, tested: pl.DataFrame) -> None:
    untested = groups.join(tested, on=groups.columns, how="anti", nulls_equal=True).sort(groups.columns)
    if untested.height:
        warn(
            f"No slice could be tested{describe_groups(untested, groups.height)}: "
            f"that takes {FEWEST_ROWS} rows in a slice, others beside them, and both outcomes."
        )

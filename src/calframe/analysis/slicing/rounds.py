"""Choosing the findings: each round takes each group's strongest slice, and removes its rows."""

from dataclasses import replace
from itertools import chain, combinations

import polars as pl

from calframe.analysis.slicing.search import FEWEST_ROWS, SIDES, SLICE, STANDS_OUT, Search
from calframe.core.columns import describe_groups
from calframe.core.sums import COUNT
from calframe.engine import Request
from calframe.errors import note, pluralize, spell_option, warn
from calframe.metrics.departure import CHI_SQUARED, DEPARTURE_SUMS
from calframe.suggestions import takes_option

_MAX_PAIR_VALUES = 20_000
"""Two columns are paired only if they have at most this many combinations of values."""
_FINDINGS, _ROUNDS, _RECHECKED = 6, 10, 50
_LARGEST_SHARE = 0.9
_PRICE_OF_A_PAIR = 10
"""In χ². By chance, some second condition nearly always adds a little to a true one."""
_FAINTER = 0.7
"""A fringe has less than this share of its finding's shift."""
_CLEARLY = 1.96
_MATTERS = pl.col("chi_squared_beyond") > _CLEARLY**2
"""Its 95% interval lies beyond the tolerance. The search was allowed for in showing that it differs at all."""


def find_in_rounds(search: Search, singles: dict[int, pl.DataFrame], alpha: float) -> list[pl.DataFrame]:
    """Test these columns and their pairs. Gives a table a round; a slice that `is_near_copy` is only removed."""
    keys, cells = search.evaluation.keys, next(iter(singles.values()))
    rows, codes = int(cells["count"].sum()), [column.codes for column in search.columns]
    search = replace(search, groups=cells.n_unique(keys), rows=rows, score_cells=cells["cell"].n_unique())
    pairs = [(a, b) for a, b in combinations(singles, 2) if codes[a] * codes[b] <= _MAX_PAIR_VALUES]
    tallies = chain((((at,), cells) for at, cells in singles.items()), search.tally(pairs, Request(DEPARTURE_SUMS)))
    tested = pl.concat(search.test(which, cells) for which, cells in tallies)
    _warn_of_untested_groups(cells.select(keys).unique(), tested.filter(pl.col("is_tested") | pl.col("moved")))
    candidates = tested.with_columns(alpha=alpha / pl.len().over(keys), whole_count=COUNT)
    kept = candidates.filter(STANDS_OUT, COUNT <= _LARGEST_SHARE * pl.col("rows"))
    findings: list[pl.DataFrame] = []
    smaller = 0
    while kept.height:
        if search.evaluation.rows.cluster:
            # Clusters only ever raise a variance, so just the strongest need the dearer test.
            kept = search.retest(_strongest(kept, keys, _RECHECKED), findings, by_block=True)
        is_open = _MATTERS.any().over(keys)
        smaller += _marked(search, kept.filter(~is_open), findings).filter(~pl.col("is_near_copy")).height
        if (kept := kept.filter(is_open)).is_empty():
            break
        findings.append(best := _marked(search, _strongest(kept, keys, 1), findings))
        listed = pl.concat(findings).filter(~pl.col("is_near_copy")).group_by(keys).len()
        kept = kept.join(best, on=[*keys, *SLICE], how="anti", nulls_equal=True)
        kept = kept.join(listed.filter(len=_FINDINGS), on=keys, how="anti", nulls_equal=True)
        kept = search.retest(kept, findings) if len(findings) < _ROUNDS else kept.clear()
    if smaller:
        how = f" {spell_option('tolerance', 0)} lists the strongest of any that overlap." * takes_option("tolerance")
        note(
            f"Left out {pluralize(smaller, 'slice')} worse than the rest beyond noise, but not clearly by more than "
            f"the tolerance of {search.tolerance:g}.{how}"
        )
    return findings


def _strongest(table: pl.DataFrame, keys: list[str], count: int) -> pl.DataFrame:
    """Those that matter come first. Of equals, the one with the fewest rows in earlier findings."""
    strength = CHI_SQUARED - _PRICE_OF_A_PAIR * (pl.col("second") >= 0)
    order = table.sort(~_MATTERS, -strength.round(6), "whole_count", *SLICE)
    return order.filter(pl.int_range(pl.len()).over(keys) < count)


def _marked(search: Search, slices: pl.DataFrame, findings: list[pl.DataFrame]) -> pl.DataFrame:
    """Add `is_near_copy`: most of its rows were found already, or it is the fringe of a finding.

    A fault seldom ends at a cut, so the next range holds a little of it.
    """
    is_mostly_found = COUNT < pl.col("whole_count") / 2
    if not findings:
        return slices.with_columns(is_near_copy=is_mostly_found)
    keys = search.evaluation.keys
    ends = {f"{side}_{name}": search.about(side, name) for side in SIDES for name in ("low", "high", "is_cut")}
    own, earlier = (each.select(*keys, *SLICE, "size", "z_shift", **ends) for each in (slices, pl.concat(findings)))

    def lies_beside(side: str, other: str) -> pl.Expr:
        reach = (pl.col(f"{side}_is_cut") & pl.col(f"{other}_is_cut_earlier")).cast(pl.Int16)
        from_its_start = pl.col(f"{side}_low") >= pl.col(f"{other}_low_earlier") - reach
        to_its_end = pl.col(f"{side}_high") <= pl.col(f"{other}_high_earlier") + reach
        return (pl.col(side) == pl.col(f"{other}_earlier")) & from_its_start & to_its_end

    beside_each_condition = (
        (pl.col(f"{other}_earlier") < 0) | pl.any_horizontal(lies_beside(side, other) for side in SIDES)
        for other in SIDES
    )
    goes_the_other_way = pl.col("z_shift") * pl.col("z_shift_earlier").sign() < -_CLEARLY
    fringes = own.join(earlier, on=keys, suffix="_earlier", nulls_equal=True).filter(
        *beside_each_condition,
        pl.col("size") < _FAINTER * pl.col("size_earlier"),
        ~goes_the_other_way,
    )
    fringes = fringes.select(*keys, *SLICE, is_near_copy=True).unique()
    slices = slices.join(fringes, on=[*keys, *SLICE], how="left", nulls_equal=True)
    return slices.with_columns(pl.col("is_near_copy").fill_null(False) | is_mostly_found)


def _warn_of_untested_groups(groups: pl.DataFrame, tested: pl.DataFrame) -> None:
    untested = groups.join(tested, on=groups.columns, how="anti", nulls_equal=True).sort(groups.columns)
    if untested.height:
        warn(
            f"No slice could be tested{describe_groups(untested, groups.height)}: "
            f"that takes {FEWEST_ROWS} rows in a slice, others beside them, and both outcomes."
        )

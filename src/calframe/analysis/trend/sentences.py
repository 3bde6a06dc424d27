"""A trend's verdicts in words, for the terminal and the report."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from calframe.core.columns import col
from calframe.core.sums import COUNT, ratio
from calframe.messages.errors import pluralize
from calframe.metrics.departure.departures import TOLERANCE

_STATUS, _SHIFT = pl.col("status"), pl.col("shift")
_SINCE_CHANGE = pl.col("change_point").fill_null(False).cum_sum() > 0
_HAS_VERDICT = pl.col("changed").is_not_null()
_WIDEST_SHIFT = pl.max_horizontal(pl.col("shift_low", "shift_high").abs())


def _mean_ece(periods: pl.Expr) -> pl.Expr:
    rows = COUNT * periods.fill_null(False)
    return ratio((rows * pl.col("ece")).sum(), rows.sum())


_TAKES_PART = _STATUS.ne_missing("incomplete") & pl.col("period").is_not_null()
_ECE_BEFORE, _ECE_SINCE = _mean_ece(_TAKES_PART & ~_SINCE_CHANGE), _mean_ece(_TAKES_PART & _SINCE_CHANGE)
_NET_WORSE = (_STATUS == "worse").filter(_SINCE_CHANGE).cast(pl.Int64).sum() - (_STATUS == "better").filter(
    _SINCE_CHANGE
).sum()
GOT_WORSE = pl.when(_NET_WORSE != 0).then(_NET_WORSE > 0).otherwise(_ECE_SINCE > _ECE_BEFORE)
"""Aggregates a group's periods: which way its lasting change went. Where no period shows that alone, the ECEs do."""


def describe_trend(table: pl.DataFrame, keys: list[str], tolerance: float = TOLERANCE) -> list[str]:
    """A line for each group that has anything to report, or one to say that none has."""
    statuses = ("worse", "better", "moved", "incomplete")
    alarms_shifts = _SHIFT.filter(_STATUS.is_in(["worse", "better"])).drop_nulls()
    facts = {
        **{status: (_STATUS == status).sum() for status in statuses},
        **{f"ece_{status}": _mean_ece(_STATUS == status) for status in ("reference", "moved", "incomplete")},
        "periods": _TAKES_PART.sum(),
        "judged": _HAS_VERDICT.sum(),
        "untested": (_HAS_VERDICT & _STATUS.is_null()).sum(),
        "latest": _STATUS.filter(_HAS_VERDICT).last(),
        "start": pl.col("period").filter("change_point").first(),
        "got_worse": GOT_WORSE,
        "ece_before": _ECE_BEFORE,
        "ece_since": _ECE_SINCE,
        "shift_since": _SHIFT.filter(_SINCE_CHANGE & (_STATUS != "moved")).median(),
        "largest_shift": alarms_shifts.sort_by(alarms_shifts.abs()).last(),
    }
    name = pl.struct(map(col, keys)) if keys else pl.lit(None)
    groups = table.group_by(name.alias("group"), maintain_order=True).agg(**facts)
    notable = groups.filter(pl.col("start").is_not_null() | (pl.sum_horizontal(*statuses, "untested") > 0))
    lines = []
    for group in notable.to_dicts():
        line = " ".join([*_describe_alarms(group, tolerance), *_describe_untested(group)])
        lines.append(f"{', '.join(map(str, group['group'].values()))}: {line[0].lower()}{line[1:]}" if keys else line)
    return lines or _describe_all_clear(table, tolerance, max(groups["periods"], default=0))


def _describe_alarms(group: dict[str, Any], tolerance: float) -> Iterator[str]:
    has_lasted = group["start"] is not None
    if has_lasted:
        way, before, since = "worse" if group["got_worse"] else "better", group["ece_before"], group["ece_since"]
        link = ":" if group["got_worse"] == (since > before) else " at equal scores, though"
        yield (
            f"A lasting change began at {str(group['start']).removesuffix(' 00:00:00')}, for the {way}{link} "
            f"the periods' mean ECE went from {before:.4f} to {since:.4f}."
        )
    if differing := [f"{group[way]:,} {_are(group[way])} {way}" for way in ("worse", "better") if group[way]]:
        latest = f" The latest is {group['latest']}." if group["latest"] and group["judged"] > 1 else ""
        yield f"Of {pluralize(group['judged'], 'period')} tested, {' and '.join(differing)} than the reference.{latest}"
    if (shift := group["shift_since" if has_lasted else "largest_shift"]) is not None:
        size = f"{'a typical' if has_lasted else 'the largest'} shift is {shift:+.2f}"
        if abs(shift) >= tolerance:
            yield f"At equal scores the outcome has become {'more' if shift > 0 else 'less'} common: {size}."
        else:
            yield (
                f"The overall change is small ({size}), so look at the curve: the scores may be sharper, flatter, "
                "or broken in some rows."
            )
    if not has_lasted and group["judged"]:
        if not (differing or group["moved"] or group["untested"]):
            yield "No complete period is clearly beyond the tolerance."
        yield f"No lasting change was found{_if_too_few(group['periods'])}."


def _describe_untested(group: dict[str, Any]) -> Iterator[str]:
    def their_error(status: str) -> str:
        own, usual = group[f"ece_{status}"], group["ece_reference"]
        return "" if None in (own, usual) else f" The ECE there is {own:.4f}, against {usual:.4f} in the reference."

    if group["moved"]:
        yield (
            f"In {pluralize(group['moved'], 'period')} the scores have moved away from the reference's: "
            f"find out what moved them.{their_error('moved')}"
        )
    if number := group["incomplete"]:
        yield f"{pluralize(number, 'period')} {_are(number)} incomplete, with no verdict.{their_error('incomplete')}"
    if group["untested"]:
        yield f"{pluralize(group['untested'], 'period')} had too little in common with the reference for a test."


def _are(number: int) -> str:
    return "is" if number == 1 else "are"


def _if_too_few(periods: int) -> str:
    return ", but it takes about a dozen periods to show one" if periods < 12 else ""


def _describe_all_clear(table: pl.DataFrame, tolerance: float, periods: int) -> list[str]:
    judged = table.filter(_HAS_VERDICT)
    if judged.is_empty():
        return []
    sentence = f"No period differs from the reference, and no lasting change was found{_if_too_few(periods)}."
    if (changed := judged.filter("changed").sort(_SHIFT.abs())).height:
        largest = "" if changed["shift"][-1] is None else f", with shifts of up to {changed['shift'][-1]:+.2f}"
        sentence = (
            f"{pluralize(changed.height, 'period')} {_are(changed.height)} different from the reference beyond noise"
            f"{largest}, but none clearly by more than the tolerance of {tolerance:g}. "
            f"No lasting change was found{_if_too_few(periods)}."
        )
    if (widest := judged.select(_WIDEST_SHIFT.median()).item()) is not None and widest > 2 * max(tolerance, TOLERANCE):
        size = f"a shift of {widest:.1f}" if widest < float("inf") else "any shift"
        sentence += f" A typical period has too few rows or events to rule out {size}."
    return [sentence]

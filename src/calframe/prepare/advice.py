"""Advice for a column of scores, outcomes or counts that holds something else."""

import re
from functools import partial

import polars as pl

from calframe.core.columns import Role, sql_name
from calframe.core.counts import LARGEST_COUNT
from calframe.core.rows import PlainRows
from calframe.core.rules import Fault, Rule
from calframe.layouts.layout import with_advice
from calframe.messages.errors import CalframeError, quote, spell_option
from calframe.messages.suggestions import DROP, Fix, suggest, takes_option

_RATING_SCALES = (3, 4, 5, 7, 9, 10, 1000)
"""The highest values of the scales that people commonly rate on."""


def list_row_rules(rows: PlainRows, schema: pl.Schema) -> list[Rule]:
    """The rules that these rows must keep, with advice wherever a column's range can show how it was misread."""
    rules = rows.rules_by_role(schema)
    advisers = {
        "score": (rows.score, advise_on_scores),
        "outcome": (None if rows.soft else rows.outcome, advise_on_outcomes),
        "count": (rows.count, _advise_on_counts),
    }
    advised = {
        name: with_advice(rules[name], partial(advise, role)) for name, (role, advise) in advisers.items() if role
    }
    return [*(rules | advised).values(), *rows.more_rules]


def refuse_vectors_as_scores(score: Role, schema: pl.Schema) -> None:
    if score.is_column and (dtype := score.dtype(schema)).is_nested():
        as_probs = Fix("If these are class probabilities", {"score": None, "probs": score.name})
        as_logits = Fix("If these are the classes' logits", {"score": None, "logits": score.name})
        advice = suggest(as_probs) or suggest(as_logits)
        raise CalframeError(f"Column {quote(score.name)} holds {dtype}, but scores must be numbers.{advice}")


def advise_on_scores(role: Role, fault: Fault) -> str | Fix:
    """Guess from the column's range what it holds in place of probabilities, and say how to convert that."""
    lowest, highest = fault.lowest, fault.highest
    if lowest is None or highest is None or fault.highest_bad is None:
        return ""

    def by_formula(meaning: str, formula: str) -> str | Fix:
        """`#` in the formula stands for the column."""
        formulas = {name: formula.replace("#", sql_name(name)) for name in role.stored_as}
        return Fix(meaning, adds={"derive": formulas}) if formulas else f"{meaning}."

    if lowest > -1e-4 and highest < 1 + 1e-4:
        return by_formula(
            "That looks like rounding, so clip the scores", "CASE WHEN # > 1 THEN 1 WHEN # < 0 THEN 0 ELSE # END"
        )
    # The only bad value is one negative number, such as -1.
    if fault.highest_bad == lowest < 0 < highest <= 1:
        return Fix(f"If {lowest:g} stands for 'missing', leave those rows out", DROP.sets)
    if fault.has_only_strays:
        return ""
    if lowest >= 0 and 10 < highest <= 100:
        return by_formula("If these are percentages, divide them by 100", "# / 100")
    if lowest >= 0 and highest in _RATING_SCALES:
        return by_formula(f"If these are on a scale up to {highest:g}, divide them by that", f"# / {highest:g}")
    if lowest >= 0:
        return "These are not probabilities. Is it the right column?"
    if highest <= 0 and not re.search("logit|margin|odds", role.name, re.I):
        return by_formula("If these are log-probabilities, take their exp", "exp(#)")
    meaning = "If these are logits, they need a sigmoid"
    if role.is_column and takes_option("logits"):
        return Fix(meaning, {"score": None, "probs": None, "logits": role.name})
    return by_formula(meaning, "1 / (1 + exp(-#))")


def advise_on_outcomes(role: Role, fault: Fault) -> str | Fix:
    """Guess from the column's range whether it holds soft targets or labels, and name the option for those."""
    if not role.is_column:
        return ""
    if fault.lowest is not None and fault.highest is not None and fault.highest_bad is not None:
        if fault.lowest >= 0 and fault.highest <= 1:
            meaning = "If these are outcomes between 0 and 1, such as IoU, they are a soft target"
            return Fix(meaning, {"correct": None, "target": role.name})
        if fault.lowest == fault.highest_bad == -1 and fault.highest <= 1 and not fault.has_only_strays:
            return Fix("If -1 means wrong, 1 is the event", {"correct": None, "label": role.name, "positive": 1})
    if fault.has_only_strays and fault.lowest is not None:
        return ""
    if not takes_option("positive"):
        return "If they are labels, compare them with a class or a prediction first."
    ways = (
        f"{spell_option('label', role.name)} instead, with {spell_option('positive')} or {spell_option('predicted')} "
        "if need be"
    )
    return Fix(f"For labels, pass {ways}", {"correct": None, "label": role.name})


def _advise_on_counts(role: Role, fault: Fault) -> str | Fix:
    """Fractions suggest that the column holds weights."""
    are_fractions = fault.lowest is not None and fault.lowest >= 0 and (fault.highest or 0) <= LARGEST_COUNT
    meaning = "If these say how much each row counts, they are weights"
    return Fix(meaning, {"count": None, "weight": role.name}) if are_fractions and role.is_column else ""

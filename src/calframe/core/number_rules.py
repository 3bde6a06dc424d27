"""The rules for scores, outcomes and weights, with advice for a column that holds something else."""

import re
from functools import partial

import polars as pl

from calframe.core.columns import Role, sql_name
from calframe.core.rules import Fault, Rule
from calframe.messages.errors import spell_option
from calframe.messages.suggestions import DROP, Fix, takes_option

_RATING_SCALES = (3, 4, 5, 7, 9, 10, 1000)
"""The highest values of the scales that people commonly rate on."""


def score_rule(role: Role, score: pl.Expr) -> Rule:
    return Rule(role.name, "hold scores in [0, 1]", role.expr, score.is_between(0, 1), partial(_advise_on_scores, role))


def outcome_rule(role: Role, outcome: pl.Expr) -> Rule:
    binary = (outcome == 0) | (outcome == 1)
    return Rule(role.name, "be Boolean or 0/1", role.expr, binary, partial(_advise_on_outcomes, role))


def weight_rule(role: Role, weight: pl.Expr) -> Rule:
    usable = weight.is_between(0, float("inf"), closed="left")
    return Rule(role.name, "hold finite weights of 0 or more", role.expr, usable)


def _advise_on_scores(role: Role, fault: Fault) -> str | Fix:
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


def _advise_on_outcomes(role: Role, fault: Fault) -> str | Fix:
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

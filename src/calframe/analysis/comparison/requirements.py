"""A gate's rules, such as `auc >= 0.8`."""

import math
import re
from dataclasses import dataclass

from calframe.messages.errors import CalframeError, quote, quote_list
from calframe.metrics.catalogue import CATALOGUE, WITH_INTERVALS

DROPPED_SHARE = "dropped_share"
"""The share of a group's rows that were bad and left out. It is counted, and so has no interval."""
_FIGURES = [*WITH_INTERVALS, DROPPED_SHARE]


@dataclass(frozen=True)
class Requirement:
    metric: str
    operator: str
    limit: float

    def __str__(self) -> str:
        return f"{self.metric} {self.operator} {self.limit:.12g}"

    @property
    def is_upper_limit(self) -> bool:
        return self.operator[0] == "<"


def parse_requirements(text: str) -> list[Requirement]:
    """The rules in one text. The number may be on either side, and a metric between two numbers makes two rules."""
    parts = re.split(r"\s*([<>]=?)\s*", str(text).strip().lower().replace("≤", "<=").replace("≥", ">="))
    rules = []
    for left, operator, right in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
        if right in _FIGURES:
            left, operator, right = right, operator.translate(str.maketrans("<>", "><")), left
        number = re.fullmatch(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(%?)", right)
        if left in _FIGURES and number and math.isfinite(limit := float(number[1]) / (100 if number[2] else 1)):
            rules.append(Requirement(left, operator, limit))
    if not rules or len(rules) < len(parts) // 2:
        raise CalframeError(
            f"Cannot use the rule {quote(text)}. Write a metric, <= or >=, and a number, such as 'auc >= 0.8'. "
            f"The metrics with an interval are {quote_list(WITH_INTERVALS, 30)}. There is also {DROPPED_SHARE!r}."
        )
    for rule in rules:
        _refuse_limit_beyond_range(rule)
    return rules


def _refuse_limit_beyond_range(rule: Requirement) -> None:
    least, greatest = (0, 1) if rule.metric == DROPPED_SHARE else CATALOGUE[rule.metric].limits
    # At an end of the range, a rule can go either way only if it asks for just that value, or for any other.
    is_high = rule.limit > greatest or (rule.limit == greatest and rule.operator in ("<=", ">"))
    if not (is_high or rule.limit < least or (rule.limit == least and rule.operator in (">=", "<"))):
        return
    outcome = "always" if rule.is_upper_limit == is_high else "never"
    side = f"above {greatest:g}" if is_high else f"below {least:g}"
    percent = f" For a percentage, write '{rule}%'." if greatest < rule.limit <= 100 else ""
    raise CalframeError(f"The rule '{rule}' {outcome} holds, since {rule.metric} is never {side}.{percent}")

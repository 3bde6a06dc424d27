"""A warning for scores that run against the outcome, as those of the other class do."""

from statistics import NormalDist

import polars as pl

from calframe.core.columns import describe_groups, sql_name
from calframe.core.rows import OUTCOME, SCORE
from calframe.core.sums import BASIC, COUNT, OUTCOMES, SCORES, WEIGHTS, Sum, mean, ratio
from calframe.engine.checks.check import Needs, Scanned
from calframe.layouts.layout import unwrap_single_items
from calframe.messages.errors import warn
from calframe.messages.suggestions import Fix, suggest
from calframe.prepare.evaluation import Evaluation

_PRODUCTS = Sum("sum_score_by_outcome", SCORE * OUTCOME.cast(pl.Float64))
_SQUARES = Sum("sum_score_squared", SCORE.pow(2))
_FALSE_ALARMS = 0.001
_LEAST_GAP = 0.3
"""In standard deviations of the score, which is about an AUC of 0.42. Dependent rows alone could give a smaller gap."""
_FEWEST_OF_EACH = 5


def needs(evaluation: Evaluation) -> Needs:
    """The scores' spread usually shows in the cells' means. Risks can all fall in one bin, so they need exact sums."""
    return Needs((*BASIC, _PRODUCTS, _SQUARES) if evaluation.layout.kind.is_event else BASIC)


def warn_if_reversed(scanned: Scanned) -> None:
    """Warn of groups whose mean score is lower where the outcome is 1, by a z-test with Bonferroni's correction."""
    cells, keys = scanned.tally.cells.filter(COUNT > 0), scanned.tally.keys
    if not {wanted.name for wanted in BASIC} <= set(cells.columns) or scanned.evaluation.keys_that_reveal_outcomes:
        return
    is_exact, cell_score = _PRODUCTS.name in cells, ratio(SCORES.col, WEIGHTS.col)
    products = _PRODUCTS.col if is_exact else cell_score * OUTCOMES.col
    squares = _SQUARES.col if is_exact else cell_score * SCORES.col
    rate, score, rows = mean(OUTCOMES.col), mean(SCORES.col), COUNT.sum()
    spread = (mean(squares) - score.pow(2)).clip(1e-12).sqrt()
    groups = cells.group_by(keys).agg(
        # How much lower the scores are where the outcome is 1 than where it is 0.
        gap=(rate * score - mean(products)) / (rate * (1 - rate) * spread),
        error=1 / (rows * rate * (1 - rate)).sqrt(),
        is_varied=rows * pl.min_horizontal(rate, 1 - rate) >= _FEWEST_OF_EACH,
    )
    critical = NormalDist().inv_cdf(1 - _FALSE_ALARMS / max(groups.height, 1))
    found = groups.filter("is_varied", pl.col("gap") > (critical * pl.col("error")).clip(_LEAST_GAP)).sort(keys)
    if found.is_empty():
        return
    which = describe_groups(found.select(keys), groups.height)
    warn(
        f"The scores run against the outcome{which}: the higher the score, the rarer the outcome, beyond noise. "
        "They may be the probability of the other class."
        + (_suggest_reversing(scanned.evaluation) if found.height == groups.height else "")
    )


def _suggest_reversing(evaluation: Evaluation) -> str:
    formulas = {name: f"1 - {sql_name(name)}" for name in evaluation.rows.score.stored_as}
    # The rest of the reading is named too, or it would be recognised anew from the new scores.
    reading = unwrap_single_items(evaluation.layout.named)
    return suggest(Fix("If so, reverse them", reading, {"derive": formulas})) if formulas else ""

"""A check for scores that run against the outcome, as those of the other class do."""

from statistics import NormalDist

import polars as pl

from calframe.core.columns import SINGLE_GROUP, Role, col, describe_groups, sql_name
from calframe.core.rows import OUTCOME, SCORE, SINGLE_GROUP_KEY
from calframe.core.sums import BASIC, COUNT, OUTCOMES, SCORES, WEIGHTS, Sum, ratio
from calframe.engine.checks.check import Needs, Scanned
from calframe.io.runner import peek
from calframe.layouts.agreement import Agreement
from calframe.layouts.layout import ask_about_layout, unwrap_single_items
from calframe.messages.doubts import Doubt
from calframe.messages.errors import quote, warn
from calframe.messages.suggestions import Fix, suggest
from calframe.prepare.evaluation import Evaluation
from calframe.prepare.origins import is_filtered_by_model, list_filtered_columns
from calframe.values.keys import as_label
from calframe.values.sql.syntax import spell_literal

_PRODUCTS = Sum("sum_score_by_outcome", SCORE * OUTCOME.cast(pl.Float64))
_SQUARES = Sum("sum_score_squared", SCORE.pow(2))
_FALSE_ALARMS = 0.001
_LEAST_GAP = 0.3
"""In standard deviations of the score, which is about an AUC of 0.42. Dependent rows alone could give a smaller gap."""
_FEWEST_OF_EACH = 5


def needs(evaluation: Evaluation) -> Needs:
    """The scores' spread usually shows in the cells' means. Risks can all fall in one bin, so they need exact sums."""
    return Needs((*BASIC, _PRODUCTS, _SQUARES) if evaluation.layout.kind.is_event else BASIC)


def check_direction(scanned: Scanned) -> None:
    """Ask which class a risk is of, if a whole model's scores run against it. Otherwise warn of the groups that do."""
    evaluation, cells, keys = scanned.evaluation, scanned.tally.cells, scanned.tally.keys
    if not {wanted.name for wanted in BASIC} <= set(cells.columns) or evaluation.keys_that_reveal_outcomes:
        return
    # A filter on the truth and the model together, as for the errors, can reverse any model.
    is_truth_filtered = not list_filtered_columns(evaluation.dataset).isdisjoint(evaluation.revealing_columns)
    if is_truth_filtered and is_filtered_by_model(evaluation.dataset, evaluation.layout):
        return
    is_exact, cell_score = _PRODUCTS.name in cells, ratio(SCORES.col, WEIGHTS.col)
    products = _PRODUCTS.col if is_exact else cell_score * OUTCOMES.col
    squares = _SQUARES.col if is_exact else cell_score * SCORES.col
    # Plain sums first, since polars is several times slower on formulas within an aggregation.
    terms = (
        cells.lazy()
        .filter(COUNT > 0)
        .select(*keys, COUNT, *(each.col for each in BASIC), products=products, squares=squares)
    )
    rate, score, product, square = (
        ratio(each, WEIGHTS.col) for each in (OUTCOMES.col, SCORES.col, pl.col("products"), pl.col("squares"))
    )
    figures = {
        # How much lower the scores are where the outcome is 1 than where it is 0.
        "gap": (rate * score - product) / (rate * (1 - rate) * (square - score.pow(2)).clip(1e-12).sqrt()),
        "error": 1 / (COUNT * rate * (1 - rate)).sqrt(),
        "is_varied": COUNT * pl.min_horizontal(rate, 1 - rate) >= _FEWEST_OF_EACH,
    }
    groups = terms.group_by(keys).sum().select(*keys, **figures).collect()
    roles = zip(keys, (*(evaluation.rows.keys or [None]), scanned.tally.request.part), strict=False)
    model_roles = {key: role for key, role in roles if role and evaluation.names_models(role.name)}
    step = next((each for each in evaluation.layout.steps if isinstance(each, Agreement) and not each.predicted), None)
    if step and "positive" not in evaluation.spec.named:
        _ask_which_class(scanned, step, _pool_groups(groups, list(model_roles)), model_roles)
    if (found := _find_reversed(groups).sort(keys)).height:
        fix = _suggest_reversing(evaluation) if found.height == groups.height and not scanned.is_shard else ""
        warn(_describe(describe_groups(found.select(keys), groups.height)) + fix)


def _pool_groups(groups: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """The mean gap within the groups, by these keys. Pooling the rows would count the gaps between groups too."""
    precision = pl.col("error").pow(-2)
    usable = groups.filter("is_varied").with_columns(SINGLE_GROUP_KEY)
    return usable.group_by(SINGLE_GROUP, *keys).agg(
        gap=(precision * pl.col("gap")).sum() / precision.sum(), error=precision.sum().pow(-0.5), is_varied=True
    )


def _find_reversed(groups: pl.DataFrame) -> pl.DataFrame:
    """The groups whose mean score is lower where the outcome is 1, by a z-test with Bonferroni's correction."""
    critical = NormalDist().inv_cdf(1 - _FALSE_ALARMS / max(groups.height, 1))
    return groups.filter("is_varied", pl.col("gap") > (critical * pl.col("error")).clip(_LEAST_GAP))


def _describe(which: str) -> str:
    return (
        f"The scores run against the outcome{which}: the higher the score, the rarer the outcome, beyond noise. "
        "They may be the probability of the other class."
    )


def _ask_which_class(scanned: Scanned, step: Agreement, models: pl.DataFrame, roles: dict[str, Role]) -> None:
    """`models` has a row for each value of the keys that `roles` stand for."""
    if (found := _find_reversed(models).sort(SINGLE_GROUP, *roles)).is_empty():
        return
    evaluation = scanned.evaluation
    dtype = evaluation.dataset.schema[step.label]
    label = as_label(col(step.label).cast(pl.Int8) if dtype == pl.Boolean else col(step.label), dtype)
    pairs = peek(evaluation.dataset, lambda rows: rows.select(col(step.outputs[0]), label.alias("label")).unique())
    same, others = (sorted(pairs.filter(pl.first() == is_event)["label"]) for is_event in (True, False))
    readings = [Fix(f"If they are the chance of {quote(each)}", {"positive": each}) for each in (*others[:1], same[0])]
    which, score = "", evaluation.rows.score
    if found.height < models.height or (scanned.is_shard and roles) or len(others) > 1:
        which, readings = describe_groups(found.select(list(roles)), models.height) if roles else "", readings[-1:]
    if which and len(roles) == 1 and score.stored_as:
        ((key, role),), own = roles.items(), sql_name(score.name)
        chosen = f"{sql_name(role.name)} IN ({', '.join(map(spell_literal, found[key]))})"
        formulas = {name: f"1 - {sql_name(name)}" for name in found[key] if name in score.stacked}
        formulas = formulas or {score.name: f"CASE WHEN {chosen} THEN 1 - {own} ELSE {own} END"}
        readings.insert(0, Fix("To reverse those", adds={"derive": formulas}))
    ask_about_layout(Doubt(_describe(which), readings, "positive"), evaluation.layout.named, evaluation.spec.named)


def _suggest_reversing(evaluation: Evaluation) -> str:
    formulas = {name: f"1 - {sql_name(name)}" for name in evaluation.rows.score.stored_as}
    # The rest of the reading is named too, or it would be recognised anew from the new scores.
    reading = unwrap_single_items(evaluation.layout.named)
    return suggest(Fix("If so, reverse them", reading, {"derive": formulas})) if formulas else ""

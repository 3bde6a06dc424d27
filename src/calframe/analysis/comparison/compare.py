"""`cf.compare`."""

from itertools import combinations
from typing import Unpack

import polars as pl

from calframe.analysis.comparison.differences import SIDES, VERDICT, compute_differences, difference_columns
from calframe.analysis.comparison.pairing import (
    Measurement,
    ModelFigures,
    check_pairing,
    warn_if_accuracy_is_event_rate,
)
from calframe.analysis.comparison.skill import warn_if_less_skilful
from calframe.calls import NO_DATA, Data, Eager, Evaluation, Executor, Frame, Options, Question, data_call, evaluate
from calframe.core.columns import Column, Columns, Role, as_role
from calframe.core.reduce import Metric
from calframe.messages.errors import CalframeError, quote, quote_list, spell_option
from calframe.messages.suggestions import Fix, as_list, suggest
from calframe.metrics.catalogue import find_comparable_metric
from calframe.values.keys import as_text

MAX_PAIRS = 5_000
MODEL_KEYS = ("model", "score_column")
"""The columns that may name the models when the caller does not say which does."""


@data_call
def compare(
    data: Frame | Eager = NO_DATA,
    *,
    across: Column | None = None,
    metric: str = "ece",
    baseline: object = None,
    id: Columns = None,
    per_group: bool = False,
    **options: Unpack[Options],
) -> Frame:
    """Whether models differ by more than noise.

    The interval allows for the number of pairs and groups, and for each ECE's bias. A model that always
    says its base rate is well calibrated and useless, so accuracy and Brier score stand beside it.

    Parameters
    ----------
    across
        The column that names the models; by default ``model``.
    metric
        ``ece``, ``brier``, ``log_loss``, ``accuracy``, ``auc``, ``multiclass_log_loss`` or ``multiclass_brier``.
    baseline
        The model to compare each of the others with. By default every pair is compared.
    id
        The example that a row is about, in one column or several. It pairs the models' rows, which
        narrows the interval, and warns if their examples differ or repeat. ``cluster`` pairs them
        too, and models that are columns of the same rows need neither. Otherwise the models are
        taken as independent samples.
    per_group
        Judge each ``by`` group alone, with no allowance for how many there are.
    data, **options
        As in `summary`.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys, ``baseline``, ``candidate``, the metric of each, ``difference`` (candidate minus
        baseline) with ``difference_low`` and ``difference_high``, the candidate's ``verdict``
        (``better``, ``worse`` or ``undecided``), and both accuracies and Brier scores.

    Examples
    --------
    >>> import calframe as cf
    >>> pairs = cf.compare("data/digits", across="model", baseline="logistic", id="example_id")
    >>> pairs.filter(candidate="naive_bayes")["verdict"].item()
    'worse'
    """
    return ask_compare(
        data, across=across, metric=metric, baseline=baseline, id=id, per_group=per_group, **options
    ).table_like(data)


def ask_compare(
    data: Data,
    *,
    across: Column | None = None,
    metric: str = "ece",
    baseline: object = None,
    id: Columns = None,
    per_group: bool = False,
    **options: Unpack[Options],
) -> Question:
    chosen = find_comparable_metric(metric)
    evaluation, role, dtype = open_for_comparison(data, options, across, id, chosen)

    def compute(evaluation: Evaluation, executor: Executor) -> pl.DataFrame:
        models = measure_models(evaluation, executor, role, id, chosen)
        names = models.figures["part"].unique().sort()
        if len(names) < 2:
            raise CalframeError(
                f"A comparison needs two or more models, but {quote(role.name)} holds: {quote_list(names)}."
            )
        pairs = list_pairs(names, baseline, role.name)
        table = compute_differences(models, pairs, evaluation, per_group).with_columns(verdict=VERDICT)
        better, worse = (table.filter(verdict=each).select(*evaluation.keys, *SIDES) for each in ("better", "worse"))
        swapped = worse.with_columns(baseline="candidate", candidate="baseline")
        warn_if_less_skilful(models, pl.concat([better, swapped]), evaluation, "is better")
        return table

    figures, context = difference_columns(chosen)
    columns = {**dict.fromkeys(SIDES, dtype), **figures, "verdict": pl.String(), **context}
    return Question(evaluation, columns, compute, order=SIDES, expects_rows=False)


def open_for_comparison(
    data: Data, options: Options, across: Column | None, id: Columns, metric: Metric
) -> tuple[Evaluation, Role, pl.DataType]:
    """Open the data, and give the evaluation, the column that names the models, and that column's type."""
    evaluation = evaluate(data, options, implicit_keys=across if across is not None else MODEL_KEYS)
    role = as_role((evaluation.layout.model_key or "model") if across is None else across)
    if role.name in evaluation.key_names:
        raise CalframeError(
            f"{quote(role.name)} names the models, so it cannot also be a key to group by."
            + suggest(_fix_to_compare_on(role.name, evaluation))
        )
    if across is None and role.name not in evaluation.dataset.columns:
        raise CalframeError(
            f"There is no column {quote(role.name)} to name the models. Say which does with {spell_option('across')}. "
            f"Or, if each model is a column, name them all with {spell_option('score')}. "
            f"The columns are {quote_list(evaluation.source.columns, 30)}."
            + suggest(*(_fix_to_compare_on(name, evaluation) for name in evaluation.key_names))
            + (suggest(Fix("If each file is a model", {"across": "file"})) if evaluation.dataset.files[1:] else "")
        )
    warn_if_accuracy_is_event_rate(evaluation, [metric.name])
    return evaluation, role, role.dtype(Measurement.of(evaluation, role, id, metric).evaluation.dataset.schema)


def _fix_to_compare_on(key: str, evaluation: Evaluation) -> Fix:
    others = [each for each in as_list(evaluation.spec.by) if not (isinstance(each, str) and each == key)]
    return Fix(f"To compare the values of {quote(key)}", {"by": others or None, "across": key})


def measure_models(
    evaluation: Evaluation, executor: Executor, across: Role, id: Columns, metric: Metric
) -> ModelFigures:
    """Tally the rows, and give each model's figures after checking how the models are paired."""
    measurement = Measurement.of(evaluation, across, id, metric)
    models = measurement.reduce_models(executor.tally(measurement.evaluation, [measurement.request]))
    check_pairing(models, dict.fromkeys(models.figures["part"].unique().sort(), measurement), executor.runner)
    return models


def list_pairs(names: pl.Series, baseline: object, column: str) -> pl.DataFrame:
    """Each `baseline` and `candidate` to compare: every pair, or the given baseline with each of the others."""
    count = len(names)
    if (count - 1 if baseline is not None else count * (count - 1) // 2) > MAX_PAIRS:
        raise CalframeError(
            f"{quote(column)} has {count:,} values, which makes more than {MAX_PAIRS:,} pairs. "
            "Check that this column names the models, or keep fewer."
            + suggest(Fix("To compare each with one of them", {"baseline": str(names[0])}))
        )
    if baseline is None:
        positions = list(combinations(range(count), 2))
    else:
        # The command line can name the baseline only as text.
        texts = pl.select(as_text(pl.lit(names), names.dtype)).to_series()
        found = [at for at in range(count) if baseline == names[at] or str(baseline) in (texts[at], str(names[at]))]
        if not found:
            raise CalframeError(
                f"The baseline {quote(baseline)} is not in {quote(column)}, which holds {quote_list(names)}."
            )
        positions = [(found[0], other) for other in range(count) if other != found[0]]
    sides = {side: pl.Series([pair[at] for pair in positions], dtype=pl.UInt32) for at, side in enumerate(SIDES)}
    return pl.DataFrame({side: names.gather(own) for side, own in sides.items()})

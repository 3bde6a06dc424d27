"""`cf.compare`."""

from itertools import combinations
from typing import Unpack

import polars as pl

from calframe.analysis.comparison.differences import SIDES, VERDICT, compute_differences, difference_columns
from calframe.analysis.comparison.models import measure_alike
from calframe.analysis.comparison.pairing import Measurement, ModelFigures, refuse_accuracy_of_risks
from calframe.analysis.comparison.skill import warn_if_less_skilful
from calframe.calls import (
    NO_DATA,
    Data,
    Eager,
    Evaluation,
    Executor,
    Frame,
    MeanOptions,
    Purpose,
    Question,
    data_call,
    evaluate,
)
from calframe.core.columns import Column, Columns, Role, as_role
from calframe.core.reduce import Metric
from calframe.messages.errors import CalframeError, quote, quote_list, spell_option
from calframe.messages.suggestions import Fix, suggest
from calframe.metrics.catalogue import find_comparable_metric
from calframe.values.keys import as_text

MAX_PAIRS = 5_000


@data_call
def compare(
    data: Frame | Eager = NO_DATA,
    *,
    across: Column | None = None,
    metric: str = "ece",
    baseline: object = None,
    id: Columns = None,
    per_group: bool = False,
    **options: Unpack[MeanOptions],
) -> Frame:
    """Whether models differ by more than noise.

    The interval allows for the number of pairs and groups, and for each ECE's bias. A model that always
    says its base rate is well calibrated and useless, so accuracy and Brier score stand beside it.

    Parameters
    ----------
    across
        The column that names the models; by default ``model``, or another that is found to.
    metric
        ``ece``, ``brier``, ``log_loss``, ``accuracy``, ``auc``, ``multiclass_log_loss`` or ``multiclass_brier``.
    baseline
        The model to compare each of the others with. By default every pair is compared.
    id
        The example that a row is about, in one column or several. It pairs the models' rows, which
        are then compared on the examples that they all have. By default an id that recurs across
        the models is found, and models that are columns are paired by row. ``""`` takes the models
        as independent samples.
    per_group
        Judge each ``by`` group alone, with no allowance for how many there are.
    data, **options
        As in `summary`.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys, ``baseline``, ``candidate``, the metric of each, ``difference`` (candidate minus
        baseline) with ``difference_low`` and ``difference_high``, the candidate's ``verdict``
        (``better``, ``worse`` or ``undecided``) with its ``p_value``, and both accuracies and
        Brier scores. The p-value allows for the number of pairs and groups, as the interval does.

    Examples
    --------
    >>> import calframe as cf
    >>> pairs = cf.compare("data/digits", baseline="logistic")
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
    **options: Unpack[MeanOptions],
) -> Question:
    chosen = find_comparable_metric(metric)
    evaluation, role, dtype = open_for_comparison(data, options, across, id, chosen)

    def compute(evaluation: Evaluation, executor: Executor) -> pl.DataFrame:
        models = measure_models(evaluation, executor, role, chosen)
        names = models.figures["part"].unique().sort()
        if len(names) < 2:
            raise CalframeError(
                f"A comparison needs two or more models, but {quote(role.name)} holds: {quote_list(names)}."
                + suggest(*_fix_for_runs(evaluation), try_first=False)
            )
        pairs = list_pairs(names, baseline, role.name)
        table = compute_differences(models, pairs, evaluation, per_group).with_columns(verdict=VERDICT)
        better, worse = (table.filter(verdict=each).select(*evaluation.keys, *SIDES) for each in ("better", "worse"))
        swapped = worse.with_columns(baseline="candidate", candidate="baseline")
        warn_if_less_skilful(models, pl.concat([better, swapped]), evaluation, "is better")
        return table

    figures, context = difference_columns(chosen, bool(evaluation.design.run), bool(evaluation.design.average))
    columns = {**dict.fromkeys(SIDES, dtype), **figures, "verdict": pl.String(), "p_value": pl.Float64(), **context}
    return Question(evaluation, columns, compute, order=SIDES, expects_rows=False)


def open_for_comparison(
    data: Data, options: MeanOptions, across: Column | None, id: Columns, metric: Metric
) -> tuple[Evaluation, Role, pl.DataType]:
    """Open the data, and give the evaluation, the column that names the models, and that column's type."""
    evaluation = evaluate(data, options, MeanOptions, Purpose(compares="across", across=across, id=id))
    role = evaluation.design.across or as_role("model")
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
            + suggest(
                *(_fix_to_compare_on(name, evaluation) for name in evaluation.key_names), *_fix_for_runs(evaluation)
            )
            + (
                suggest(Fix("If each file is a model", {"across": "file"}))
                if evaluation.dataset.files[1:] and "file" not in evaluation.key_names
                else ""
            )
        )
    refuse_accuracy_of_risks(evaluation, [metric.name])
    return evaluation, role, role.dtype(Measurement.of(evaluation, role, metric).paired.dataset.schema)


def _fix_to_compare_on(key: str, evaluation: Evaluation) -> Fix:
    return Fix(f"To compare the values of {quote(key)}", {"by": evaluation.by_without(key) or None, "across": key})


def _fix_for_runs(evaluation: Evaluation) -> list[Fix]:
    run = evaluation.design.run
    return [Fix("To compare the runs", {"runs": None, "across": run.name})] if run and run.is_column else []


def measure_models(evaluation: Evaluation, executor: Executor, across: Role, metric: Metric) -> ModelFigures:
    """Tally the rows, and give each model's figures."""
    measurement = Measurement.of(evaluation, across, metric)
    models = measure_alike([(measurement, executor.tally(measurement.paired, [measurement.request]))], executor)
    found, table = [name for name in evaluation.key_names if name in evaluation.design.found], models.figures
    if found and table["part"].n_unique() > 1 and table.n_unique(evaluation.keys) == table.height:
        fixes = (
            Fix(f"To compare the values of {quote(found[0])}", {"across": found[0]}),
            Fix("If they are runs of each model", {"runs": found[0]}),
            Fix("To pool them", adds={"pool": found[0]}),
        )
        raise CalframeError(
            f"{quote(found[0])} is kept apart, but no two values of {quote(across.name)} have one in common."
            + suggest(*fixes, try_first=False)
        )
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

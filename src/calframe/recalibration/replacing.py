"""`apply(replace=True)`: calibrated scores in the columns, and in the form, that the raw ones had."""

from functools import partial

import polars as pl

from calframe.core.columns import col
from calframe.core.rows import logit_of
from calframe.core.steps import INTERNAL, apply_steps
from calframe.io.reader import VERBATIM
from calframe.layouts.single import Sigmoid
from calframe.layouts.vector_formats import holds_records
from calframe.layouts.vector_steps import TopLabel, VectorStep
from calframe.messages.errors import CalframeError, spell_option
from calframe.recalibration.apply import CALIBRATED_SCORE, ROW_NUMBER, Application, prefer_verbatim
from calframe.recalibration.maps import map_parameter
from calframe.recalibration.methods import DIRICHLET
from calframe.values.keys import is_text

_VECTOR = f"{INTERNAL}new_vector"


def replace_scores(plan: Application, *, as_probabilities: bool = False) -> pl.LazyFrame:
    """The rows as they were, except for their scores. Logits stay logits, unless they are wanted `as_probabilities`."""
    score_source = plan.fitted.score_source
    step, columns = (
        score_source.last_step,
        score_source.steps[0].inputs if score_source.steps else plan.rows.score.inputs,
    )
    _check_replaceable(plan, columns)
    return plan.run(partial(_replace_in, plan, columns, as_probabilities), bool(step and step.repeats_rows))


def _replace_in(
    plan: Application, columns: tuple[str, ...], as_probabilities: bool, stored: pl.LazyFrame
) -> pl.LazyFrame:
    step, schema = plan.fitted.score_source.last_step, plan.source.schema
    in_logits = isinstance(step, Sigmoid) or (isinstance(step, VectorStep) and step.vectors.logits)
    in_logits = in_logits and not as_probabilities
    rows, value = plan.calibrated_rows(stored), pl.col(CALIBRATED_SCORE)
    names = {name: pl.col(extra) for name, extra in plan.passed_through.items()}
    if isinstance(step, TopLabel):
        value = pl.when(value.is_not_null()).then(_scale_vector(plan, in_logits))
    elif in_logits:
        # The softmax of the logs gives the probabilities back.
        value = value.log() if plan.fitted.score_source.is_classwise else logit_of(value)
    if step and step.repeats_rows:
        # Each input row became one row per class or model. Gather their scores into a list again, under an internal
        # name that no column of the user's can have.
        gathered = rows.group_by(names[ROW_NUMBER], maintain_order=True).agg(value.alias(ROW_NUMBER)).select(ROW_NUMBER)
        rows, value = (
            pl.concat([apply_steps(plan.source.steps, stored), gathered], how="horizontal"),
            pl.col(ROW_NUMBER),
        )
        own = {name: name for name in plan.source.columns}
        names = {name: col(stored) for name, stored in prefer_verbatim(own, schema, ()).items()}
    if columns[1:]:
        # Otherwise polars would work out the whole vector again for each class.
        rows, value = rows.with_columns(value.alias(_VECTOR)), pl.col(_VECTOR)
        new = {name: value.list.get(at, null_on_oob=True) for at, name in enumerate(columns)}
    else:
        new = {
            columns[0]: _to_stored_form(value, schema[columns[0]], in_logits) if isinstance(step, VectorStep) else value
        }
    return rows.select(
        new[plain].alias(plain) if (plain := name.removeprefix(VERBATIM)) in new else old.alias(name)
        for name, old in names.items()
    )


def _check_replaceable(plan: Application, columns: tuple[str, ...]) -> None:
    score_source, leave_out = (
        plan.fitted.score_source,
        f"Leave {spell_option('replace')} out to get a new column, {CALIBRATED_SCORE}.",
    )
    # A derived column may have the name of a stored one, but not its units.
    is_stored = plan.rows.score.is_column and set(columns) <= set(plan.source.columns) - set(plan.derived)
    if score_source.steps[1:]:
        raise CalframeError(
            f"Only one model's vectors can be replaced. Fit each model on its own for that. {leave_out}"
        )
    if not is_stored or (len(columns) > 1 and not score_source.steps):
        raise CalframeError(f"These scores are computed, so there is no column to replace. {leave_out}")
    if isinstance(score_source.last_step, TopLabel) and not score_source.whole_vector:
        raise CalframeError(
            f"This map is of the top label's probability, and {spell_option('replace')} needs a whole new vector. "
            f"{leave_out} Or fit with {spell_option('method', 'temperature')} or dirichlet, or with "
            f"{spell_option('classwise', True)}."
        )
    if isinstance(score_source.last_step, TopLabel) and plan.source.schema[columns[0]] == pl.Struct:
        raise CalframeError(f"Spark's vectors are read, but not written. {leave_out}")
    if holds_records(plan.source.schema[columns[0]]):
        raise CalframeError(f"Records of labels and scores are read, but not written. {leave_out}")


def _scale_vector(plan: Application, in_logits: bool) -> pl.Expr:
    if plan.fitted.method == DIRICHLET.name:
        return pl.col("vector").list.eval(pl.element().log()) if in_logits else pl.col("vector")
    temperature = map_parameter(plan.fitted.maps, "temperature")
    if in_logits:
        return pl.col("values").cast(pl.List(pl.Float64)) / temperature
    masses = (pl.col("logits") / temperature).list.eval(pl.element().exp())
    return masses / masses.list.sum()


def _to_stored_form(vector: pl.Expr, dtype: pl.DataType, in_logits: bool) -> pl.Expr:
    """A vector in the form that its column had: a list, text as pandas prints one, or one number for the second
    of two classes.
    """
    if is_text(dtype):
        return pl.format("[{}]", vector.cast(pl.List(pl.String)).list.join(", ", ignore_nulls=False))
    if dtype.is_numeric():
        return vector.list.last() - vector.list.first() if in_logits else vector.list.last()
    return vector

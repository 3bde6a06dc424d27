"""`apply(replace=True)`: calibrated scores in the columns, and in the form, that the raw ones had."""

import polars as pl

from calframe.core.columns import col
from calframe.core.rows import logit_of
from calframe.errors import CalframeError, note, spell_option
from calframe.io.reader import VERBATIM
from calframe.layouts.multilabel import EachLabel
from calframe.layouts.records import holds_records
from calframe.layouts.single import Sigmoid
from calframe.layouts.vector_steps import OneVsRest, TopLabel, VectorStep
from calframe.recalibration.apply import RESULT, ROW, Application, as_typed
from calframe.recalibration.maps import parameter
from calframe.values.keys import is_text


def replaced(plan: Application, *, as_probabilities: bool = False) -> pl.LazyFrame:
    """The rows as they were, but for their scores. Logits stay logits, unless they are wanted `as_probabilities`."""
    reading, schema = plan.fitted.reading, plan.source.schema
    step, columns = reading.last, reading.steps[0].inputs if reading.steps else plan.rows.score.inputs
    _check_replaceable(plan, columns)
    in_logits = isinstance(step, Sigmoid) or (isinstance(step, VectorStep) and step.vectors.logits)
    in_logits = in_logits and not as_probabilities
    is_one_of_several = isinstance(step, OneVsRest) and not isinstance(step, EachLabel)
    rows, value = plan.calibrated(), pl.col(RESULT)
    names = {name: pl.col(extra) for name, extra in plan.passed.items()}
    if isinstance(step, TopLabel):
        value = pl.when(value.is_not_null()).then(_scaled_vector(plan, in_logits))
    elif in_logits:
        # The softmax of the logs gives the probabilities back, rescaled.
        value = value.log() if is_one_of_several else logit_of(value)
    if step and step.repeats_rows:
        # A row a class or model, gathered into one again.
        gathered = rows.group_by(names[ROW], maintain_order=True).agg(value.alias(ROW)).select(ROW)
        rows, value = pl.concat([plan.source.scan(), gathered], how="horizontal"), pl.col(ROW)
        own = {name: name for name in plan.source.columns}
        names = {name: col(stored) for name, stored in as_typed(own, schema, ()).items()}
    if is_one_of_several and not as_probabilities:
        note("Each class has its own map, so each vector is rescaled to sum to 1.")
    if is_one_of_several and not in_logits:
        value = value / value.list.sum()
    if columns[1:]:
        new = {name: value.list.get(at, null_on_oob=True) for at, name in enumerate(columns)}
    else:
        new = {columns[0]: _as_stored(value, schema[columns[0]], in_logits) if isinstance(step, VectorStep) else value}
    return rows.select(
        new[plain].alias(plain) if (plain := name.removeprefix(VERBATIM)) in new else old.alias(name)
        for name, old in names.items()
    )


def _check_replaceable(plan: Application, columns: tuple[str, ...]) -> None:
    reading, leave_out = plan.fitted.reading, f"Leave {spell_option('replace')} out, for a column {RESULT}."
    # A derived column may have the name of a stored one, but not its units.
    is_stored = plan.rows.score.is_column and set(columns) <= set(plan.source.columns) - set(plan.derived)
    if not is_stored or reading.steps[1:] or (len(columns) > 1 and not reading.steps):
        raise CalframeError(f"These scores are computed, with no column to go in. {leave_out}")
    if isinstance(reading.last, TopLabel) and not reading.whole_vector:
        raise CalframeError(
            f"This map is of the top label's probability, and {spell_option('replace')} needs a whole new vector. "
            f"{leave_out} Or fit with {spell_option('method', 'temperature')}, or with "
            f"{spell_option('classwise', True)}."
        )
    if isinstance(reading.last, TopLabel) and plan.source.schema[columns[0]] == pl.Struct:
        raise CalframeError(f"Spark's vectors are read, but not written. {leave_out}")
    if holds_records(plan.source.schema[columns[0]]):
        raise CalframeError(f"Records of labels and scores are read, but not written. {leave_out}")


def _scaled_vector(plan: Application, in_logits: bool) -> pl.Expr:
    temperature = parameter(plan.fitted.maps, "temperature")
    if in_logits:
        return pl.col("values").cast(pl.List(pl.Float64)) / temperature
    masses = (pl.col("logits") / temperature).list.eval(pl.element().exp())
    return masses / masses.list.sum()


def _as_stored(vector: pl.Expr, dtype: pl.DataType, in_logits: bool) -> pl.Expr:
    """A list; or printed as pandas does; or one number, for the second of two classes."""
    if is_text(dtype):
        return pl.format("[{}]", vector.cast(pl.List(pl.String)).list.join(", ", ignore_nulls=False))
    if dtype.is_numeric():
        return vector.list.last() - vector.list.first() if in_logits else vector.list.last()
    return vector

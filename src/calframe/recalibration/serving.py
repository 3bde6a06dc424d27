"""`Recalibrator.expr` and `to_sql`: the maps inside someone else's query."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl
import polars.selectors as cs

from calframe.core.columns import Role, as_role, inputs_of
from calframe.core.steps import INTERNAL, Derive
from calframe.layouts.vector_steps import VectorStep
from calframe.messages.errors import CalframeError, hide_own_frames, note, quote, quote_list
from calframe.prepare.formulas import add_formula
from calframe.prepare.inputs import as_dataset
from calframe.prepare.spec import Invalid
from calframe.recalibration.apply import CALIBRATED_SCORE, Unseen
from calframe.recalibration.predict import Predictor
from calframe.recalibration.sql import maps_as_sql, quote_identifier
from calframe.recalibration.stored import Fitted, select_formulas
from calframe.values.sql.syntax import spell_text

_SCORE = f"{INTERNAL}score"


def maps_as_expression(
    fitted: Fitted, score: Role | None, keys: Sequence[Role], unseen: Unseen, invalid: Invalid
) -> pl.Expr:
    """The maps as a polars expression.

    Each batch goes through `apply`, since an expression alone can neither see its columns' types nor raise.
    """
    score = _score_column(fitted, score)
    model = _model_named_by(fitted, score)
    formulas = select_formulas(inputs_of(keys), fitted.score_source.derive or {})
    if lost := [name for name, formula in formulas.items() if formula is None]:
        raise CalframeError(
            f"The fit derived {quote_list(lost)} by an expression, which a file cannot hold. Use apply."
        )
    steps = [Derive(formula, name) for name, formula in formulas.items() if formula is not None]
    if model:
        keys = [replace(key, expr=pl.lit(score.name), inputs=()) if key.name == model else key for key in keys]
    if steps:
        # Either the formulas' columns are there, or the caller has derived the keys already.
        names = dict.fromkeys([*inputs_of(keys), *(name for step in steps for name in step.inputs)])
        columns = [cs.by_name(names, require_all=False).as_expr()]
    else:
        columns = [key.expr.alias(key.name) for key in keys]
    # The caller's column holds the score itself, so none of the fit's formulas apply to that.
    score_source = replace(fitted.score_source, score=fitted.score_source.score or "score", derive={})
    predictor = Predictor(replace(fitted, score_source=score_source))

    def calibrate(batch: pl.Series) -> pl.Series:
        rows = batch.struct.unnest()
        found = _derive_keys(rows, steps, keys) if steps else rows.drop(_SCORE)
        return predictor.predict_with_apply(rows[_SCORE], found.to_dict(), unseen, invalid)

    batch = pl.struct(score.expr.alias(_SCORE), *columns)
    return batch.map_batches(hide_own_frames(calibrate), pl.Float64, is_elementwise=True).alias(CALIBRATED_SCORE)


def _derive_keys(rows: pl.DataFrame, steps: Sequence[Derive], keys: Sequence[Role]) -> pl.DataFrame:
    dataset = as_dataset(rows)
    for step in steps:
        if step.name not in dataset.schema or all(name in dataset.schema for name in step.inputs):
            dataset = add_formula(dataset, step)
    if dataset.needs_whole_table:
        raise CalframeError("The fit derived a key from other rows too, and expr sees only a batch of them. Use apply.")
    return dataset.prepare_columns(inputs_of(keys)).scan().select(key.expr.alias(key.name) for key in keys).collect()


def maps_as_query(fitted: Fitted, score: Role | None, keys: Sequence[Role], unseen: Unseen, dialect: str | None) -> str:
    if score is not None and not score.is_column:
        raise CalframeError("SQL cannot hold a polars expression. Compute the score in a subquery, and pass its name.")
    score = _score_column(fitted, score)
    model = _model_named_by(fitted, score)
    formulas = select_formulas(fitted.by, fitted.score_source.derive or {})
    read = {*inputs_of([key for key in keys if not key.is_column])}
    read |= {
        name
        for own, formula in formulas.items()
        for name in ([own] if formula is None else Derive(formula, own).inputs)
    }
    computed = [key.name for key in keys if not key.is_column or key.name in formulas]
    if rewritten := [name for name in computed if name in read]:
        raise CalframeError(
            f"The fit computed the key {quote_list(rewritten)} from a column of the same name, which SQL would read "
            "in its place. Fit again, with a new name for the key."
        )
    if computed:
        note(f"The fit computed {quote_list(computed)}. The query must compute such keys likewise, under those names.")
    columns = [spell_text(score.name) if name == model else quote_identifier(name) for name in fitted.by]
    return maps_as_sql(fitted, quote_identifier(score.name), columns, pools_unseen=unseen == "pooled", dialect=dialect)


def _score_column(fitted: Fitted, given: Role | None) -> Role:
    score_source, formulas = fitted.score_source, fitted.score_source.derive or {}
    if isinstance(score_source.last_step, VectorStep):
        raise CalframeError("This recalibrator is of class vectors, and not of single scores. Use predict or apply.")
    if given:
        return given
    if score_source.stack_step:
        raise CalframeError(
            f"The fit had a column for each model. Pass one as score: {quote_list(score_source.inputs)}."
        )
    column = next(iter(score_source.inputs), None)
    if column is None or column in formulas:
        formula = formulas.get(column or "")
        how = quote(formula) if isinstance(formula, str) else "an expression"
        raise CalframeError(f"The fit derived its scores by {how}. Compute them likewise, and pass that as score.")
    return as_role(column)


def _model_named_by(fitted: Fitted, score: Role) -> str | None:
    """If each model was a column and this score is one of them: the key whose value is that column's name."""
    models = fitted.score_source.stack_step
    return models.key if models and score.name in models.columns else None

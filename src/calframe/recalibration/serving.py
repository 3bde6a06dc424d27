"""`Recalibrator.expr` and `to_sql`: the maps inside someone else's query."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.columns import Role, as_role
from calframe.layouts.vector_steps import VectorStep
from calframe.messages.errors import CalframeError, quote, quote_list, warn
from calframe.prepare.spec import Invalid
from calframe.recalibration.apply import CALIBRATED_SCORE, Unseen
from calframe.recalibration.predict import Predictor
from calframe.recalibration.sql import maps_as_sql, quote_identifier
from calframe.recalibration.stored import Fitted
from calframe.values.sql.syntax import spell_text


def maps_as_expression(
    fitted: Fitted, score: Role | None, keys: Sequence[Role], unseen: Unseen, invalid: Invalid
) -> pl.Expr:
    """The maps as a polars expression.

    Each batch goes through `apply`, since an expression alone can neither see its columns' types nor raise.
    """
    score = _score_column(fitted, score)
    model = _model_named_by(fitted, score)
    columns = [(pl.lit(score.name) if key.name == model else key.expr).alias(key.name) for key in keys]
    # The caller's column holds the score itself, so none of the fit's formulas apply.
    score_source = replace(fitted.score_source, score=fitted.score_source.score or "score", derive={})
    calibrate = partial(_calibrate_batch, Predictor(replace(fitted, score_source=score_source)), unseen, invalid)
    batch = pl.struct(score.expr.alias(CALIBRATED_SCORE), *columns)
    return batch.map_batches(calibrate, pl.Float64, is_elementwise=True).alias(CALIBRATED_SCORE)


def _calibrate_batch(predictor: Predictor, unseen: Unseen, invalid: Invalid, batch: pl.Series) -> pl.Series:
    scores, *keys = batch.struct.unnest()
    return predictor.predict_with_apply(scores, {key.name: key for key in keys}, unseen, invalid)


def maps_as_query(fitted: Fitted, score: Role | None, keys: Sequence[Role], unseen: Unseen) -> str:
    if score is not None and not score.is_column:
        raise CalframeError("SQL cannot hold a polars expression. Compute the score in a subquery, and pass its name.")
    score = _score_column(fitted, score)
    model = _model_named_by(fitted, score)
    if computed := [key.name for key in keys if not key.is_column]:
        warn(f"The fit computed {quote_list(computed)}. The query must compute such keys likewise, under those names.")
    columns = [spell_text(score.name) if name == model else quote_identifier(name) for name in fitted.by]
    return maps_as_sql(fitted, quote_identifier(score.name), columns, pools_unseen=unseen == "pooled")


def _score_column(fitted: Fitted, given: Role | None) -> Role:
    score_source, formulas = fitted.score_source, fitted.score_source.derive or {}
    if isinstance(score_source.last_step, VectorStep):
        raise CalframeError("This recalibrator is of class vectors, and not of single scores. Use predict or apply.")
    if derived := [name for name in fitted.by if name in formulas]:
        warn(f"The fit derived {quote_list(derived)}. The query must derive such keys likewise, under those names.")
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

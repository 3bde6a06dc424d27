"""Class vectors beside a label: top-label or classwise calibration."""

from dataclasses import replace

import polars as pl

from calframe.core.columns import Role, as_role
from calframe.core.rows import PlainRows
from calframe.core.rules import Rule
from calframe.core.steps import INTERNAL, Derive, Step
from calframe.layouts.kinds import CONFIDENCE, RISK
from calframe.layouts.layout import EXACT_LOGIT, Layout, Named
from calframe.layouts.patterns import match_columns
from calframe.layouts.single import with_outcome_column
from calframe.layouts.stacking import StackModels
from calframe.layouts.vector_doubts import list_vector_checks
from calframe.layouts.vector_steps import IS_VALID_VECTOR, VECTOR_LOSSES, OneVsRest, TopLabel
from calframe.layouts.vectors import Vectors, has_vectors
from calframe.messages.errors import CalframeError, quote_list, spell_option


def fits(named: Named, schema: pl.Schema) -> bool:
    return has_vectors(named, schema)


def build(named: Named, schema: pl.Schema) -> Layout:
    if {"predicted", "positive"} & set(named):
        raise CalframeError(
            f"Class vectors take their outcome from {spell_option('label')} or {spell_option('correct')}. For one "
            f"class, add {spell_option('classwise', True)}, and keep its row of the result."
        )
    option = "probs" if "probs" in named else "logits"
    steps: tuple[Step, ...] = ()
    columns = match_columns(named[option], schema, besides=named.get("label", ()))
    checks = list_vector_checks(Vectors.of(named, schema, stacked=True), schema)
    if len(columns) > 1 and all(schema[name].is_nested() for name in columns):
        steps = (stack := StackModels.of(columns, schema, into="vector"),)
        named, schema = {**named, option: [stack.into]}, stack.apply(pl.LazyFrame(schema=schema)).collect_schema()
    vectors, classwise = Vectors.of(named, schema), "classwise" in named
    if classwise and (vectors.ragged or not vectors.labels or "score" in named):
        raise CalframeError(
            f"{spell_option('classwise')} needs {spell_option('label')} and the same classes in every row, and takes "
            f"no {spell_option('score')}. Leave it out to judge the top label."
        )
    source = quote_list(columns) if steps else vectors.name
    source = f"the softmax of {source}" if vectors.logits else source
    scoring = "each class against the rest (classwise)" if classwise else "the top label's probability (top-label)"
    rows = PlainRows(
        Role("score", pl.col("score"), ("score",)), as_role("correct"), logit=EXACT_LOGIT if vectors.logits else None
    )
    description = f"Score: {scoring}, from {source}."
    if "score" in named:
        rows, copy = _with_own_score(named["score"], vectors)
        steps, description = (*steps, copy), f"Score: {rows.score.name}, for the top label of {source}."
    elif vectors.labels and not classwise:
        rows = replace(rows, extras=VECTOR_LOSSES)
    layout = Layout(
        rows,
        description,
        (*steps, OneVsRest(vectors) if classwise else TopLabel(vectors)),
        model_key=next((step.key for step in steps if isinstance(step, StackModels)), None),
        class_key="class" if classwise else None,
        text_columns=vectors.labels if vectors.has_named_classes else (),
        kind=RISK if classwise else CONFIDENCE,
        has_vectors=bool(rows.extras),
        value_checks=tuple(checks),
    )
    if not vectors.labels:
        return with_outcome_column(layout, named)
    return replace(layout, description=f"{description} True class: {', '.join(vectors.labels)}.")


def _with_own_score(scores: list[str | pl.Expr], vectors: Vectors) -> tuple[PlainRows, Step]:
    """For a score that the user names beside the vectors, such as a recalibrated one.

    It is copied first, since the step that reads the vectors makes a `score` of its own.
    """
    if len(scores) > 1:
        raise CalframeError(f"Beside class vectors, give one {spell_option('score')}.")
    own, copy = as_role(scores[0]), f"{INTERNAL}own_score"
    is_valid = Rule(vectors.name, "hold valid class vectors", IS_VALID_VECTOR.expr, IS_VALID_VECTOR.expr)
    rows = PlainRows(Role(own.name, pl.col(copy), (copy,)), as_role("correct"), more_rules=(is_valid,))
    return rows, Derive(own.expr, copy)

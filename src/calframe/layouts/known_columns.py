"""Columns that mean something in any layout: the model, and what matching detections and tracks adds."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.columns import Role, sql_name
from calframe.errors import note, quote, warn
from calframe.layouts.kinds import CONFIDENCE, matched_kind
from calframe.layouts.layout import Doubt, Evidence, Layout
from calframe.suggestions import Fix, suggest


def with_match_columns(layout: Layout, schema: pl.Schema) -> Layout:
    if (kind := matched_kind(schema)) is None:
        return layout
    if kind.threshold_key:
        score = layout.rows.score
        low = replace(score, expr=score.expr.cast(pl.Float64, strict=False) < 0.1, is_column=False)
        layout = replace(layout, doubts=(*layout.doubts, Doubt(low, partial(_judge_low_scores, score))))
    # The mean of a soft target, such as IoU, is no precision.
    return replace(layout, kind=replace(kind, outcome=CONFIDENCE.outcome) if layout.rows.soft else kind)


def _judge_low_scores(score: Role, evidence: Evidence) -> None:
    if evidence.suspects > evidence.rows / 2:
        usable = Fix("To judge only those that would be used", adds={"where": f"{sql_name(score.name)} >= 0.25"})
        note(
            f"{evidence.suspects / evidence.rows:.0%} of the detections score under 0.1, so they decide the ECE."
            + suggest(usable, try_first=False)
        )


def unpooled_columns(
    layout: Layout, schema: pl.Schema, kept_apart: Collection[str]
) -> dict[str, Callable[[str], None]]:
    """Those that the table has and the question does not keep apart, each with what tells the user so."""
    remarks = {layout.kind.threshold_key: _warn_of_pooled_thresholds} if layout.kind.threshold_key else {}
    if "file" not in kept_apart:
        remarks |= {"model": _note_pooled_models, "split": _note_pooled_splits}
    present = [name for name, dtype in schema.items() if not (dtype.is_nested() or dtype.is_object())]
    return {name: remark for name, remark in remarks.items() if name in present and name not in kept_apart}


def keep_apart(key: str) -> str:
    return suggest(Fix("To keep them apart", adds={"by": key}), try_first=False)


def _note_pooled_models(key: str) -> None:
    note(f"The rows of several models are pooled, and their errors can cancel.{keep_apart(key)}")


def _note_pooled_splits(key: str) -> None:
    note(f"The rows of several values of {quote(key)} are pooled, so training rows may count too.{keep_apart(key)}")


def _warn_of_pooled_thresholds(key: str) -> None:
    warn(f"Several IoU thresholds are pooled, so each detection counts more than once.{keep_apart(key)}")

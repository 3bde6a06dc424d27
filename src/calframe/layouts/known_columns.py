"""Columns that mean something in any layout: the model, the split, and those that matching adds."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.columns import Role, sql_name
from calframe.layouts.kinds import CONFIDENCE, detect_matched_kind
from calframe.layouts.layout import Evidence, Layout, ValueCheck
from calframe.messages.errors import note, quote, warn
from calframe.messages.suggestions import Fix, suggest


def with_match_columns(layout: Layout, schema: pl.Schema) -> Layout:
    """If the rows are matched detections or tracks, give the layout their kind and its checks."""
    if (kind := detect_matched_kind(schema)) is None:
        return layout
    if kind.threshold_key:
        score = layout.rows.score
        low = replace(score, expr=score.expr.cast(pl.Float64, strict=False) < 0.1, is_column=False)
        layout = replace(layout, value_checks=(*layout.value_checks, ValueCheck(low, partial(_note_low_scores, score))))
    # The mean of a soft target, such as IoU, is no precision.
    return replace(layout, kind=replace(kind, outcome=CONFIDENCE.outcome) if layout.rows.soft else kind)


def _note_low_scores(score: Role, evidence: Evidence) -> None:
    if evidence.suspects > evidence.rows / 2:
        usable = Fix("To judge only those that would be used", adds={"where": f"{sql_name(score.name)} >= 0.25"})
        note(
            f"{evidence.suspects / evidence.rows:.0%} of the detections score under 0.1, so they decide the ECE."
            + suggest(usable, try_first=False)
        )


def find_pooled_columns(
    layout: Layout, schema: pl.Schema, kept_apart: Collection[str]
) -> dict[str, Callable[[str], None]]:
    """The columns that should usually be keys, but that this call pools.

    Each comes with a function that tells the user.
    """
    remarks = {layout.kind.threshold_key: _warn_of_pooled_thresholds} if layout.kind.threshold_key else {}
    if "file" not in kept_apart:
        remarks |= {"model": _note_pooled_models, "split": _note_pooled_splits}
    present = [name for name, dtype in schema.items() if not (dtype.is_nested() or dtype.is_object())]
    return {name: remark for name, remark in remarks.items() if name in present and name not in kept_apart}


def suggest_grouping(key: str) -> str:
    return suggest(Fix("To keep them apart", adds={"by": key}), try_first=False)


def _note_pooled_models(key: str) -> None:
    note(f"The rows of several models are pooled, and their errors can cancel.{suggest_grouping(key)}")


def _note_pooled_splits(key: str) -> None:
    note(
        f"The rows of several values of {quote(key)} are pooled, so training rows may count too.{suggest_grouping(key)}"
    )


def _warn_of_pooled_thresholds(key: str) -> None:
    warn(f"Several IoU thresholds are pooled, so each detection counts more than once.{suggest_grouping(key)}")

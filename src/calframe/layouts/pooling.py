"""Columns whose values should not be pooled: the model, and a detection's IoU threshold."""

from collections.abc import Callable, Collection

import polars as pl

from calframe.errors import note, option, warn


def unpooled_columns(schema: pl.Schema, kept_apart: Collection[str]) -> dict[str, Callable[[], None]]:
    """Those that the table has and the question does not keep apart, each with what tells the user so."""
    remarks = {"iou_threshold": _warn_of_pooled_thresholds}
    if "file" not in kept_apart:
        remarks["model"] = _note_pooled_models
    present = [name for name, dtype in schema.items() if not (dtype.is_nested() or dtype.is_object())]
    return {name: remark for name, remark in remarks.items() if name in present and name not in kept_apart}


def _note_pooled_models() -> None:
    note(f"The rows of several models are pooled, and their errors can cancel. Add {option('by', 'model')}.")


def _warn_of_pooled_thresholds() -> None:
    by_threshold = option("by", "iou_threshold")
    warn(f"Several IoU thresholds are pooled, so each detection counts more than once. Add {by_threshold}.")

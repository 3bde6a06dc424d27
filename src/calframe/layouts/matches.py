"""What the tables of matched detections and tracks add to any layout."""

from dataclasses import replace

import polars as pl

from calframe.errors import note, option
from calframe.layouts.layout import Doubt, Evidence, Layout


def with_match_columns(layout: Layout, schema: pl.Schema) -> Layout:
    if "track_key" in schema:
        # A track's frames are far from independent.
        layout = replace(layout, cluster="track_key")
    if "iou_threshold" in schema:
        score = layout.rows.score
        low = replace(score, expr=score.expr.cast(pl.Float64, strict=False) < 0.1, plain=False)
        layout = replace(layout, threshold_key="iou_threshold", doubts=(*layout.doubts, Doubt(low, _judge_low_scores)))
    return replace(layout, counts_objects="all_objects" in schema)


def _judge_low_scores(evidence: Evidence) -> None:
    if evidence.suspects > evidence.rows / 2:
        note(
            f"{evidence.suspects / evidence.rows:.0%} of the detections score under 0.1, so they decide the ECE. "
            f"For those that would be used, pass a condition such as {option('where', 'score >= 0.25')}."
        )

"""The table of layouts.

Each module has two functions: `fits` tells from the complete options whether it is the one, and `build` makes it.
"""

from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.columns import Role, sql_name
from calframe.layouts import classes, multilabel, single
from calframe.layouts.kinds import CONFIDENCE, detect_matched_kind
from calframe.layouts.layout import Evidence, Layout, Named, ValueCheck
from calframe.messages.errors import note
from calframe.messages.suggestions import Fix, suggest

LAYOUTS = (multilabel, classes, single)


def build_layout(complete: Named, schema: pl.Schema) -> Layout:
    """Build the first layout that fits these options."""
    layout: Layout = next(each for each in LAYOUTS if each.fits(complete, schema)).build(complete, schema)
    return _with_match_columns(replace(layout, named=complete), schema)


def _with_match_columns(layout: Layout, schema: pl.Schema) -> Layout:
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

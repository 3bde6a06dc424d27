"""The table of layouts.

Each module has two functions: `fits` tells from the complete options whether it is the one, and `build` makes it.
"""

import logging
from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.columns import Role, sql_name
from calframe.layouts import classes, lm_eval, multilabel, single
from calframe.layouts.kinds import CONFIDENCE, detect_matched_kind
from calframe.layouts.layout import Evidence, Layout, Named, ValueCheck, unwrap_single_items
from calframe.messages.errors import LOG, CalframeError, note, spell_option, spell_options
from calframe.messages.suggestions import Fix, suggest
from calframe.recognition.recognise import recognise
from calframe.recognition.sample import Samples

LAYOUTS = (lm_eval, multilabel, classes, single)

_EXCLUSIVE_OPTIONS = (
    ("probs", "logits"),
    ("correct", "target", "predicted", "positive"),
    ("correct", "target", "label"),
)


def complete_options(named: Named, schema: pl.Schema, samples: Samples) -> Named:
    """Add the layout options that the user left out. A note says which those are."""
    for names in _EXCLUSIVE_OPTIONS:
        if len(given := [spell_option(name) for name in names if name in named]) > 1:
            raise CalframeError(f"{given[0]} and {given[1]} cannot be combined. Give one of them, not both.")
    if lm_eval.holds_samples(named, schema):
        complete = lm_eval.complete_options(named, schema)
    elif "multilabel" in named:
        complete = multilabel.complete_options(named, schema, samples)
    else:
        complete = recognise(named, schema, samples)
    if chosen := {
        name: value for name, value in unwrap_single_items(complete).items() if name not in named and value != name
    }:
        # A heading names the columns, but not the order of the classes.
        note(f"Going by the columns, using {spell_options(chosen)}.", repeats_heading="classes" not in chosen)
    if "calibrated_score" in schema and "score" not in named and complete.get("score") != ["calibrated_score"]:
        # A lazy call must not read rows for a note that nobody will see.
        measure = suggest(Fix("To measure it", {"score": "calibrated_score"}), try_first=LOG.isEnabledFor(logging.INFO))
        note(f"The column 'calibrated_score' is there and unused.{measure}")
    return complete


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

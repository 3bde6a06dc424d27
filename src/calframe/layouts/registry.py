"""The table of layouts.

Each module has two functions. `recognise` gives the options, completed from the columns' names,
or None if the layout is not the one. `build` makes the `Layout`, and is told which options were guesses.
"""

from dataclasses import replace

import polars as pl

from calframe.errors import CalframeError, note, option, options
from calframe.layouts import classes, lm_eval, multilabel, single
from calframe.layouts.known_columns import with_match_columns
from calframe.layouts.layout import LISTED, Layout, Named

LAYOUTS = (lm_eval, multilabel, classes, single)

_RIVALS = (("probs", "logits"), ("correct", "target", "predicted", "positive"), ("correct", "target", "label"))


def layout_of(named: Named, schema: pl.Schema) -> Layout:
    """The first layout that fits. A note says what was guessed."""
    for names in _RIVALS:
        if len(given := [option(name) for name in names if name in named]) > 1:
            raise CalframeError(f"{given[0]} and {given[1]} cannot be combined. Give one of them, not both.")
    kind, complete = next((each, found) for each in LAYOUTS if (found := each.recognise(named, schema)) is not None)
    guessed = {name: value for name, value in complete.items() if name not in named}
    said = {name: value[0] if name in LISTED and len(value) == 1 else value for name, value in guessed.items()}
    if said := {name: value for name, value in said.items() if value != name}:
        note(f"Going by the columns, using {options(said)}.")
    if "calibrated_score" in schema and "score" not in named and complete.get("score") != ["calibrated_score"]:
        note(f"The column 'calibrated_score' is there and unused. {option('score', 'calibrated_score')} measures it.")
    layout: Layout = kind.build(complete, schema, set(guessed))
    return with_match_columns(replace(layout, named=complete), schema)

"""`calframe find-slices`, `slices` and `trend`."""

from typing import Annotated, Any

import polars as pl

from calframe.analysis.slicing.find_slices import ask_find_slices
from calframe.analysis.slicing.slices import ask_slices
from calframe.analysis.trend.sentences import describe_trend
from calframe.analysis.trend.trend import ask_trend
from calframe.calls import Options
from calframe.cli.options import (
    DATE_FORMAT,
    DEFAULT_OUTPUT,
    EVERY,
    Output,
    Sources,
    describe_parameter,
    flag,
    with_flags,
)
from calframe.cli.results import run_question
from calframe.core.columns import col
from calframe.metrics.departure.departures import TOLERANCE

_TOP = 10
_SHIFT_LEGEND = "The shift is in logits, at equal scores: above 0 if the outcome is more common."
_On = Annotated[list[str], describe_parameter("The columns to slice, each on its own.", consume_multiple=True)]
_Over = Annotated[str, describe_parameter("A column of dates, times, numbers or text such as ckpt-900.")]
_REFERENCE = flag(int, "How many first periods are the reference; by default a quarter.")

_TOLERANCE = flag(float, f"The least shift that matters, in logits (default {TOLERANCE}).")
_SEARCHED = flag(list[str], "The columns to search; by default every usable one.", consume_multiple=True)


@with_flags(Options, on=_SEARCHED, tolerance=_TOLERANCE)
def find_slices(sources: Sources, /, *, output: Output = DEFAULT_OUTPUT, **options: Any) -> None:
    """Search for the rows on which calibration is worse than on the rest.

    Each finding is a condition that --where accepts.

    **Examples**

    ```
    calframe find-slices predictions.parquet
    calframe find-slices dumps/ --by model --on region age device
    ```
    """
    result = run_question(ask_find_slices(sources, **options), output)
    caution = f"{_SHIFT_LEGEND} The search makes a found slice look worse than it is."
    nothing = "No slice was found that is worse calibrated than the rest by more than the tolerance."
    nothing += " Miscalibration in nearly all the rows is not a slice: see calframe summary."
    result.send(label_columns=1, for_people=result.with_intervals, footer=[caution if result.table.height else nothing])


@with_flags(
    Options,
    ranges=flag(int, "Quantile ranges for a column of many numbers or times (default 10); 0 for none."),
    top=flag(int, "Keep each group's worst few (in a table for reading, 10 by default)."),
)
def slices(sources: Sources, /, *, on: _On, output: Output = DEFAULT_OUTPUT, **options: Any) -> None:
    """Calibration in each value of some columns, worst first.

    **Examples**

    ```
    calframe slices dumps/ --by model --on category size
    calframe slices tracks.parquet --on track_age
    ```
    """
    top = options.pop("top", None)
    shortened = top is None and output.is_for_people
    result = run_question(ask_slices(sources, on=on, top=_TOP if shortened else top, **options), output)
    cut = shortened and result.table.height >= _TOP
    footer = [f"At most {_TOP} slices a group are shown, worst first; --top changes that."] if cut else []
    result.send(label_columns=2, footer=footer)


@with_flags(Options, every=EVERY, reference=_REFERENCE, tolerance=_TOLERANCE, date_format=DATE_FORMAT)
def trend(sources: Sources, /, *, over: _Over, output: Output = DEFAULT_OUTPUT, **options: Any) -> None:
    """Calibration period by period: which differ from the first, and since when.

    **Examples**

    ```
    calframe trend predictions.parquet --over timestamp --every 1w
    calframe trend checkpoints/ --over step --by task
    ```
    """
    result = run_question(ask_trend(sources, over=over, **options), output)
    keys, first = result.evaluation.key_names, ["period", "count", "status", "shift", "shift_low", "shift_high", "ece"]
    later = ["ece_low", "ece_high", "changed", "change_point"]

    def verdicts_first(table: pl.DataFrame) -> pl.DataFrame:
        return result.with_intervals(table.select(map(col, dict.fromkeys([*keys, *first, *later, *table.columns]))))

    words = describe_trend(result.table, keys, options.get("tolerance", TOLERANCE))
    result.send(label_columns=1, for_people=verdicts_first, footer=words)

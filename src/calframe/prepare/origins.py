"""Which columns follow from the truth, and which from the model. Grouping by either changes what a figure means."""

import re
from collections.abc import Iterable

import polars as pl

from calframe.core.steps import Where, trace_inputs
from calframe.io.dataset import Dataset
from calframe.layouts.layout import Layout
from calframe.layouts.patterns import match_columns
from calframe.recognition.names import filter_conventional

_FROM_TRUTH = re.compile(
    "(true_|gt_)?label_?(name|text|str)|iou|same_identity|purity|truth_id|category_has_truth|(category|all)_objects"
    "|acc(_norm)?"
)


def find_revealing_columns(layout: Layout, stored: pl.Schema, schema: pl.Schema) -> list[str]:
    """The columns that give away some of the outcome: its own, the true label, and what matching found."""
    outcome = layout.rows.outcome
    labels = match_columns(layout.named["label"], stored | schema) if "label" in layout.named else []
    usual = [
        *filter_conventional("label", schema),
        *filter_conventional("correct", schema),
        *filter(_FROM_TRUTH.fullmatch, schema),
    ]
    return list(dict.fromkeys([*(outcome.inputs if outcome else ()), *labels, *usual]))


def follows_from_model(columns: Iterable[str], dataset: Dataset, layout: Layout) -> bool:
    """Whether any of these columns is made from what a model said, so that it picks other examples for each."""
    rows, named = layout.rows, layout.named
    said = {
        *rows.score.inputs,
        *rows.score.stacked,
        "correct",
        "predicted",
        *filter_conventional("predicted", dataset.columns),
    }
    said |= {str(named[option]) for option in ("predicted", "correct") if option in named}
    return not said.isdisjoint(trace_inputs(dataset.steps, columns))


def list_filtered_columns(dataset: Dataset) -> set[str]:
    """The columns that the conditions read, and those that they were derived from."""
    return trace_inputs(
        dataset.steps, (name for step in dataset.steps if isinstance(step, Where) for name in step.inputs)
    )


def is_filtered_by_model(dataset: Dataset, layout: Layout) -> bool:
    return follows_from_model(list_filtered_columns(dataset), dataset, layout)

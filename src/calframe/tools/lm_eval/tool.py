"""Judging the harness's samples: one of its accuracies, against the confidence that goes with it."""

from dataclasses import replace
from functools import partial

import polars as pl

from calframe.io.dataset import Dataset
from calframe.io.reader import Reader
from calframe.io.storage import File
from calframe.layouts.layout import Evidence, Layout, Named, ValueCheck
from calframe.messages.doubts import Doubt
from calframe.messages.errors import CalframeError, note, quote_list, spell_option
from calframe.messages.suggestions import Fix
from calframe.tools.lm_eval.confidence import METRICS
from calframe.tools.lm_eval.samples import ANSWERS, OWN_METRIC, HarnessReader, amend_samples, drop_results
from calframe.tools.tool import Tool

_METRICS = (OWN_METRIC, *METRICS)
"""The outcomes, most preferred first. The reader adds `METRIC_confidence` where that is not a plain softmax."""


class LmEval(Tool):
    def select_files(self, found: list[File]) -> list[File]:
        return drop_results(found)

    def amend_readers(self, readers: list[Reader]) -> list[Reader]:
        return amend_samples(readers)

    def complete_options(self, named: Named, schema: pl.Schema) -> Named | None:
        has_other_scores = ("score" in schema or {"score", "probs", "logits"} & set(named)) and not _scored_metric(
            named
        )
        return _choose_metric(named, schema) if {ANSWERS, "doc_id"} <= set(schema) and not has_other_scores else None

    def select_rows(self, dataset: Dataset, named: Named) -> Dataset:
        """Leave out the tasks that do not log the chosen metric."""
        metric = named.get("correct")
        skipped = [
            reader for reader in dataset.readers if isinstance(reader, HarnessReader) and reader.lacks_metric(metric)
        ]
        if not skipped:
            return dataset
        tasks = sorted({str(task.path_columns.get("task", task.file.name)) for task in skipped})
        note(f"Skipped the tasks {quote_list(tasks)}: they do not log {metric}.")
        return replace(dataset, readers=tuple(reader for reader in dataset.readers if reader not in skipped))

    def amend_layout(self, layout: Layout, schema: pl.Schema) -> Layout:
        if layout.named.get("logits") != [ANSWERS] or "score" in layout.named:
            return layout
        return replace(layout, value_checks=(*layout.value_checks, ValueCheck(None, partial(_check_ranking, schema))))


def _scored_metric(named: Named) -> str | None:
    """The metric whose confidence is the score, if it is one."""
    return next((name for name in _METRICS if str(named.get("score")) == str([f"{name}_confidence"])), None)


def _choose_metric(named: Named, schema: pl.Schema) -> Named:
    answers = schema[ANSWERS]
    if not (isinstance(answers, pl.List) and isinstance(answers.inner, pl.List)):
        kind = "a perplexity" if "bits_per_byte" in schema else "a generative"
        raise CalframeError(
            f"These samples are of {kind} task, which has no choices and so no confidence. Log a "
            f"multiple-choice task, or make a score with {spell_option('derive')}."
        )
    if not {"label", "correct", "target"} & set(named):
        if not (metric := _scored_metric(named) or next((name for name in _METRICS if name in schema), None)):
            raise CalframeError(
                f"These samples log none of {', '.join(_METRICS[1:])}. Add acc to the task's metric_list, or give the "
                f"right choice's position with {spell_option('label')}."
            )
        named = {"correct": metric, **named}
    if "score" in named:
        return named
    confidence = f"{named.get('correct')}_confidence"
    return {"score": [confidence], **named} if confidence in schema else {"logits": [ANSWERS], "ragged": True, **named}


def _check_ranking(schema: pl.Schema, evidence: Evidence) -> None:
    if (outcome := evidence.named.get("correct")) in _METRICS[2:]:
        cause = f"{outcome} ranks the choices differently"
    elif "acc_mutual_info" in schema:
        cause = "with acc_mutual_info, the responses hold each choice a second time, without its question"
    else:
        return
    what = (
        f"The score would be the plain softmax of {ANSWERS}, but {cause}. For the confidence that goes with a metric, "
        f"give the harness's own files, and name only {spell_option('correct')}."
    )
    evidence.ask(Doubt(what, [Fix("To take the plain softmax all the same")], "logits"))

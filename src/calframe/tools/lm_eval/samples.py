"""The harness's files of samples: which tasks can be judged, and the columns that are added to them."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import PurePath
from posixpath import dirname
from typing import Self, TypeAlias

import polars as pl

from calframe.io.reader import Reader
from calframe.io.storage import File
from calframe.io.text.decoding import open_bytes
from calframe.io.text.json_records import JSON, JsonReader
from calframe.messages.errors import CalframeError, note, quote, quote_list, warn
from calframe.tools.lm_eval.confidence import METRICS, compute_confidence
from calframe.tools.lm_eval.runs import RUN_TIME, SAMPLES, Run, name_model, read_runs

_RESULTS = re.compile(rf"(_{RUN_TIME}|/results)\.json$")
ANSWERS, OWN_METRIC, _CONFIDENCE = "filtered_resps", "task_acc", "_confidence"
_SOFT_ACCURACY = (
    "tasks {}: acc is the probability on the true answers, as in TruthfulQA MC2, and not whether one was right"
)
_RunsIn: TypeAlias = Callable[[str], Mapping[str, Run]]
"""`read_runs`, with each folder listed only once."""


@dataclass(frozen=True, eq=False)
class HarnessReader(JsonReader):
    """A task's samples, with further columns that are computed once an option names them."""

    added: Mapping[str, str] = field(default_factory=dict)
    """The name of each such column, and the metric that it copies or is the confidence of."""
    delimiter: str | None = None
    """What the task puts between the question and a choice, if the run's results say."""
    computed: tuple[pl.Series, ...] = ()

    def scan(self) -> pl.LazyFrame:
        if not self.computed:
            return super().scan()
        stored = super().scan().drop(column.name for column in self.computed)
        return pl.concat([stored, pl.LazyFrame(self.computed)], how="horizontal").select(
            pl.selectors.by_name(self.schema)
        )

    def prepare_columns(self, columns: Collection[str], keys: Collection[str], complete: bool = False) -> Self:
        reader = super().prepare_columns([name for name in columns if name not in self.added], keys, complete)
        known = [column.name for column in self.computed]
        new = [self._compute(name).alias(name) for name in self.added if name in columns and name not in known]
        return replace(reader, computed=(*self.computed, *new)) if new else reader

    def prepare_all_columns(self) -> Self:
        reader = super().prepare_all_columns()
        for name in self.added:
            try:
                reader = reader.prepare_columns([name], ())
            except CalframeError as error:
                # Nothing has named this column, so it must not cost the user the others.
                warn(f"{error} {quote(name)} is left empty.")
                empty = pl.Series(name, dtype=pl.Float64).clear(reader.row_count())
                reader = replace(reader, computed=(*reader.computed, empty))
        return reader

    def lacks_metric(self, name: object) -> bool:
        """Whether this is a metric that only other tasks log."""
        return isinstance(name, str) and name in METRICS and name in self.added

    def _compute(self, name: str) -> pl.Series:
        logged, metric = [metric for metric in _logged_metrics(self) if not self.lacks_metric(metric)], self.added[name]
        samples = self.scan().select(ANSWERS, *logged).collect()
        if metric not in logged:
            return pl.Series(dtype=pl.Float64).clear(samples.height)
        if name == OWN_METRIC:
            return samples[metric].cast(pl.Float64, strict=False)
        return compute_confidence(self.file, samples, metric, self.delimiter)


def amend_samples(readers: list[Reader]) -> list[Reader]:
    """Give each file of samples its added columns, and leave out the tasks that have no confidence to judge."""
    runs_in = cache(read_runs)
    readers = [_add_path_columns(reader, runs_in) for reader in readers]
    records = (reader for reader in readers if isinstance(reader, JsonReader) and ANSWERS in reader.schema)
    tasks: list[Reader] = [reader for reader in records if _is_samples(reader.file)]
    tasks = [task.prepare_columns({ANSWERS, "doc_id", "filter", *METRICS} & set(task.schema), ()) for task in tasks]
    reasons = {task: _reason_to_skip(task) for task in tasks}
    scored = [task for task in tasks if not reasons[task]]
    if not scored:
        if _SOFT_ACCURACY in reasons.values():
            warn(f"There is no calibration to judge in these samples: {_SOFT_ACCURACY.partition(': ')[2]}.")
        return readers
    # A renamed file may hold other rows too, so only files with the harness's own names are skipped.
    passed_over = [task for task in tasks if reasons[task] and "task" in task.path_columns]
    for reason in dict.fromkeys(reasons[task] for task in passed_over):
        names = sorted({str(task.path_columns["task"]) for task in passed_over if reasons[task] == reason})
        note(f"Skipped the {reason.format(quote_list(names))}.")
    amended = {task.file: task for task in _add_confidences(scored, runs_in)}
    skipped = {task.file for task in passed_over}
    return [amended.get(reader.file, reader) for reader in readers if reader.file not in skipped]


def _add_path_columns(reader: Reader, runs_in: _RunsIn) -> Reader:
    """Add `model`, `task` and `run`."""
    if not (found := SAMPLES.search(reader.file.path)):
        return reader
    folder = dirname(reader.file.path)
    model = name_model(folder, runs_in(folder), found["run"])
    return replace(reader, path_columns={"model": model, **found.groupdict()})


def _find_delimiter(task: Reader, runs_in: _RunsIn) -> str | None:
    found = SAMPLES.search(task.file.path)
    run = runs_in(dirname(task.file.path)).get(found["run"]) if found else None
    return run.delimiters.get(str(task.path_columns["task"])) if run else None


def _logged_metrics(task: Reader) -> list[str]:
    return [name for name in METRICS if name in task.schema]


def _reason_to_skip(task: Reader) -> str:
    """Why a task has no confidence that can be judged, with `{}` for the tasks' names. Empty if it has one."""
    if "bits_per_byte" in task.schema and not _logged_metrics(task):
        return "perplexity tasks {}: they have no answer that is right or wrong"
    if not _has_likelihoods(task):
        return "generative tasks {}: they have no choices, and so no confidence"
    if not (metrics := _logged_metrics(task)):
        return f"tasks {{}}: they log none of {', '.join(METRICS)}"
    outcome = pl.col(metrics[0])
    if task.schema[metrics[0]].is_float() and _holds_for(task, outcome.is_between(0, 1, closed="none").any()):
        return _SOFT_ACCURACY
    return ""


def _has_likelihoods(task: Reader) -> bool:
    """Whether each answer is a pair: a log-likelihood, and whether it was the greedy choice."""
    answers = task.schema[ANSWERS]
    if not (isinstance(answers, pl.List) and isinstance(answers.inner, pl.List)) or answers.inner.inner.is_nested():
        return False
    pair = pl.col(ANSWERS).drop_nulls().first().list.first()
    return _holds_for(task, (pair.list.len() == 2) & pair.list.first().cast(pl.Float64, strict=False).is_not_null())


def _holds_for(task: Reader, condition: pl.Expr) -> bool:
    return bool(task.scan().select(condition).collect().item())


def _add_confidences(tasks: Sequence[Reader], runs_in: _RunsIn) -> list[Reader]:
    """Add a column `METRIC_confidence` for each metric whose confidence is not the plain softmax of the answers.

    If the tasks are judged by different metrics, also add `task_acc`, which is each task's own.
    """
    judged_by = {task: _logged_metrics(task)[0] for task in tasks}
    differ = len(set(judged_by.values())) > 1
    several_requests = pl.col(ANSWERS).list.len().max() > 1
    is_plain = not differ and all(
        "acc_mutual_info" not in task.schema and _holds_for(task, several_requests) for task in tasks
    )
    if differ:
        others = sorted(
            {f"{task.path_columns.get('task', task.file.name)}" for task in tasks if judged_by[task] != "acc"}
        )
        note(
            f"{OWN_METRIC} is the first of {', '.join(METRICS)} that a task logs. It is another metric than acc in "
            f"{quote_list(others)}."
        )
    logged = [name for name in METRICS if any(name in task.schema for task in tasks)]
    readers: list[Reader] = []
    for task in tasks:
        assert isinstance(task, JsonReader)
        added = {name + _CONFIDENCE: name for name in logged if name != "acc" or not is_plain}
        # A metric that only other tasks log is null here.
        added |= {name: name for name in logged}
        added |= dict.fromkeys((OWN_METRIC, OWN_METRIC + _CONFIDENCE), judged_by[task]) if differ else {}
        added = {name: metric for name, metric in added.items() if name not in task.schema}
        schema = pl.Schema({**task.schema, **dict.fromkeys(added, pl.Float64())})
        delimiter = _find_delimiter(task, runs_in)
        readers.append(
            HarnessReader(
                task.file, schema, task.parsed, added=added, delimiter=delimiter, path_columns=task.path_columns
            )
        )
    return readers


def _is_samples(file: File) -> bool:
    """Whether a file holds samples. One that was renamed, or is from an early version, is told by its first field."""
    if SAMPLES.search(file.path):
        return True
    if not file.name.lower().endswith(JSON.suffixes):
        return False
    with open_bytes(file) as stream:
        return bool(re.match(rb'\[?\s*\{\s*"doc_id"\s*:', stream.read(64)))


def drop_results(files: list[File]) -> list[File]:
    """Leave out the runs' results, which are averages."""
    named = [file for file in files if _RESULTS.search(file.path)]
    if not named or not any(map(_is_samples, files)):
        return files
    usual = {file for file in named if PurePath(file.path).name.startswith("results_")}
    if others := [file for file in named if file not in usual and not _is_samples(file)]:
        note(f"Skipped the harness's results in {quote_list((file.name for file in others), 3)}.")
    return [file for file in files if file not in usual and file not in others]

"""What lm-evaluation-harness's results files say of the runs whose samples lie beside them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from posixpath import basename

from calframe.io.copies import once_per_file
from calframe.io.storage import File, find_file, list_names
from calframe.io.text.json_text import load_json
from calframe.messages.errors import UnreadableError

RUN_TIME = r"\d{4}-\d\d-\d\dT[\d.-]+"
SAMPLES = re.compile(rf"/samples_(?P<task>[^/]+)_(?P<run>{RUN_TIME})\.jsonl(\.gz)?$")
_RESULTS = re.compile(rf"(?P<stem>[^.].*)_(?P<time>{RUN_TIME})\.json")


@dataclass(frozen=True)
class Run:
    stem: str
    """The results file's name before its time: `results`, or `m1` after `--output_path m1.json`."""
    model: str
    delimiters: Mapping[str, str | None]
    """For each task, what it puts between the question and a choice."""
    tasks: frozenset[str] = frozenset()
    """Those whose samples are in the folder."""

    def is_variant_of(self, other: "Run") -> bool:
        """Whether one model ran a task in both, under two file names: as two checkpoints, or with two prompts."""
        shares_a_task = not self.tasks.isdisjoint(other.tasks)
        return shares_a_task and self.model == other.model and self.stem != other.stem


def read_runs(folder: str) -> dict[str, Run]:
    """The runs whose results are in a folder, by their time."""
    names, runs = list_names(folder), {}
    samples = list(filter(None, (SAMPLES.search(f"/{name}") for name in names)))
    for found in filter(None, map(_RESULTS.fullmatch, names)):
        if results := find_file(f"{folder}/{found[0]}"):
            tasks = frozenset(sample["task"] for sample in samples if sample["run"] == found["time"])
            runs[found["time"]] = replace(_read_run(results, found["stem"]), tasks=tasks)
    return runs


@once_per_file
def _read_run(results: File, stem: str) -> Run:
    try:
        document = load_json(results)
        delimiters = {task: config.get("target_delimiter") for task, config in document.get("configs", {}).items()}
        return Run(stem, str(document.get("model_name_sanitized") or stem), delimiters)
    except (UnreadableError, AttributeError):
        # A damaged results file does not spoil the samples.
        return Run(stem, stem, {})


def name_model(folder: str, runs: Mapping[str, Run], time: str) -> str:
    """The model of the run at `time`.

    The harness makes a folder for each model. But after `--output_path FILE.json` the folder is the user's choice, and
    several models may share it. The file's name may then be a model's or a task's.
    """
    if (own := runs.get(time)) is None:
        return basename(folder)
    if any(own.is_variant_of(run) for run in runs.values()):
        return f"{own.model}/{own.stem}"
    if all(run.model == own.model for run in runs.values()):
        return basename(folder)
    is_named_after_model = all((run.model == own.model) == (run.stem == own.stem) for run in runs.values())
    return own.stem if is_named_after_model and own.stem != "results" else own.model

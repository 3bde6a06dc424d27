"""What lm-evaluation-harness writes with `--log_samples`: a folder a model, and a file a task and run."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

import polars as pl

from calframe.errors import listed, note
from calframe.io.reader import Format, Reader
from calframe.io.storage import File
from calframe.io.text.json_records import JSON

_RUN = r"\d{4}-\d\d-\d\dT[\d.-]+"
_SAMPLES = re.compile(rf"/samples_(?P<task>[^/]+)_(?P<run>{_RUN})\.jsonl(\.gz)?$")
_RESULTS = re.compile(rf"/results_{_RUN}\.json$")


def _open(files: Sequence[File]) -> list[Reader]:
    readers = [
        replace(reader, given={"model": PurePath(reader.file.path).parent.name, **found.groupdict()})
        for reader in JSON.open(files)
        if (found := _SAMPLES.search(reader.file.path))
    ]
    scored = [reader for reader in readers if _has_choices(reader)]
    if scored and (others := sorted({str(reader.given["task"]) for reader in readers if reader not in scored})):
        note(f"Passed over the generative tasks {listed(others)}: they have no choices, and so no confidence.")
    return scored or readers


def _has_choices(reader: Reader) -> bool:
    answers = reader.schema.get("filtered_resps")
    if not ("acc" in reader.schema and isinstance(answers, pl.List) and isinstance(answers.inner, pl.List)):
        return False
    first = reader.reading(["filtered_resps", "acc", "doc_id"], ()).scan().head(1)
    return bool(first.select(pl.col("filtered_resps").list.len() > 1).collect().item())


def _is_samples(file: File) -> bool:
    return bool(_SAMPLES.search(file.path))


def _sift(files: list[File]) -> list[File]:
    return [file for file in files if not _RESULTS.search(file.path)] if any(map(_is_samples, files)) else files


LM_EVAL = Format("lm-evaluation-harness", (), _open, claims=_is_samples, sift=_sift)

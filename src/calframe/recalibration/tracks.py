"""`apply` on MOTChallenge text: its rows as a table, and the same lines with new scores."""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl

from calframe.boxes.formats.mot import find_sequence_files, read_sequence
from calframe.boxes.tracking.rules import with_track_key_and_age
from calframe.io.storage import File, is_remote, list_changed
from calframe.io.text.decoding import open_text
from calframe.io.writing.output import check_output, write_atomically
from calframe.io.writing.tables import WRITERS
from calframe.messages.errors import CalframeError, quote
from calframe.prepare.inputs import Data, FilePath, as_paths
from calframe.recalibration.model_names import MODEL, find_model
from calframe.recalibration.stored import Fitted

_FIRST_ROW = re.compile(r"\s*(#.*\n\s*)*(-?[\d.]+(e[-+]?\d+)?[,; \t]+){6}-?[\d.]", re.I)
_AROUND_SCORE = r"(?s)^(?<before>[\ufeff\s,;]*(?:[^\s,;]+(?:\s*[,;]\s*|\s+)){6})[^\s,;\x1a]+(?<after>.*)"


def find_track_files(data: Data) -> dict[str, File]:
    """The files of one tracker or detector, by sequence. Empty if the data is anything else."""
    paths = [path for path in as_paths(data) or () if not is_remote(path)]
    texts = (path for path in paths if path.lower().endswith(".txt") or Path(path).expanduser().is_dir())
    found = [(name, file) for path in texts for name, file in find_sequence_files(path, "det").items()]
    starts = [file.head(4096).decode("utf-8-sig", "replace") for _, file in found if file.size]
    if not any(map(_FIRST_ROW.match, starts)):
        return {}
    if len(paths) > 1:
        raise CalframeError("MOTChallenge text is taken one source at a time. Name one file, or a tracker's folder.")
    return {name: replace(file, source=paths[0]) for name, file in found}


def read_tracks(files: dict[str, File], fitted: Fitted) -> pl.DataFrame:
    """The rows, with the keys that `match mot` would give them."""
    parts = []
    for sequence, file in files.items():
        folder = Path(file.name).absolute().parent
        tracker = folder.parent if folder.name == "data" else folder
        model = find_model((file.source, str(tracker)), fitted)
        names = {MODEL: pl.lit(model)} if model else {}
        parts.append(read_sequence(file).drop("class", "line").with_columns(**names, sequence=pl.lit(sequence)))
    rows = pl.concat(parts)
    if rows.height > 1 and rows["score"].is_in([-1.0, 0.0, 1.0]).all():
        raise CalframeError(
            f"Every score in {quote(file.source)} is -1, 0 or 1, so these are placeholders or flags. "
            "Apply the map to the detections that the tracker was given."
        )
    return with_track_key_and_age(rows)


def write_tracks(files: dict[str, File], scores: pl.Series, path: FilePath) -> None:
    """Write each file again, with these scores in the order of `read_tracks`. A null is -1, the format's "no score"."""
    source = Path(next(iter(files.values())).source).expanduser()
    target = check_output(path, [".txt"], files.values()) if source.is_file() else _check_new_folder(path)
    with write_atomically(target, is_folder=source.is_dir()) as draft:
        for file in files.values():
            numbers = read_sequence(file)["line"] - 1
            own, scores = scores[: len(numbers)], scores[len(numbers) :]
            with open_text(file, newline="") as text:
                lines = pl.Series(list(text), dtype=pl.String)
            before, after = lines.gather(numbers).str.extract_groups(_AROUND_SCORE).struct.unnest()
            # A line with no score, which was dropped, stays as it is.
            new = (before + own.cast(pl.String).fill_null("-1") + after).fill_null(lines.gather(numbers))
            place = draft / Path(file.name).relative_to(source) if source.is_dir() else draft
            place.parent.mkdir(parents=True, exist_ok=True)
            place.write_text("".join(lines.scatter(numbers, new)), encoding="utf-8", newline="")
        for file in list_changed(list(files.values())):
            raise file.unreadable("it changed while it was being read. Run again once it is complete.")


def _check_new_folder(path: FilePath) -> Path:
    target = Path(path).expanduser()
    if (
        target.suffix.lower() in (".txt", *WRITERS)
        or target.exists()
        or not target.parent.is_dir()
        or "://" in str(path)
    ):
        raise CalframeError(
            f"Cannot write {quote(str(path))}: a folder of sequences goes to a new folder, within one that exists."
        )
    return target

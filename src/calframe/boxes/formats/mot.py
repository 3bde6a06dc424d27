"""MOTChallenge's folders and text files."""

import re
from pathlib import Path

import polars as pl

from calframe.io.storage import File, local_file
from calframe.io.text.decoding import open_text
from calframe.messages.errors import quote

_FIELDS = ("frame", "track_id", "x", "y", "w", "h", "score", "class")


def find_sequence_files(path: str, kind: str) -> dict[str, File]:
    """The text files under a path, by sequence; empty if it holds something else.

    `kind` is `gt` or `det`, for the layout `<sequence>/<kind>/<kind>.txt`.
    """
    root, nested = Path(path).expanduser(), f"{kind}/{kind}.txt"
    if root.is_file():
        is_mot = root.suffix.lower() == ".txt" or (root.suffix.lower() == ".csv" and _starts_with_number(root))
        found = [root] if is_mot else []
    else:
        patterns = (nested, f"*/{nested}", f"*/{kind}.txt", "data/*.txt", "*.txt")
        wanted = (
            sorted(file for file in root.glob(pattern) if not _is_summary_or_readme(file)) for pattern in patterns
        )
        found = next(filter(None, wanted), [])
    return {_sequence_name(file, kind): local_file(str(file)) for file in found}


def _is_summary_or_readme(file: Path) -> bool:
    """Whether a text file is not a sequence, such as the summaries that TrackEval leaves beside a tracker's results."""
    return file.name.startswith((".", "_")) or file.stem.lower() == "readme" or file.stem.endswith("_summary")


def _starts_with_number(path: Path) -> bool:
    with open_text(local_file(str(path))) as text:
        return text.read(64).lstrip()[:1].isdigit()


def _sequence_name(file: Path, kind: str) -> str:
    if file.stem != kind:
        return file.stem
    folder = file.absolute().parent
    return (folder.parent if folder.name == kind else folder).name


def read_sequence(file: File) -> pl.DataFrame:
    """`line`, `frame`, `track_id`, the box, and any seventh and eighth fields as `score` and `class`."""
    with open_text(file) as stream:
        lines = pl.DataFrame({"text": stream.read().removeprefix("\ufeff").split("\n")}).with_row_index("line", 1)
    text, line_count = pl.col("text"), lines.height
    lines = lines.with_columns(text.str.strip_chars(" \t,;\x1a")).filter(~text.str.contains(r"(?i)^($|#|frame)"))
    has_other_separators = lines.select(text.str.contains(r"[\s;]").any()).item()
    fields = (text.str.replace_all(r"\s*[,;]\s*|\s+", ",") if has_other_separators else text).str.splitn(
        ",", len(_FIELDS) + 1
    )
    raw = lines.select("line", "text", fields.struct.rename_fields([*_FIELDS, "rest"]).struct.unnest())
    numbers = pl.col(_FIELDS).cast(pl.Float64, strict=False)
    are_whole = pl.col("frame", "track_id").cast(pl.Float64, strict=False) % 1 == 0
    is_valid = pl.all_horizontal(numbers.is_null() == pl.col(_FIELDS).is_null(), are_whole, pl.col("h").is_not_null())
    # With semicolons between the fields, a comma is a decimal mark, which would shift them all.
    if (bad := raw.filter(~is_valid.fill_null(False) | text.str.contains(";.*,|,.*;"))).height:
        is_yolo = re.fullmatch(r"\d+( [01]?\.\d+){4}.*", bad["text"][0])
        instead = (
            " These look like Ultralytics' lines, a file per frame. 'match coco' judges their boxes; for identities, "
            "save a table with frame, track_id, x1, y1, x2, y2 and score."
        )
        raise file.unreadable(
            f"{bad.height:,} of {raw.height:,} lines are not MOTChallenge rows. The first is line {bad['line'][0]:,}: "
            f"{quote(bad['text'][0])}. Each must start with the numbers frame, id, left, top, width, height."
            + (instead if is_yolo else "")
        )
    last_two = raw.tail(2)
    has_no_ending = raw.height > 1 and last_two["line"][1] == line_count
    if has_no_ending and last_two["class"].is_null().to_list() == [False, True]:
        raise file.unreadable("its last line seems cut off. If it is whole, end it with a line break.")
    return raw.select("line", numbers).cast({"frame": pl.Int64, "track_id": pl.Int64})


def read_sequence_length(truth: File) -> int | None:
    """The number of frames, if a `seqinfo.ini` beside the sequence's `gt` folder gives it."""
    about = Path(truth.path).parent.parent / "seqinfo.ini"
    found = re.search(rb"(?im)^\s*seqLength\s*=\s*(\d+)", about.read_bytes()) if about.is_file() else None
    return int(found[1]) if found else None

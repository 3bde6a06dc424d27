"""What every command that reads predictions does first."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

from calframe.api.inputs import as_dump, peek
from calframe.api.options import open_study
from calframe.api.stored_study import holds_tallies
from calframe.cli.guessing import completed
from calframe.cli.layouts import Reading, read_as
from calframe.cli.options import LAYOUT, Layout, Selection, Summing
from calframe.core.columns import col
from calframe.core.steps import Copies, Where
from calframe.core.stored import tally_keys
from calframe.errors import CalframeError, note, warn
from calframe.execution.cluster import connected
from calframe.io.dump import Dump


@dataclass(frozen=True)
class Request:
    """The sources, read as the options say."""

    reading: Reading
    selection: Selection
    by: list[str]

    @classmethod
    def open(
        cls,
        sources: Sequence[str],
        layout: Layout,
        selection: Selection,
        *,
        across: Collection[str] = (),
        keeps_stored_keys: bool = False,
        beside_rows: bool = False,
    ) -> Self:
        """`across` are columns that the command keeps apart itself.

        `beside_rows` lets tallies ignore the layout, which is then meant for another dump.
        """
        dump = as_dump(sources)
        where = Where.of(selection.where) if selection.where else None
        stored = holds_tallies(dump)
        if stored and layout != LAYOUT and not beside_rows:
            raise CalframeError("A tally holds sums and no scores or labels. Leave the column options out.")
        layout = layout if stored else completed(layout, dump.schema)
        # Filter first where the condition allows, so that rows left out need not be sound.
        early = where is not None and set(where.inputs) <= {*dump.schema, "file"} - _made_by(layout)
        dump = dump.then(where) if where and early else dump
        reading = Reading(dump, description="From stored tallies.") if stored else read_as(layout, dump)
        if where and not early:
            reading = replace(reading, dump=reading.dump.then(where))
        by = list(selection.by or (tally_keys(dump.schema) if stored and keeps_stored_keys else []))
        if reading.added_key and reading.added_key not in (*by, *across):
            by.insert(0 if reading.added_key == "model" else len(by), reading.added_key)
        _mention_pooling(reading.dump, [*by, *across])
        return cls(reading, selection, by)

    @property
    def dump(self) -> Dump:
        return self.reading.dump

    def named_as(self, other: Self) -> Dump:
        """This dump, with its score and outcome also under the names that they have in another."""
        ours, theirs = ({"score": "score", "correct": "correct"} | each.reading.columns for each in (self, other))
        originals = {theirs[role]: ours[role] for role in ours if role in theirs and ours[role] != theirs[role]}
        return self.dump.then(Copies(originals)) if originals and not holds_tallies(self.dump) else self.dump

    @contextmanager
    def arguments(self, method: Summing | None = None) -> Iterator[dict[str, Any]]:
        """Keyword arguments for the Python call, with a cluster's client for as long as they are used."""
        scheduler = self.selection.scheduler
        with connected(scheduler) if scheduler else nullcontext() as client:
            yield {
                **self.reading.columns,
                **(method.arguments() if method else {}),
                "by": self.by or None,
                "invalid": self.selection.invalid,
                "client": client,
            }

    def heading(self, method: Summing | None = None) -> str:
        """Which columns, bins and edge rule were used."""
        parts = [self.reading.description]
        if method:
            options: dict[str, Any] = self.reading.columns | method.arguments()
            options.pop("level", None)
            text = str(open_study(self.dump, **options).binning)
            parts.append(f"{text[0].upper()}{text[1:]}.")
            parts += [
                f"{name.title()}: {value}." for name in ("weight", "cluster") if (value := getattr(method, name, None))
            ]
        return " ".join([*parts, *([f"Where: {self.selection.where}."] if self.selection.where else [])])


def _made_by(layout: Layout) -> set[str]:
    return {"score", "correct", "predicted"} if layout.probs or layout.logits else set()


def _mention_pooling(dump: Dump, kept_apart: Collection[str]) -> None:
    if "model" not in kept_apart and "file" not in kept_apart and _varies(dump, "model"):
        note("The rows of several models are pooled, and their errors can cancel. Add --by model to keep them apart.")
    if "iou_threshold" not in kept_apart and _varies(dump, "iou_threshold"):
        warn("Several IoU thresholds are pooled, so each detection counts more than once. Add --by iou_threshold.")


def _varies(dump: Dump, column: str) -> bool:
    if column not in dump.schema or dump.schema[column].is_nested():
        return False
    first = peek(dump, lambda rows: rows.select(col(column)).drop_nulls().head(1))
    return bool(
        first.height
        and peek(dump, lambda rows: rows.select(col(column)).filter(col(column) != first.item()).head(1)).height
    )

"""A recalibrator's contents, and their JSON form. docs/recalibration.md gives the format."""

from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from calframe.adapters.binary import Sigmoid
from calframe.adapters.classes import OneVsRest, TopLabel, VectorStep
from calframe.adapters.stacking import StackModels
from calframe.adapters.vectors import Vectors
from calframe.core.steps import Step
from calframe.errors import CalframeError, shown
from calframe.recalibration.catalogue import METHODS
from calframe.recalibration.method import Method

FORMAT = "calframe recalibrator"
VERSION = 1
LAYOUT_STEPS = (VectorStep, StackModels, Sigmoid)

FIGURES = [f"{name}_{when}" for name in ("ece", "brier", "log_loss") for when in ("before", "after")]
_VECTOR_STEPS = {"top_label": TopLabel, "classwise": OneVsRest}


@dataclass(frozen=True, eq=False)
class Fitted:
    method: Method
    score: str | None
    """None if it was an expression, which cannot be stored."""
    step: Step | None
    """What turns the input's layout into a score."""
    by: list[str]
    groups: pl.DataFrame
    """`key` (a list of the keys' values as text), `count`, `fallback`, the `FIGURES`, and `map`: a row of `maps`."""
    maps: pl.DataFrame
    """The method's parameters. The first row is the pooled map."""

    @property
    def scales_vectors(self) -> bool:
        return scales_vectors(self.method, self.step)

    def to_document(self) -> dict[str, Any]:
        maps = self.maps.to_dicts()
        groups = self.groups.select("key", "count", "fallback", *FIGURES, "map").to_dicts()
        return {
            "format": FORMAT,
            "format_version": VERSION,
            "method": self.method.name,
            "layout": _layout_document(self.score, self.step),
            "by": self.by,
            "pooled": maps[0],
            "groups": [group | {"map": maps[group["map"]] if group["map"] else None} for group in groups],
        }

    @classmethod
    def from_document(cls, document: Any, name: str) -> Self:
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise CalframeError(f"{shown(name)} is not a calframe recalibrator. Make one with calframe fit.")
        version = document.get("format_version")
        if isinstance(version, int) and version > VERSION:
            raise CalframeError(
                f"{shown(name)} has format version {version}, and this calframe reads version {VERSION}. "
                "A newer calframe wrote it: upgrade."
            )
        try:
            _expect(version == VERSION, "its format_version")
            return cls._from_version_1(document)
        except (KeyError, TypeError, ValueError, AttributeError, pl.exceptions.PolarsError) as error:
            what = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error).split("\n")[0]
            raise CalframeError(f"The recalibrator {shown(name)} is damaged ({what}). Fit it again.") from error

    @classmethod
    def _from_version_1(cls, document: dict[str, Any]) -> Self:
        method, by, groups = METHODS[document["method"]], _texts(document["by"]), document["groups"]
        found = [document["pooled"], *(group["map"] for group in groups if group["map"] is not None)]
        maps = pl.DataFrame(
            [pl.Series(name, [each[name] for each in found], dtype) for name, dtype in method.parameters.items()]
        )
        _expect(maps.select(method.sound.fill_null(False).all()).item(), "a map's parameters")
        table = pl.DataFrame(
            [
                pl.Series("key", [group["key"] for group in groups], pl.List(pl.String)),
                pl.Series("count", [group["count"] for group in groups], pl.Int64),
                pl.Series("fallback", [group["fallback"] for group in groups], pl.Boolean),
                *(
                    pl.Series(
                        name, [None if group[name] is None else float(group[name]) for group in groups], pl.Float64
                    )
                    for name in FIGURES
                ),
                pl.Series("map", [group["map"] is not None for group in groups], pl.Boolean),
            ]
        ).with_columns(map=pl.when("map").then(pl.col("map").cum_sum()).otherwise(0).cast(pl.Int64))
        keys = table["key"]
        _expect(
            table.height and (keys.list.len().fill_null(-1) == len(by)).all() and keys.n_unique() == len(keys),
            "the groups' keys",
        )
        return cls(method, *_read_layout(document["layout"]), by, table, maps)


def scales_vectors(method: Method, step: Step | None) -> bool:
    return method.name == "temperature" and isinstance(step, TopLabel)


def without_label(step: Step | None) -> Step | None:
    """New rows need no labels."""
    return replace(step, vectors=replace(step.vectors, label=None)) if isinstance(step, VectorStep) else step


def _layout_document(score: str | None, step: Step | None) -> dict[str, Any]:
    if isinstance(step, VectorStep):
        vectors = step.vectors
        kind = next(name for name, cls in _VECTOR_STEPS.items() if isinstance(step, cls))
        return {
            "kind": kind,
            "columns": vectors.columns,
            "logits": vectors.logits,
            "classes": vectors.classes,
            "width": vectors.width,
            "pattern": vectors.pattern,
        }
    if step is None:
        return {"kind": "score", "columns": [] if score is None else [score]}
    return {"kind": "sigmoid" if isinstance(step, Sigmoid) else "models", "columns": step.inputs}


def _read_layout(layout: dict[str, Any]) -> tuple[str | None, Step | None]:
    kind, columns = layout["kind"], _texts(layout["columns"])
    if kind == "score":
        return next(iter(columns), None), None
    _expect(columns, "the layout's columns")
    if kind in ("sigmoid", "models"):
        return "score", Sigmoid(columns[0]) if kind == "sigmoid" else StackModels(tuple(columns))
    classes, width, logits, pattern = (layout[name] for name in ("classes", "width", "logits", "pattern"))
    _expect(pattern is None or isinstance(pattern, str), "the layout's pattern")
    _expect(
        isinstance(width, int) and isinstance(logits, bool) and (classes is None or len(classes) == width), "the layout"
    )
    return "score", _VECTOR_STEPS[kind](
        Vectors(tuple(columns), logits, None, classes and tuple(classes), width, pattern=pattern)
    )


def _texts(values: Any) -> list[str]:
    _expect(isinstance(values, list) and all(isinstance(value, str) for value in values), "a list of column names")
    return list(values)


def _expect(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"look at {what}")

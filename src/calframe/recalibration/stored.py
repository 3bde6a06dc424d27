"""A recalibrator's contents, and their JSON form. docs/recalibration.md gives the format."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from calframe.core.steps import Step
from calframe.errors import CalframeError, shown
from calframe.layouts.multilabel import EachLabel
from calframe.layouts.single import Sigmoid
from calframe.layouts.stacking import StackModels
from calframe.layouts.vector_steps import OneVsRest, TopLabel, VectorStep
from calframe.layouts.vectors import Vectors
from calframe.recalibration.methods import METHODS, Method

FORMAT = "calframe recalibrator"
VERSION = 1
LAYOUT_STEPS = (VectorStep, StackModels, Sigmoid)

FIGURES = [f"{name}_{when}" for name in ("ece", "brier", "log_loss") for when in ("before", "after")]
_VECTOR_STEPS = {"top_label": TopLabel, "classwise": OneVsRest, "multilabel": EachLabel}


@dataclass(frozen=True, eq=False)
class Reading:
    """How the scores are found in a table."""

    score: str | None
    """None if it was an expression, which cannot be stored."""
    steps: tuple[Step, ...] = ()
    derive: Mapping[str, str | pl.Expr | None] | None = None
    """The derived columns that the scores and keys rest on. A file has None for an expression."""
    exact_logits: bool = False
    """False in files from before logits kept their size beyond ±27.6, whose maps expect them capped."""
    whole_vector: bool = False
    """Whether a temperature scales the class vector, and not just the top label's logit."""

    @property
    def last(self) -> Step | None:
        return self.steps[-1] if self.steps else None


@dataclass(frozen=True, eq=False)
class Fitted:
    method: Method
    reading: Reading
    by: list[str]
    groups: pl.DataFrame
    """`key` (a list of the keys' values as text), `count`, `fallback`, the `FIGURES`, and `map`: a row of `maps`."""
    maps: pl.DataFrame
    """The method's parameters. The first row is the pooled map."""

    def to_document(self) -> dict[str, Any]:
        maps = self.maps.to_dicts()
        groups = self.groups.select("key", "count", "fallback", *FIGURES, "map").to_dicts()
        return {
            "format": FORMAT,
            "format_version": VERSION,
            "method": self.method.name,
            "layout": _layout_document(self.reading),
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
        return cls(method, _read_layout(document["layout"], method), by, table, maps)


def for_new_rows(step: Step) -> Step:
    """New rows need no labels, and must have vectors of the length that the fit saw."""
    if not isinstance(step, VectorStep):
        return step
    return type(step)(replace(step.vectors, labels=()), width=None if step.vectors.ragged else step.usual())


def _layout_document(reading: Reading) -> dict[str, Any]:
    step, formulas = reading.last, reading.derive or {}
    document: dict[str, Any] = {"kind": "score", "columns": [] if reading.score is None else [reading.score]}
    if isinstance(step, VectorStep):
        vectors, kind = step.vectors, next(name for name, cls in _VECTOR_STEPS.items() if type(step) is cls)
        document = {"kind": kind, "columns": vectors.columns, "logits": vectors.logits, "classes": vectors.classes}
        document |= {"width": step.width, "pattern": vectors.pattern, "whole_vector": reading.whole_vector}
        document |= {"ragged": True} if vectors.ragged else {}
        document |= {"models": reading.steps[0].inputs} if reading.steps[1:] else {}
    elif step:
        document = {"kind": "sigmoid" if isinstance(step, Sigmoid) else "models", "columns": step.inputs}
    stack = next((each for each in reading.steps if isinstance(each, StackModels)), None)
    document |= {"model_key": stack.key} if stack and stack.key != "model" else {}
    document |= (
        {"derive": {name: sql if isinstance(sql, str) else None for name, sql in formulas.items()}} if formulas else {}
    )
    return document | ({"exact_logits": True} if reading.exact_logits else {})


def _read_layout(layout: dict[str, Any], method: Method) -> Reading:
    kind, columns, key = layout["kind"], _texts(layout["columns"]), layout.get("model_key", "model")
    reading = Reading("score", derive=dict(layout.get("derive", {})), exact_logits=layout.get("exact_logits") is True)
    if kind == "score":
        return replace(reading, score=next(iter(columns), None))
    _expect(columns, "the layout's columns")
    if kind in ("sigmoid", "models"):
        return replace(reading, steps=(Sigmoid(columns[0]) if kind == "sigmoid" else StackModels(tuple(columns), key),))
    classes, width, logits, pattern = (layout[name] for name in ("classes", "width", "logits", "pattern"))
    ragged = layout.get("ragged") is True
    _expect(pattern is None or isinstance(pattern, str), "the layout's pattern")
    _expect((ragged or isinstance(width, int)) and isinstance(logits, bool), "the layout")
    _expect(classes is None or ragged or len(classes) == width, "the layout's classes")
    vectors = Vectors(tuple(columns), logits, (), classes and tuple(classes), pattern=pattern, ragged=ragged)
    stack = (StackModels(tuple(_texts(layout["models"])), key, columns[0]),) if "models" in layout else ()
    whole = method.name == "temperature" and kind == "top_label" and layout.get("whole_vector") is not False
    return replace(reading, steps=(*stack, _VECTOR_STEPS[kind](vectors, width=width)), whole_vector=whole)


def _texts(values: Any) -> list[str]:
    _expect(isinstance(values, list) and all(isinstance(value, str) for value in values), "a list of column names")
    return list(values)


def _expect(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"look at {what}")

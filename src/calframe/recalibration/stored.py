"""A recalibrator's contents, and their JSON form. docs/methods.md gives the format."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias

import msgspec
import polars as pl

from calframe.core.steps import Derive, Step
from calframe.layouts.multilabel import EachLabel
from calframe.layouts.single import Sigmoid
from calframe.layouts.stacking import StackModels
from calframe.layouts.vector_steps import OneVsRest, TopLabel, VectorStep
from calframe.layouts.vectors import Vectors
from calframe.messages.errors import CalframeError, quote
from calframe.recalibration.choice import LOSS_COLUMNS
from calframe.recalibration.maps import ENDS
from calframe.recalibration.methods import AUTO, DIRICHLET, STORED_METHODS, TEMPERATURE, VECTOR_TEMPERATURE

FORMAT = "calframe recalibrator"
VERSION = 3
LAYOUT_STEPS = (VectorStep, StackModels, Sigmoid)

FIGURES = [f"{name}_{when}" for name in ("ece", "brier", "log_loss") for when in ("before", "after")]
VECTOR_FIGURES = [
    *(f"{name}_{when}" for name in ("multiclass_log_loss", "accuracy") for when in ("before", "after")),
    "changed",
]
"""Those of a fit that can change the predicted class. All the classes of a group have the same ones."""
CLASSWISE = "classwise"
VECTOR_LOSS_COLUMNS = {
    name: f"multiclass_log_loss_{name}" for name in (VECTOR_TEMPERATURE.name, CLASSWISE, DIRICHLET.name)
}
"""The held-out losses by which auto chose how to map whole vectors."""
ALL_FIGURES = [*FIGURES, *VECTOR_FIGURES, *LOSS_COLUMNS.values(), *VECTOR_LOSS_COLUMNS.values()]
WHOLE_VECTOR_METHODS = (TEMPERATURE.name, DIRICHLET.name)
_GROUP_COLUMNS = {"key": pl.List(pl.String), "count": pl.Int64(), "fallback": pl.Boolean()}
_GROUP_COLUMNS |= dict.fromkeys(FIGURES, pl.Float64())
_VECTOR_STEPS = {"top_label": TopLabel, "classwise": OneVsRest, "multilabel": EachLabel}


# The fields of these three classes are the file's JSON keys. Renaming one would break every saved recalibrator.
class _StoredLayout(msgspec.Struct):
    kind: Literal["score", "sigmoid", "models", "top_label", "classwise", "multilabel"]
    columns: tuple[str, ...]
    logits: bool | None = None
    classes: tuple[Any, ...] | None = None
    width: int | None = None
    pattern: str | None = None
    ragged: bool = False
    whole_vector: bool = True
    exact_logits: bool = False
    models: tuple[str, ...] = ()
    model_key: str = "model"
    derive: dict[str, str | None] = msgspec.field(default_factory=dict)


StoredFormula: TypeAlias = str | pl.Expr | None
_StoredMap: TypeAlias = dict[str, float | str | list[float]]


class _StoredGroup(msgspec.Struct):
    key: list[str | None]
    count: int
    fallback: bool
    ece_before: float | None
    ece_after: float | None
    brier_before: float | None
    brier_after: float | None
    log_loss_before: float | None
    log_loss_after: float | None
    map: _StoredMap | int | None
    tried: dict[str, float | None] = msgspec.field(default_factory=dict)
    vectors: dict[str, float | None] = msgspec.field(default_factory=dict)


class _StoredFile(msgspec.Struct):
    format_version: Literal[1, 2, 3]
    method: str
    layout: _StoredLayout
    by: list[str]
    pooled: _StoredMap
    groups: list[_StoredGroup]
    enum_keys: dict[str, list[str] | None] = msgspec.field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class ScoreSource:
    """How a recalibrator finds its scores in a table."""

    score: str | None
    """The column of scores. None if it was an expression, which cannot be stored."""
    steps: tuple[Step, ...] = ()
    derive: Mapping[str, StoredFormula] | None = None
    """The derived columns that the scores and the keys need. A file has None in place of an expression."""
    exact_logits: bool = False
    """Whether logits keep their size beyond ±27.6, the logit of a score that is clipped to its margin.

    A file that does not say so has maps that expect logits capped there.
    """
    whole_vector: bool = False
    """Whether the top label's score comes from a map of the class vector, and not of that score alone."""

    @property
    def last_step(self) -> Step | None:
        return self.steps[-1] if self.steps else None

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns, stored or derived, that hold the scores."""
        if self.steps:
            return self.steps[0].inputs
        return () if self.score is None else (self.score,)

    @property
    def is_classwise(self) -> bool:
        """Whether each row is one class of a vector that sums to 1."""
        return type(self.last_step) is OneVsRest

    @property
    def takes_logits(self) -> bool:
        """Whether the column holds one logit per row."""
        return isinstance(self.last_step, Sigmoid)

    @property
    def stack_step(self) -> StackModels | None:
        """If each model was a column: the step that turns those into rows."""
        return next((step for step in self.steps if isinstance(step, StackModels)), None)

    def for_one_model(self) -> Self:
        """The source without that step, for scores that come with their model's name as a key."""
        if not self.stack_step:
            return self
        if self.derive and set(self.derive) & set(self.stack_step.columns):
            raise CalframeError("Each model's scores are derived by a formula of its own, so call apply() instead.")
        return replace(self, steps=self.steps[1:])


@dataclass(frozen=True, eq=False)
class Fitted:
    """Everything that a recalibrator's file holds."""

    method: str
    """The method that was asked for, which may be auto."""
    score_source: ScoreSource
    by: list[str]
    groups: pl.DataFrame
    """A row for each group: `key` (its keys' values as a list of text), `count`, `fallback`, the `FIGURES`, and `map`.

    `map` is a row number of `maps`. Some fits have more of `ALL_FIGURES`.
    """
    maps: pl.DataFrame
    """Each map's `method` and parameters, and for a curve its `ENDS`. The first row is the pooled map."""
    enum_keys: Mapping[str, list[str] | None] = field(default_factory=dict)
    """The keys that were Enums. One that its files store as numbers is kept as those, and has its names here."""

    def to_document(self) -> dict[str, Any]:
        is_auto = self.method == AUTO
        rows = (self.maps if is_auto else self.maps.drop("method")).to_dicts()
        maps = [{name: value for name, value in row.items() if value is not None} for row in rows]
        tried = (
            [pl.struct(pl.col(column).alias(name) for name, column in LOSS_COLUMNS.items()).alias("tried")]
            if is_auto
            else []
        )
        of_vectors = [name for name in (*VECTOR_FIGURES, *VECTOR_LOSS_COLUMNS.values()) if name in self.groups]
        more = [*tried, *([pl.struct(of_vectors).alias("vectors")] if of_vectors else [])]
        groups = self.groups.select(*_GROUP_COLUMNS, *more, "map").to_dicts()
        first_with: dict[int, int] = {}
        for position, group in enumerate(groups):
            # A map is written once. Later groups that share it give the position of the first.
            first = first_with.setdefault(number := group["map"], position)
            group["map"] = None if number == 0 else maps[number] if first == position else first
        return {
            "format": FORMAT,
            "format_version": VERSION,
            "method": self.method,
            "layout": _write_layout(self.score_source),
            "by": self.by,
            **({"enum_keys": self.enum_keys} if self.enum_keys else {}),
            "pooled": maps[0],
            "groups": groups,
        }

    @classmethod
    def from_document(cls, document: Any, name: str) -> Self:
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise CalframeError(f"{quote(name)} is not a calframe recalibrator. Make one with calframe fit.")
        version = document.get("format_version")
        if isinstance(version, int) and version > VERSION:
            raise CalframeError(
                f"{quote(name)} has format version {version}, and this calframe reads up to version {VERSION}. "
                "A newer calframe wrote it: upgrade."
            )
        try:
            # Not strictly, since JSON can hold an infinite loss only as text.
            return cls._from_stored(msgspec.convert(document, _StoredFile, strict=False))
        except (KeyError, TypeError, ValueError, msgspec.ValidationError, pl.exceptions.PolarsError) as error:
            what = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error).split("\n")[0]
            raise CalframeError(f"The recalibrator {quote(name)} is damaged ({what}). Fit it again.") from error

    @classmethod
    def _from_stored(cls, stored: _StoredFile) -> Self:
        method = stored.method
        own = {at: group.map for at, group in enumerate(stored.groups) if isinstance(group.map, dict)}
        maps, numbers = _read_maps([stored.pooled, *own.values()], method), {at: n for n, at in enumerate(own, 1)}
        keys = {tuple(group.key) for group in stored.groups}
        _expect(len(keys) == len(stored.groups) and set(map(len, keys)) == {len(stored.by)}, "the groups' keys")
        places = (at if at in own else group.map for at, group in enumerate(stored.groups))
        groups = pl.DataFrame(
            {name: [getattr(group, name) for group in stored.groups] for name in _GROUP_COLUMNS}, _GROUP_COLUMNS
        )
        groups = groups.with_columns(map=pl.Series([0 if at is None else numbers[at] for at in places]))  # type: ignore[index]
        if of_vectors := [name for name in ALL_FIGURES if name in stored.groups[0].vectors]:
            figures = [group.vectors for group in stored.groups]
            groups = groups.with_columns(pl.DataFrame(figures, dict.fromkeys(of_vectors, pl.Float64)))
        if method == AUTO:
            tried = [group.tried for group in stored.groups]
            groups = groups.with_columns(
                pl.DataFrame(tried, dict.fromkeys(LOSS_COLUMNS, pl.Float64)).rename(LOSS_COLUMNS)
            )
        source = _read_layout(stored.layout, method)
        widths = set(maps["biases"].drop_nulls().list.len()) if "biases" in maps else set()
        _expect(
            not widths or (widths == {stored.layout.width} and (source.is_classwise or source.whole_vector)),
            "a map's classes",
        )
        _expect(source.exact_logits or "logits" not in maps or not maps["logits"].count(), "a map's knots")
        return cls(method, source, stored.by, groups, maps, stored.enum_keys)


def select_formulas(columns: Iterable[str], formulas: Mapping[str, StoredFormula]) -> dict[str, StoredFormula]:
    """The formulas that these columns need, directly or through others, in their order."""
    needed, kept = set(columns), {}
    for name, formula in reversed(list(formulas.items())):
        if name in needed:
            kept[name] = formula
            needed |= set(() if formula is None else Derive(formula, name).inputs)
    return dict(reversed(kept.items()))


def report_parameters(method: str) -> list[str]:
    """A method's parameters that are single numbers.

    Those of auto differ from group to group, and are only in the file.
    """
    parameters = {} if method in (AUTO, DIRICHLET.name) else STORED_METHODS[method].parameters
    return [name for name, dtype in parameters.items() if dtype.is_float()]


def _read_maps(found: list[_StoredMap], method: str) -> pl.DataFrame:
    methods = list(STORED_METHODS.values()) if method == AUTO else [STORED_METHODS[method]]
    schema = {name: dtype for each in methods for name, dtype in each.parameters.items()}
    schema |= dict.fromkeys(ENDS, pl.Float64())
    maps = pl.DataFrame({name: [each.get(name) for each in found] for name in schema}, schema)
    names = [STORED_METHODS[str(each["method"])].name if method == AUTO else method for each in found]
    maps = maps.with_columns(method=pl.Series(names))
    is_valid = pl.any_horizontal((pl.col("method") == each.name) & each.is_valid for each in methods)
    has_ends = pl.all_horizontal(pl.col(ENDS).is_between(0, 1, closed="none"))
    is_valid &= has_ends | pl.all_horizontal(pl.col(ENDS).is_null())
    _expect(maps.select(is_valid.fill_null(False).all()).item(), "a map's parameters")
    return maps


def adapt_to_new_rows(step: Step) -> Step:
    """A fit's step as `apply` needs it. New rows have no labels, and their vectors must be as long as the fit's."""
    if not isinstance(step, VectorStep):
        return step
    return type(step)(
        replace(step.vectors, labels=(), gives_enum=False), width=None if step.vectors.ragged else step.length.get()
    )


def _write_layout(score_source: ScoreSource) -> dict[str, Any]:
    step, formulas = score_source.last_step, score_source.derive or {}
    document: dict[str, Any] = {"kind": "score", "columns": [] if score_source.score is None else [score_source.score]}
    if isinstance(step, VectorStep):
        vectors, kind = step.vectors, next(name for name, cls in _VECTOR_STEPS.items() if type(step) is cls)
        document = {"kind": kind, "columns": vectors.columns, "logits": vectors.logits, "classes": vectors.classes}
        document |= {"width": step.width, "pattern": vectors.pattern, "whole_vector": score_source.whole_vector}
        document |= {"ragged": True} if vectors.ragged else {}
        document |= {"models": score_source.steps[0].inputs} if score_source.steps[1:] else {}
    elif step:
        document = {"kind": "sigmoid" if isinstance(step, Sigmoid) else "models", "columns": step.inputs}
    stack = score_source.stack_step
    document |= {"model_key": stack.key} if stack and stack.key != "model" else {}
    if formulas:
        document["derive"] = {name: sql if isinstance(sql, str) else None for name, sql in formulas.items()}
    return document | ({"exact_logits": True} if score_source.exact_logits else {})


def _read_layout(layout: _StoredLayout, method: str) -> ScoreSource:
    kind, columns, classes = layout.kind, layout.columns, layout.classes
    score_source = ScoreSource("score", derive=layout.derive, exact_logits=layout.exact_logits)
    if kind == "score":
        return replace(score_source, score=next(iter(columns), None))
    _expect(columns, "the layout's columns")
    if kind in ("sigmoid", "models"):
        step = Sigmoid(columns[0]) if kind == "sigmoid" else StackModels(columns, layout.model_key)
        return replace(score_source, steps=(step,))
    _expect(layout.logits is not None and (layout.ragged or (layout.width or 0) > 0), "the layout")
    _expect(classes is None or layout.ragged or len(classes) == layout.width, "the layout's classes")
    vectors = Vectors(columns, bool(layout.logits), (), classes, pattern=layout.pattern, ragged=layout.ragged)
    stack = (StackModels(layout.models, layout.model_key, columns[0]),) if layout.models else ()
    whole = method in WHOLE_VECTOR_METHODS and kind == "top_label" and layout.whole_vector
    return replace(score_source, steps=(*stack, _VECTOR_STEPS[kind](vectors, width=layout.width)), whole_vector=whole)


def _expect(condition: object, what: str) -> None:
    """Raise if a part of a stored file is not as it must be. The caller says that the file is damaged."""
    if not condition:
        raise ValueError(f"cannot read {what}")

"""A classifier's probability or logit vectors, and the labels that go with them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from calframe.adapters.patterns import endings, is_pattern, matching_columns
from calframe.core.columns import col, is_text
from calframe.core.rules import Rule
from calframe.errors import CalframeError, listed, option, shown

_FLOATS = pl.List(pl.Float64)


@dataclass(frozen=True)
class Vectors:
    """Where the vectors are: one list column, a column a class, or one number for the second of two classes."""

    columns: tuple[str, ...]
    logits: bool
    label: str | None
    classes: tuple[str, ...] | tuple[int, ...] | None = None
    """None where a class is just its position."""
    width: int | None = None
    """None until a list column's first rows have been seen."""
    positional: bool = True
    """False where only column names gave the classes, so that their order says nothing about integer labels."""
    pattern: str | None = None
    """What found the columns, if a pattern did."""

    @classmethod
    def of(
        cls,
        schema: pl.Schema,
        probs: str | Sequence[str] | None,
        logits: str | Sequence[str] | None,
        label: str | None,
        classes: Sequence[str] | Sequence[int] | None,
    ) -> Self:
        wanted = probs if logits is None else logits
        if wanted is None or (probs is not None and logits is not None):
            raise CalframeError("Give the class vectors as either probs or logits.")
        columns = matching_columns(wanted, schema, besides=[label] if label else [])
        names = None if classes is None else _class_names(classes.split(",") if isinstance(classes, str) else classes)
        if len(columns) > 1:
            columns, names = _wide_classes(columns, _class_names(endings(columns, wanted)), names)
        pattern = wanted if isinstance(wanted, str) and is_pattern(wanted, schema) else None
        vectors = cls(
            tuple(columns),
            logits is not None,
            label,
            names,
            len(names) if names else None,
            classes is not None,
            pattern,
        )
        vectors.values(schema)
        return vectors

    @property
    def name(self) -> str:
        return self.columns[0] if len(self.columns) == 1 else f"{self.columns[0]} … {self.columns[-1]}"

    @property
    def description(self) -> str:
        return f"the softmax of {self.name}" if self.logits else self.name

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.columns, *([self.label] if self.label else []))

    @property
    def named(self) -> bool:
        return self.classes is not None and isinstance(self.classes[0], str)

    def primed(self, frame: pl.LazyFrame) -> Self:
        if self.width is not None:
            return self
        lengths = frame.head(64).select(self.values(frame.collect_schema()).list.len()).collect().to_series()
        usual = lengths.filter(lengths > 0).mode()
        return replace(self, width=int(usual.sort()[-1]) if len(usual) else None)

    def values(self, schema: pl.Schema) -> pl.Expr:
        """The vectors as a list column of floats."""
        first, dtype = col(self.columns[0]), schema[self.columns[0]]
        if len(self.columns) > 1 and not any(schema[column].is_nested() for column in self.columns):
            return pl.concat_list(col(column).cast(pl.Float64, strict=False) for column in self.columns)
        if is_text(dtype):
            # As pandas and NumPy print a vector into a CSV cell.
            return first.cast(pl.String).str.extract_all(r"[^\s,;\[\]()]+").cast(_FLOATS, strict=False)
        if dtype.is_numeric():
            second = first.cast(pl.Float64)
            # Beyond ±800 the sigmoid is exactly 0 or 1 anyway, and infinity would make the softmax NaN.
            return pl.concat_list((pl.lit(0.0), second.clip(-800, 800)) if self.logits else (1 - second, second))
        if (
            len(self.columns) == 1
            and isinstance(dtype, pl.List | pl.Array)
            and (dtype.inner.is_numeric() or dtype.inner == pl.Null)
        ):
            return first.cast(pl.List(dtype.inner) if dtype.inner in (pl.Float32, pl.Float64) else _FLOATS)
        raise CalframeError(
            f"Column {shown(self.name)} holds {dtype}. Class vectors are one list of numbers a row, "
            "or one column a class."
        )

    def truth(self, schema: pl.Schema) -> pl.Expr:
        """The position of each row's label; null where it is no class."""
        assert self.label is not None
        label, dtype = col(self.label), schema[self.label]
        if dtype.is_nested():
            raise CalframeError(
                f"Column {shown(self.label)} holds {dtype}. Give one label a row, not a one-hot vector."
            )
        if is_text(dtype):
            label = label.cast(pl.String)
        if self.named and (is_text(dtype) or dtype == pl.Boolean):
            names = [str(name).lower() if dtype == pl.Boolean else name for name in self.classes or ()]
            return label.cast(pl.String).replace_strict(names, range(len(names)), default=None, return_dtype=pl.Int64)
        number = label.cast(pl.Float64, strict=False)
        whole = pl.when(number == number.floor()).then(number.cast(pl.Int64, strict=False))
        if self.classes and not self.named:
            return whole.replace_strict(self.classes, range(len(self.classes)), default=None, return_dtype=pl.Int64)
        if self.named and not self.positional:
            raise CalframeError(
                f"The columns name the classes {listed(self.classes or ())}, but {shown(self.label)} holds numbers. "
                f"Say which class is 0, 1, … by listing them in that order in {option('classes')}."
            )
        return pl.when(whole.is_between(0, (self.width or 2**62) - 1)).then(whole)

    def class_at(self, position: pl.Expr) -> pl.Expr:
        return (
            position.cast(pl.Int64)
            if self.classes is None
            else pl.lit(pl.Series(self.classes)).gather(position, null_on_oob=True)
        )

    def masses(self, values: pl.Expr, top: pl.Expr) -> pl.Expr:
        """Float64 lists in proportion to the probabilities, with NaN for a missing entry."""
        if not self.logits:
            return values.cast(_FLOATS).list.eval(pl.element().fill_null(math.nan))
        return (values.cast(_FLOATS) - top).list.eval(pl.element().fill_null(math.nan).exp())

    def sound(self, values: pl.Expr, total: pl.Expr) -> pl.Expr:
        """Whether a vector keeps every rule, given the total of its masses."""
        shaped = self._right_length(values) & total.is_finite()
        return shaped if self.logits else shaped & self._sums_to_one(values, total) & (values.list.min() >= 0)

    def rules(self, schema: pl.Schema) -> list[Rule]:
        values, name = self.values(schema), self.name
        total = self.masses(values, values.list.max().cast(pl.Float64)).list.sum()
        length, start = values.list.len(), values.list.head(8)
        numbers = "hold no null, NaN or infinity" + (" (−inf is allowed beside other values)" if self.logits else "")
        rules = [
            Rule(name, numbers, start, total.is_finite()),
            Rule(
                name,
                f"have the same length in every row, {self._length_wanted()}",
                length,
                self._right_length(values) | values.is_null(),
            ),
        ]
        if not self.logits:
            advice = f"If these are logits or log-probabilities, pass them as {option('logits')}."
            least, reported = values.list.min(), ~total.is_finite().fill_null(False)
            rules.append(Rule(name, "hold no negative probability", least, (least >= 0) | reported, advice))
            rules.append(Rule(name, "sum to about 1", total, self._sums_to_one(values, total) | reported, advice))
        if self.label:
            known = (
                f"the classes {listed(self.classes)}" if self.classes else f"the classes 0 to {(self.width or 1) - 1}"
            )
            advice = f"{option('classes')} names the vector's positions, in order."
            rules.append(
                Rule(self.label, f"hold one of {known}", col(self.label), self.truth(schema).is_not_null(), advice)
            )
        return rules

    def _length_wanted(self) -> str:
        if self.width == 1:
            return "and 2 or more (save a single output as a plain number)"
        return f"{self.width} as {'there are classes' if self.classes else 'in the first rows'}"

    def _right_length(self, values: pl.Expr) -> pl.Expr:
        length = values.list.len()
        return (length > 1) & (length == self.width) if self.width else length > 1

    @staticmethod
    def _sums_to_one(values: pl.Expr, total: pl.Expr) -> pl.Expr:
        # Room for probabilities rounded to two decimals, or to half precision.
        return (total - 1).abs() <= (values.list.len() * 0.005).clip(0.01, 0.05) + 1e-9


def _class_names(names: Sequence[str] | Sequence[int]) -> tuple[str, ...] | tuple[int, ...]:
    texts = tuple(str(name).strip() for name in names)
    numbers = tuple(int(text) for text in texts if re.fullmatch(r"-?\d{1,18}", text))
    if len(set(texts)) != len(texts) or len(texts) < 2:
        raise CalframeError(f"There must be two or more classes, each named once; got {listed(texts)}.")
    return numbers if len(set(numbers)) == len(texts) else texts


def _wide_classes(
    columns: list[str], own: tuple[str, ...] | tuple[int, ...], given: tuple[str, ...] | tuple[int, ...] | None
) -> tuple[list[str], tuple[str, ...] | tuple[int, ...]]:
    """Put a column a class in order. A column's ending is its class, wherever it stands in the file."""
    by_class = dict(zip(own, columns, strict=True))
    if given and set(given) == set(own):
        return [by_class[name] for name in given], given
    ordered = _class_names(sorted(own)) if isinstance(own[0], int) else own
    if given and len(given) != len(columns):
        raise CalframeError(f"{len(given)} classes were named for the {len(columns)} columns {listed(columns)}.")
    return [by_class[name] for name in ordered], given or ordered

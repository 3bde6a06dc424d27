"""A classifier's probability or logit vectors, and the labels that go with them."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeAlias

import polars as pl

from calframe.core.columns import col, sql_name
from calframe.core.rules import Fault, Rule
from calframe.layouts.agreement import label_or_null
from calframe.layouts.layout import AdvisedRule, Named
from calframe.layouts.patterns import distinct_endings, is_pattern, match_columns
from calframe.layouts.vector_formats import FLOATS, as_label_lists, as_lists, holds_records, split_printed_vector
from calframe.messages.errors import CalframeError, quote, quote_list, spell_option
from calframe.messages.suggestions import DROP, Fix
from calframe.values.class_names import as_position, categories_of, find_class, list_spelled_numbers
from calframe.values.keys import is_text
from calframe.values.missing_labels import is_mark
from calframe.values.text import as_float
from calframe.values.truth import as_outcome

MOST_SPELLED = 30
"""A suggestion spells out fewer classes than this."""
Classes: TypeAlias = tuple[str, ...] | tuple[int, ...]


@dataclass(frozen=True)
class Vectors:
    """Where the class vectors are: in one list column, in a column for each class, or as one number for the
    second of two classes.
    """

    columns: tuple[str, ...]
    logits: bool
    labels: tuple[str, ...] = ()
    """The columns of the truth: one of classes or of one-hot vectors, or a one-hot column for each class."""
    classes: Classes | None = None
    """The class at each position. None where a class is just its position."""
    positional: bool = True
    """Whether a numeric label may be taken as a position. It may not if only the columns' names gave the classes."""
    pattern: str | None = None
    """The pattern that found the columns, if one did."""
    ragged: bool = False
    """Whether each row has its own number of classes."""
    by_position: bool | None = None
    """Whether an Enum label goes by its categories' positions, and not by their names. None lets the names decide."""
    gives_enum: bool = False
    """Whether the classes are the label's categories, so that a predicted class has the label's type."""

    @classmethod
    def of(cls, named: Named, schema: pl.Schema, *, stacked: bool = False) -> Self:
        """From the options.

        With `stacked`, several columns of lists are a model each, and the first stands for them all.
        """
        wanted = named.get("probs") or named["logits"]
        labels = match_columns(named["label"], schema) if "label" in named else []
        columns = match_columns(wanted, schema, besides=labels)
        pattern = wanted[0] if len(wanted) == 1 and is_pattern(wanted[0], schema) else None
        if pattern and any(schema[name].is_numeric() for name in columns):
            # tidymodels puts its `.pred_class` among the probabilities.
            columns = [name for name in columns if schema[name].is_numeric() or not re.search("class$|label$", name)]
        if stacked and all(schema[name].is_nested() for name in columns):
            columns = columns[:1]
        given = named.get("classes")
        if given is None and len(labels) == 1 and holds_records(schema[columns[0]]):
            given = categories_of(schema[labels[0]]) or None
        names = None if given is None else parse_classes(list_classes(given))
        class_of: dict[str, str | int] = {}
        if len(columns) > 1:
            class_of = dict(zip(columns, parse_classes(distinct_endings(columns, pattern or wanted)), strict=True))
            columns, names = _order_class_columns(
                columns, parse_classes(distinct_endings(columns, pattern or wanted)), names
            )
        if len(labels) > 1:
            by_position = range(len(labels)) if names is None else ()
            labels = _order_label_columns(
                labels, named["label"], [class_of.get(name) for name in columns], names or by_position
            )
        vectors = cls(
            tuple(columns), "logits" in named, tuple(labels), names, given is not None, pattern, "ragged" in named
        )
        # This raises now if the columns hold no vectors.
        vectors.values(schema)
        return vectors

    @property
    def name(self) -> str:
        return self.columns[0] if len(self.columns) == 1 else f"{self.columns[0]} … {self.columns[-1]}"

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.columns, *self.labels)

    @property
    def has_named_classes(self) -> bool:
        return self.classes is not None and isinstance(self.classes[0], str)

    def options_as(self, role: str) -> Named:
        """The options that name these columns as `probs` or as `logits`."""
        columns = self.pattern or (list(self.columns) if self.columns[1:] else self.columns[0])
        return {"probs": None, "logits": None, role: columns}

    def values(self, schema: pl.Schema) -> pl.Expr:
        """The vectors as a list column of floats."""
        first, dtype = col(self.columns[0]), schema[self.columns[0]]
        if len(self.columns) == 1 and dtype.is_numeric():
            second = first.cast(pl.Float64)
            # Beyond this the sigmoid is exactly 0 or 1 anyway, and infinity would make the softmax NaN.
            return pl.concat_list((pl.lit(0.0), second.clip(-800, 800)) if self.logits else (1 - second, second))
        return as_lists(self.columns, schema, self.classes or ())

    def label_position(self, schema: pl.Schema, width: pl.Expr) -> pl.Expr:
        """The position of each row's label; null where it is not a class."""
        label, dtype = col(self.labels[0]), schema[self.labels[0]]
        if len(self.labels) > 1 or dtype.is_nested():
            return _one_hot_position(as_label_lists(self.labels, schema), width)
        if self.goes_by_position(dtype):
            return self._position_of(as_position(label), pl.Int64(), width)
        if not is_text(dtype):
            return self._position_of(label, dtype, width)
        label = label.cast(pl.String)
        printed = split_printed_vector(pl.when(label.str.starts_with("[")).then(label)).list.eval(
            as_outcome(pl.element())
        )
        return pl.coalesce(self._position_of(label, dtype, width), _one_hot_position(printed, width))

    def goes_by_position(self, label_type: pl.DataType) -> bool:
        """Whether a label of this type is an Enum whose names are not the vectors' classes."""
        names = categories_of(label_type)
        if not names or self.by_position is not None:
            return bool(names and self.by_position)
        if self.classes is None:
            return True
        if self.has_named_classes:
            return self.positional and all(find_class(str(each), names) is None for each in self.classes)
        are_positions = self.positional or self.classes == tuple(range(len(self.classes)))
        return are_positions and not set(list_spelled_numbers(names)) <= set(self.classes)

    def _position_of(self, label: pl.Expr, dtype: pl.DataType, width: pl.Expr) -> pl.Expr:
        if self.has_named_classes and (is_text(dtype) or dtype == pl.Boolean):
            names = [str(name).lower() if dtype == pl.Boolean else name for name in self.classes or ()]
            return label.cast(pl.String).replace_strict(names, range(len(names)), default=None, return_dtype=pl.Int64)
        number = as_float(label, dtype, as_outcome)
        whole = pl.when(number == number.floor()).then(number.cast(pl.Int64, strict=False))
        if self.classes and not self.has_named_classes:
            return whole.replace_strict(self.classes, range(len(self.classes)), default=None, return_dtype=pl.Int64)
        if self.has_named_classes and not self.positional:
            raise CalframeError(
                f"The columns name the classes {quote_list(self.classes or ())}, "
                f"but {quote(self.labels[0])} holds numbers. "
                f"Say which class is 0, 1, … by listing them in that order in {spell_option('classes')}."
            )
        return pl.when((whole >= 0) & (whole < width)).then(whole)

    def class_at(self, position: pl.Expr) -> pl.Expr:
        if self.classes is None:
            return position.cast(pl.Int64)
        classes = pl.Series(self.classes, dtype=pl.Enum(map(str, self.classes)) if self.gives_enum else None)
        return position.replace_strict(range(len(classes)), classes, default=None, return_dtype=classes.dtype)

    def masses(self, values: pl.Expr, top: pl.Expr) -> pl.Expr:
        """Float64 lists in proportion to the probabilities, with NaN for a missing entry."""
        if not self.logits:
            return values.cast(FLOATS).list.eval(pl.element().fill_null(math.nan))
        return (values.cast(FLOATS) - top).list.eval(pl.element().fill_null(math.nan).exp())

    def is_valid(self, values: pl.Expr, total: pl.Expr, width: pl.Expr) -> pl.Expr:
        """Whether a vector keeps every rule, given the total of its masses."""
        shaped = (width > 1) & (values.list.len() == width) & total.is_finite()
        return shaped if self.logits else shaped & is_distribution(values, total)

    def rules(self, schema: pl.Schema, usual: int | None) -> list[Rule]:
        """The same conditions, each with its message.

        `usual` is the length that every vector must have, if there is one.
        """
        values, name = self.values(schema), self.name
        total = self.masses(values, values.list.max().cast(pl.Float64)).list.sum()
        length = values.list.len()
        width = length if usual is None else pl.lit(usual)
        numbers = "hold no null, NaN or infinity" + (" (−inf is allowed beside other values)" if self.logits else "")
        wanted = f"{usual} as {'there are classes' if self.classes else 'in the first rows'}"
        wanted = wanted if (usual or 0) > 1 else "and 2 or more (a single output must be a plain number, not a list)"
        shaped = ((width > 1) & (length == width)) | values.is_null()
        rules = [
            Rule(name, numbers, values.list.head(8), total.is_finite()),
            AdvisedRule(
                name, f"have the same length in every row, {wanted}", length, shaped, partial(_advise_on_lengths, self)
            ),
        ]
        if not self.logits:
            least, reported = values.list.min(), ~total.is_finite().fill_null(False)
            rules.append(
                AdvisedRule(
                    name,
                    "hold no negative probability",
                    least,
                    (least >= 0) | reported,
                    partial(_advise_on_signs, self),
                )
            )
            summed = _sums_to_one(values, total) | reported | (least < 0)
            rules.append(AdvisedRule(name, "sum to about 1", total, summed, partial(_advise_on_totals, self)))
        if self.labels:
            label, known = self.labels[0], self.label_position(schema, width).is_not_null() | values.is_null()
            if len(self.labels) > 1 or schema[label].is_nested():
                advice = Fix("Perhaps a row can have several classes or none", {"multilabel": True})
                return [
                    *rules,
                    AdvisedRule(label, "be one-hot", as_label_lists(self.labels, schema).list.head(8), known, advice),
                ]
            classes = quote_list(self.classes) if self.classes else f"0 to {usual - 1 if usual else 'the last'}"
            # Rows with no label may be dropped. Dropping those of an unknown class would remove that class.
            present = label_or_null(col(label), schema[label]).is_not_null() & ~is_mark(col(label), schema[label])
            to_name = f"{spell_option('classes')} names the vector's positions, in order."
            rules += [
                AdvisedRule(label, "hold a label", col(label), known | present, DROP),
                AdvisedRule(
                    label, f"hold one of the classes {classes}", col(label), known | ~present, lambda _: to_name
                ),
            ]
        return rules


def has_vectors(named: Named, schema: pl.Schema) -> bool:
    """Whether the options name class vectors, as opposed to a single probability or logit in each row."""
    columns = named.get("probs") or named.get("logits")
    if not columns or {"classwise", "multilabel"} & set(named):
        return bool(columns)
    return len(columns) > 1 or not schema.get(columns[0], pl.String()).is_numeric()


def _one_hot_position(hot: pl.Expr, width: pl.Expr) -> pl.Expr:
    one_hot = (hot.list.sum() == 1) & (hot.list.max() == 1) & (hot.list.min() == 0) & (hot.list.len() == width)
    return pl.when(one_hot).then(hot.list.arg_max().cast(pl.Int64))


def is_distribution(values: pl.Expr, total: pl.Expr) -> pl.Expr:
    return _sums_to_one(values, total) & (values.list.min() >= 0)


def list_classes(given: str | Iterable[object]) -> tuple[str, ...]:
    """The names in the option `classes`, which may be one text with commas."""
    return tuple(str(name).strip() for name in (given.split(",") if isinstance(given, str) else given))


def parse_classes(names: Sequence[str] | Sequence[int]) -> Classes:
    """Class names as given, or as integers if they all are."""
    texts = tuple(str(name).strip() for name in names)
    numbers = tuple(int(text) for text in texts if re.fullmatch(r"-?\d{1,18}", text))
    if len(set(texts)) != len(texts) or len(texts) < 2:
        raise CalframeError(f"There must be two or more classes, each named once; got {quote_list(texts)}.")
    return numbers if len(set(numbers)) == len(texts) else texts


def _sums_to_one(values: pl.Expr, total: pl.Expr) -> pl.Expr:
    return (total - 1).abs() <= rounding_allowance(values.list.len())


def rounding_allowance(classes: pl.Expr) -> pl.Expr:
    """How far from 1 so many probabilities may sum, if they were rounded to two decimals or to half precision."""
    return (classes * 0.005).clip(0.01, 0.05) + 1e-9


def _advise_on_lengths(vectors: Vectors, fault: Fault) -> str | Fix:
    if vectors.gives_enum and fault.lowest == fault.highest:
        listed = f"{quote(vectors.labels[0])} lists the classes {quote_list(vectors.classes or (), 6)}."
        return f"{listed} Name the vectors' own classes, in order, with {spell_option('classes')}."
    return "" if fault.highest == 1 else Fix("Perhaps each row has its own number of choices", {"ragged": True})


def _advise_on_signs(vectors: Vectors, fault: Fault) -> str | Fix:
    return "" if fault.has_only_strays else Fix("They may be logits or log-probabilities", vectors.options_as("logits"))


def _advise_on_totals(vectors: Vectors, fault: Fault) -> str | Fix:
    if fault.has_only_strays:
        return ""
    if abs((fault.lowest or 0) - 100) < 5 and abs((fault.highest or 0) - 100) < 5:
        meaning = "If these are percentages, divide them by 100"
        formulas = {name: f"{sql_name(name)} / 100" for name in vectors.columns}
        return Fix(meaning, adds={"derive": formulas}) if len(formulas) < MOST_SPELLED else f"{meaning}."
    return Fix("A class's column may be missing. Or the data may be multi-label", {"multilabel": True})


def _order_label_columns(labels: list[str], wanted: Sequence[str], *orders: Sequence[object]) -> list[str]:
    """Sort one-hot columns by the first of these orders whose classes are the columns' endings."""
    by_class = dict(
        zip(map(str.casefold, distinct_endings(labels, wanted[0] if len(wanted) == 1 else labels)), labels, strict=True)
    )
    for order in orders:
        if sorted(classes := [str(each).casefold() for each in order]) == sorted(by_class):
            return [by_class[each] for each in classes]
    return labels


def _order_class_columns(columns: list[str], own: Classes, given: Classes | None) -> tuple[list[str], Classes]:
    """The columns in class order, and the classes. A column's ending is its class, wherever it stands in the file."""
    by_class = dict(zip(own, columns, strict=True))
    if given and set(given) == set(own):
        return [by_class[name] for name in given], given
    by_case = {str(name).casefold(): column for name, column in by_class.items()}
    if given and sorted(by_case) == sorted(str(name).casefold() for name in given):
        return [by_case[str(name).casefold()] for name in given], given
    ordered = parse_classes(sorted(own)) if isinstance(own[0], int) else own
    if given and len(given) != len(columns):
        raise CalframeError(f"{len(given)} classes were named for the {len(columns)} columns {quote_list(columns)}.")
    return [by_class[name] for name in ordered], given or ordered

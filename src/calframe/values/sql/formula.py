"""A formula, rewritten to suit the types and the values of a table's columns."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import polars as pl

from calframe.errors import CalframeError, quote
from calframe.values.keys import align_keys, is_numberlike, is_text
from calframe.values.numbers import CODE, is_measurement
from calframe.values.sql.constants import number_meant, number_sql, time_sql
from calframe.values.sql.syntax import Comparison, Constant, Sql, Use, quoted
from calframe.values.sql.text_sides import Side, side_for, times_of, value_of
from calframe.values.sql.typed import TypedFormula
from calframe.values.text import TEXT, Look, TextColumn
from calframe.values.truth import as_answer, as_boolean

_HELPER = "__calframe_operand_"


def columns_in(text: str) -> list[str]:
    sql = Sql(text)
    # polars would refuse some constants before they have their column's type.
    for comparison in sql.comparisons():
        for constant in comparison.constants if comparison.relation != "is" else ():
            sql.replace(constant.span, "''")
    return list(dict.fromkeys(sql.compile().meta.root_names()))


def columns_as_typed(text: str) -> list[str]:
    """Those whose spelling matters, so that a text file must give them as they were typed."""
    sql, found = Sql(text), []
    for comparison in sql.comparisons():
        name, constants = sql.column(comparison.operands[0]), comparison.constants
        is_quoted = any(each.kind == "text" for each in constants)
        may_be_version = comparison.relation != "ordered" and any(
            re.search(r"\.|^0\d", each.text) for each in constants
        )
        found += [name] if name and (is_quoted or (may_be_version and not is_measurement(name))) else []
    found += [name for at in sql.whole if (name := sql.column(range(at, at + 1))) and sql.use(at) == "text"]
    return [name for name in columns_in(text) if name in found]


def typed_sql(
    text: str,
    types: pl.Schema,
    look: Look,
    *,
    is_condition: bool,
    class_names: Callable[[str], Sequence[str]] = lambda column: (),
) -> TypedFormula:
    """`types` has the formula's columns. `look` is used only where text must be read as something else.

    `class_names` tells what a column's numbers stand for, so that a name can be compared with them.
    """
    return _Rewriter(Sql(text), types, look, class_names).rewrite(is_condition)


@dataclass(eq=False)
class _Rewriter:
    sql: Sql
    types: pl.Schema
    look: Look
    class_names: Callable[[str], Sequence[str]]
    helpers: dict[str, pl.Expr] = field(default_factory=dict)
    _texts: dict[str, TextColumn] = field(default_factory=dict)

    def rewrite(self, is_condition: bool) -> TypedFormula:
        sql, comparisons = self.sql, self.sql.comparisons()
        compared = [side for each in comparisons for side in each.operands]
        spans = [range(at, at + 1) for at in sql.whole]
        columns = [span for span in spans if sql.column(span) in self.types]
        if len(spans) == 1 and not is_condition:
            # A plain copy of a column keeps its values as they are.
            return TypedFormula(sql.compile())
        for span in columns:
            self._read_column(span, is_compared=span in compared)
        for span in spans:
            self._divide_exactly(span, columns)
        for comparison in comparisons:
            self._compare(comparison)
        return TypedFormula(sql.compile(), self.types, self.helpers)

    def _read_column(self, span: range, is_compared: bool) -> None:
        sql, dtype = self.sql, self.types[self._name(span)]
        use = "kept" if is_compared else sql.use(span.start)
        if sql.is_day_of(span.start) and (time := self._as_time(span)) is not None:
            self._put(range(span.start - 2, span.stop + 1), time.dt.date())
        elif use == "text":
            if (
                dtype.is_integer()
                and sql.is_matched_with_letters(span.start)
                and (names := self.class_names(self._name(span)))
            ):
                self._put(span, sql.compile(span).replace_strict(range(len(names)), names, default=None))
            elif is_numberlike(dtype) or is_text(dtype):
                sql.replace(span, f"CAST({sql.written(span)} AS VARCHAR)")
        elif dtype.is_float() and "'nan'" not in sql.text.lower():
            # polars takes NaN for greater than any number. Here it is missing, unless the formula asks for it.
            sql.replace(span, f"NULLIF({sql.written(span)}, CAST('NaN' AS DOUBLE))")
        elif is_text(dtype) and not is_compared:
            value = self._meaning_of_text(span, use)
            self._put(span, sql.compile(span).cast(pl.String) if value is None and dtype != pl.String else value)
        elif getattr(dtype, "time_zone", None) and sql.cast_type(span.start) in ("date", "time"):
            # polars would give the day in UTC.
            self._put(span, sql.compile(span).dt.replace_time_zone(None))

    def _meaning_of_text(self, span: range, use: Use) -> pl.Expr | None:
        column = self._text(span)
        if use == "present":
            return column.present
        if use == "truth" and column.has(as_boolean(TEXT).is_not_null()):
            return as_boolean(column.text)
        return value_of(column, self._name(span)) if use == "value" and not self._is_concatenated(span) else None

    def _is_concatenated(self, span: range) -> bool:
        """polars joins text with +, which is what it must mean beside a word, or between codes such as 007."""
        for step in (-1, 1):
            other = range(span.start + 2 * step, span.stop + 2 * step)
            if self.sql.word(span.start + step) != "+" or other.start not in self.sql.whole:
                continue
            if constant := self.sql.constant(other):
                if constant.kind == "text":
                    return True
            elif is_text(self.types.get(self.sql.column(other) or "", pl.Null())):
                sides = [TextColumn(pl.col(self._name(each)), self.look) for each in (span, other)]
                if any(not each.holds_numbers or each.sample.str.contains(CODE).any() for each in sides):
                    return True
        return False

    def _as_time(self, span: range) -> pl.Expr | None:
        name, dtype = self._name(span), self.types[self._name(span)]
        if is_text(dtype) and (dates := self._text(span).dates):
            return times_of(self._text(span), dates, name)
        return self.sql.compile(span) if dtype in (pl.Date, pl.Datetime) else None

    def _divide_exactly(self, span: range, columns: Sequence[range]) -> None:
        """polars multiplies by a constant's reciprocal, so that 95 / 100 is over 0.95. A column it divides by."""
        sql, divisor = self.sql, self.sql.constant(span)
        before = [each for each in columns if each.start < span.start]
        if before and sql.word(span.start - 1) == "/" and divisor and divisor.kind == "number":
            zero = f"0 * CAST({sql.written(before[-1])} IS NULL AS DOUBLE)"
            sql.replace(span, f"(CAST({divisor.text} AS DOUBLE) + {zero})")

    def _compare(self, comparison: Comparison) -> None:
        first, *others = comparison.operands
        if others:
            self._compare_operands(comparison)
        if comparison.constants and (dtype := self._dtype(first)) is not None:
            self._compare_with_constants(first, dtype, comparison)

    def _compare_operands(self, comparison: Comparison) -> None:
        spans = comparison.operands
        types = [self._dtype(span) for span in spans]
        texts = [span for span, dtype in zip(spans, types, strict=True) if dtype is not None and is_text(dtype)]
        if None in types or (len(set(types)) == 1 and types[0] == pl.Enum):
            return
        others = [dtype for dtype in types if dtype is not None and not is_text(dtype)]
        columns = [self._text(span) for span in texts]
        if comparison.relation == "ordered" or (
            all(each.is_temporal() for each in others) and all(each.dates for each in columns)
        ):
            for span, column in zip(texts, columns, strict=True):
                self._put(span, value_of(column, self._name(span)))
        elif all(each.holds_truth for each in columns):
            for span, column in zip(texts, columns, strict=True):
                self._put(span, as_boolean(column.text) if others else as_answer(column.text))
        sides = [(self.sql.compile(span), self._dtype(span) or pl.Null()) for span in spans]
        are_times = all(dtype in (pl.Date, pl.Datetime) for _, dtype in sides)
        are_labels = comparison.relation != "ordered" and any(is_text(dtype) for _, dtype in sides)
        if are_labels or (are_times and len({dtype for _, dtype in sides}) > 1):
            for span, value in zip(spans, align_keys(*sides), strict=True):
                self._put(span, value)

    def _compare_with_constants(self, span: range, dtype: pl.DataType, comparison: Comparison) -> None:
        sql, name, relation = self.sql, self._name(span), comparison.relation
        constants = [each for each in comparison.constants if each.kind != "null"]
        words = [each for each in constants if each.kind == "text" and not each.text.isdigit()]
        classes = self.class_names(name) if words and dtype.is_integer() else ()
        for constant in (each for each in words if each.text in classes):
            sql.replace(constant.span, str(classes.index(constant.text)))
            constants.remove(constant)
        holds_numbers = is_numberlike(dtype) and dtype != pl.Null and relation != "is"
        if holds_numbers and not self._fit_numbers(constants, name, dtype, comparison):
            self._put(span, sql.compile(span).cast(pl.String))
            dtype = pl.String()
        side = Side()
        if is_text(dtype) and (constants or relation == "is") and not _is_in_own_terms(dtype, constants):
            side = side_for(self._text(span), name, relation, comparison.constants)
            self._put(span, side.value)
            dtype = self._dtype(span) or dtype
            if is_numberlike(dtype) and relation != "is":
                self._fit_numbers(constants, name, dtype, comparison)
        for constant, text in zip(constants, side.texts or (), strict=False):
            sql.replace(constant.span, quoted(text))
        if dtype in (pl.Date, pl.Datetime) and constants:
            for constant in constants:
                sql.replace(constant.span, time_sql(constant, name, dtype, side.date_format))
            for each in comparison.operands if getattr(dtype, "time_zone", None) else ():
                sql.replace(each, f"CAST({sql.written(each)} AS TIMESTAMP)")

    def _fit_numbers(
        self, constants: Sequence[Constant], name: str, dtype: pl.DataType, comparison: Comparison
    ) -> bool:
        """Spell the constants as numbers. False if a word is among them, so that the sides must be compared as text."""
        numbers = [number_meant(each) for each in constants]
        words = [each.text for each, number in zip(constants, numbers, strict=True) if number is None]
        # `x <> 'unknown'` must go on working on the day when no x is unknown.
        if words and (
            comparison.relation == "ordered" or (comparison.relation == "equal" and len(words) == len(numbers))
        ):
            kind = "only true and false" if dtype == pl.Boolean else "only numbers"
            raise CalframeError(f"{quote(name)} holds {kind}, so it cannot be compared with {quote(words[0])}.")
        for constant, number in zip(constants, numbers, strict=True):
            if number is not None and not words and (constant.kind != "number" or dtype in (pl.Boolean, pl.Float32)):
                self.sql.replace(constant.span, number_sql(number, dtype))
        return not words

    def _name(self, span: range) -> str:
        return self.sql.column(span) or self.sql.original(span)

    def _dtype(self, span: range) -> pl.DataType | None:
        """None for what is no value, such as the ANY of `x = ANY(list)`. polars will judge the whole formula."""
        try:
            rows = TypedFormula(self.sql.compile(span), self.types, self.helpers)
            return rows.with_helpers(pl.LazyFrame(schema=self.types)).select(rows.expr).collect_schema().dtypes()[0]
        except (CalframeError, pl.exceptions.PolarsError):
            return None

    def _text(self, span: range) -> TextColumn:
        written = self.sql.written(span)
        if written not in self._texts:
            so_far = TypedFormula(self.sql.compile(span), self.types, dict(self.helpers))
            self._texts[written] = TextColumn(
                so_far.expr, lambda query: self.look(lambda rows: query(so_far.with_helpers(rows)))
            )
        return self._texts[written]

    def _put(self, span: range, value: pl.Expr | None) -> None:
        """Let a helper column stand for a span."""
        if value is not None:
            name = f"{_HELPER}{len(self.helpers)}"
            self.helpers[name] = value
            self.sql.replace(span, f'"{name}"')


def _is_in_own_terms(dtype: pl.DataType, constants: Sequence[Constant]) -> bool:
    """Whether an Enum is compared with its own categories, whose order then holds."""
    return (
        isinstance(dtype, pl.Enum)
        and bool(constants)
        and all(each.kind == "text" and each.text in dtype.categories for each in constants)
    )

"""A formula, rewritten to suit the types and the values of a table's columns."""

import re
from collections.abc import Sequence
from functools import partial

import polars as pl

from calframe.messages.errors import CalframeError, quote
from calframe.values.class_names import (
    as_position,
    categories_of,
    has_word_names,
)
from calframe.values.keys import align_keys, is_numberlike, is_text
from calframe.values.numbers import CODE, is_measurement
from calframe.values.sql.classes import compare_classes, refuse_rival_numbers
from calframe.values.sql.constants import parse_number, spell_number, spell_time
from calframe.values.sql.operands import Operands
from calframe.values.sql.syntax import Constant, Sql, SqlComparison, Use, spell_text
from calframe.values.sql.text_sides import (
    TextSide,
    holds_numbers,
    read_for_comparison,
    read_present,
    read_times,
    read_value,
)
from calframe.values.sql.typed import TypedFormula
from calframe.values.text import TEXT, RunQuery, TextColumn
from calframe.values.truth import as_answer, as_boolean, as_truth_numbers

_WIDE_INTEGERS = (pl.Int64, pl.UInt64, pl.Int128, pl.UInt128)
_UNQUOTED_DATE = r"(19|20)\d\d[-/]\d\d?[-/]\d\d?|\d\d?[-/]\d\d?[-/](19|20)\d\d"


def columns_in(text: str) -> list[str]:
    """The columns that a formula reads."""
    sql = Sql(text)
    # polars would refuse some constants before they have their column's type.
    for comparison in sql.comparisons():
        for constant in comparison.constants if comparison.relation != "is" else ():
            sql.replace(constant.span, "''")
    return list(dict.fromkeys(sql.compile().meta.root_names()))


def columns_needed_as_text(text: str) -> list[str]:
    """The formula's columns whose spelling matters, so that a text file must give them as they were typed."""
    sql, found = Sql(text), []
    for comparison in sql.comparisons():
        name, constants = sql.column(comparison.operands[0]), comparison.constants
        is_quoted = any(each.kind == "text" for each in constants)
        may_be_version = comparison.relation != "ordered" and any(
            re.search(r"\.|^0\d", each.text) for each in constants
        )
        found += [name] if name and (is_quoted or (may_be_version and not is_measurement(name))) else []
    found += [name for at in sql.positions if (name := sql.column(range(at, at + 1))) and sql.use_of(at) == "text"]
    return [name for name in columns_in(text) if name in found]


def fit_sql_to_types(text: str, types: pl.Schema, run_query: RunQuery, *, is_condition: bool) -> TypedFormula:
    """Compile SQL for columns of these `types`.

    `run_query` is used only where text must be read as something else.
    """
    return _Rewriter(Sql(text), types, run_query).rewrite(is_condition)


class _Rewriter(Operands):
    """Rewrites one formula: first its columns, then its divisions, then its comparisons."""

    def rewrite(self, is_condition: bool) -> TypedFormula:
        sql, comparisons = self.sql, self.sql.comparisons()
        compared = [side for each in comparisons for side in each.operands]
        spans = [range(at, at + 1) for at in sql.positions]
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
        widened = [at for at in sql.positions if sql.word(at) in ("+", "-", "*") and self._widen_arithmetic(at)]
        value, wants_128_bits = sql.compile(), pl.Int128 in self.types.dtypes() or "hugeint" in sql.text.lower()
        if widened and self.dtype(sql.positions) == pl.Int128 and not wants_128_bits:
            value = value.map_batches(partial(_narrow, sql.text), pl.Int64, is_elementwise=True)
        return TypedFormula(value, self.types, self.helpers)

    def _widen_arithmetic(self, at: int) -> bool:
        """Make an operator that follows an integer work in 128 bits. polars would wrap in the integer's own width."""
        sql, span = self.sql, range(at, at + 1)
        left = sql.value_before(at) if sql.rewritten(span) == sql.word(at) else None
        dtype = self.dtype(left) if left else None
        if dtype is None or not (dtype.is_integer() or dtype == pl.Boolean):
            return False
        sql.replace(span, f"* CAST(1 AS HUGEINT) {sql.word(at)}")
        return True

    def _read_column(self, span: range, is_compared: bool) -> None:
        """Convert one mention of a column to what its surroundings need."""
        sql, dtype = self.sql, self.types[self.name(span)]
        use = "kept" if is_compared else sql.use_of(span.start)
        if sql.is_argument_of_date(span.start) and (time := self._as_time(span)) is not None:
            self.replace_with_helper(range(span.start - 2, span.stop + 1), time.dt.date())
        elif dtype in (pl.List, pl.Array) and sql.word(span.start - 2) == "array_sum":
            # polars gives 0 for a sum of nothing, so that an answer with no tokens would have a chance of 1.
            items = sql.compile(span).cast(pl.List(pl.Float64)) if dtype == pl.Array else sql.compile(span)
            self.replace_with_helper(span, pl.when(items.list.drop_nulls().list.len() > 0).then(items))
        elif use == "text":
            if is_numberlike(dtype) or is_text(dtype):
                sql.replace(span, f"CAST({sql.rewritten(span)} AS VARCHAR)")
        elif dtype == pl.Enum and sql.is_picked_by_order(span.start) and not self.text_column(span).dates:
            # An Enum has its own order, and keeps its names.
            return
        elif use in ("value", "truth") and self._is_enum_used_as_position(span):
            self.replace_with_helper(span, as_position(sql.compile(span)))
        elif use == "value" and dtype.is_integer() and dtype not in _WIDE_INTEGERS:
            # Functions such as abs and power wrap too.
            sql.replace(span, f"CAST({sql.rewritten(span)} AS BIGINT)")
        elif dtype.is_float() and "'nan'" not in sql.text.lower():
            # polars takes NaN for greater than any number. Here it is missing, unless the formula asks for it.
            sql.replace(span, f"NULLIF({sql.rewritten(span)}, CAST('NaN' AS DOUBLE))")
        elif is_text(dtype) and not is_compared:
            value = self._meaning_of_text(span, use)
            self.replace_with_helper(
                span, sql.compile(span).cast(pl.String) if value is None and dtype != pl.String else value
            )
        elif getattr(dtype, "time_zone", None) and sql.cast_type(span.start) in ("date", "time"):
            # polars would give the day in UTC.
            self.replace_with_helper(span, sql.compile(span).dt.replace_time_zone(None))

    def _is_enum_used_as_position(self, span: range) -> bool:
        dtype = self.types[self.name(span)]
        names = categories_of(dtype)
        if not names or as_truth_numbers(names) or TextColumn.of(pl.Series(names)).dates:
            # Truth words and dates have a value of their own.
            return False
        is_case_of_names = self.sql.word(span.start - 1) == "case" and self.sql.word(span.start + 2).startswith("'")
        if is_case_of_names or self._is_concatenated(span):
            return False
        refuse_rival_numbers(self, span)
        return has_word_names(dtype)

    def _meaning_of_text(self, span: range, use: Use) -> pl.Expr | None:
        column = self.text_column(span)
        if use == "present":
            return read_present(column)
        if use == "truth" and column.has_any(as_boolean(TEXT).is_not_null()):
            return as_boolean(column.text)
        return read_value(column, self.name(span)) if use == "value" and not self._is_concatenated(span) else None

    def _is_concatenated(self, span: range) -> bool:
        """Whether a `+` beside this column joins text.

        It does if the other side is quoted text, or if either side holds words or codes such as 007.
        """
        for step in (-1, 1):
            other = range(span.start + 2 * step, span.stop + 2 * step)
            if self.sql.word(span.start + step) != "+" or other.start not in self.sql.positions:
                continue
            if constant := self.sql.constant(other):
                if constant.kind == "text":
                    return True
            elif is_text(self.types.get(self.sql.column(other) or "", pl.Null())):
                sides = [TextColumn(pl.col(self.name(each)), self.run_query) for each in (span, other)]
                if any(not holds_numbers(each) or each.sample.str.contains(CODE).any() for each in sides):
                    return True
        return False

    def _as_time(self, span: range) -> pl.Expr | None:
        name, dtype = self.name(span), self.types[self.name(span)]
        if is_text(dtype) and (dates := self.text_column(span).dates):
            return read_times(self.text_column(span), dates, name)
        return self.sql.compile(span) if dtype in (pl.Date, pl.Datetime) else None

    def _divide_exactly(self, span: range, columns: Sequence[range]) -> None:
        """Make a constant divisor look like a column.

        polars multiplies by a constant's reciprocal, which makes 95 / 100 greater than 0.95. By a column it truly
        divides.
        """
        sql, divisor = self.sql, self.sql.constant(span)
        before = [each for each in columns if each.start < span.start]
        if before and sql.word(span.start - 1) == "/" and divisor and divisor.kind == "number":
            zero = f"0 * CAST({sql.rewritten(before[-1])} IS NULL AS DOUBLE)"
            sql.replace(span, f"(CAST({divisor.text} AS DOUBLE) + {zero})")

    def _compare(self, comparison: SqlComparison) -> None:
        for text in map(self.sql.original, comparison.operands):
            if re.fullmatch(_UNQUOTED_DATE, text):
                raise CalframeError(f"SQL takes {text} for arithmetic. A date goes in single quotes: '{text}'.")
        for span in comparison.operands:
            if comparison.relation != "is" and categories_of(self.dtype(span)):
                comparison = compare_classes(self, span, comparison)
        first, *others = comparison.operands
        if others:
            self._compare_operands(comparison)
        if comparison.constants and (dtype := self.dtype(first)) is not None:
            self._compare_with_constants(first, dtype, comparison)

    def _compare_operands(self, comparison: SqlComparison) -> None:
        """Bring the sides that are not constants to one type."""
        spans = comparison.operands
        types = [self.dtype(span) for span in spans]
        texts = [span for span, dtype in zip(spans, types, strict=True) if dtype is not None and is_text(dtype)]
        if None in types or (len(set(types)) == 1 and types[0] == pl.Enum):
            return
        others = [dtype for dtype in types if dtype is not None and not is_text(dtype)]
        columns = [self.text_column(span) for span in texts]
        if comparison.relation == "ordered" or (
            all(each.is_temporal() for each in others) and all(each.dates for each in columns)
        ):
            for span, column in zip(texts, columns, strict=True):
                self.replace_with_helper(span, read_value(column, self.name(span)))
        elif all(each.holds_truth for each in columns):
            for span, column in zip(texts, columns, strict=True):
                self.replace_with_helper(span, as_boolean(column.text) if others else as_answer(column.text))
        sides = [(self.sql.compile(span), self.dtype(span) or pl.Null()) for span in spans]
        are_times = all(dtype in (pl.Date, pl.Datetime) for _, dtype in sides)
        are_labels = comparison.relation != "ordered" and any(is_text(dtype) for _, dtype in sides)
        if are_labels or (are_times and len({dtype for _, dtype in sides}) > 1):
            for span, value in zip(spans, align_keys(*sides), strict=True):
                self.replace_with_helper(span, value)

    def _compare_with_constants(self, span: range, dtype: pl.DataType, comparison: SqlComparison) -> None:
        """Bring a side and the constants that it is compared with to one type."""
        sql, name, relation = self.sql, self.name(span), comparison.relation
        constants = [each for each in comparison.constants if each.kind != "null"]
        is_numeric = is_numberlike(dtype) and dtype != pl.Null and relation != "is"
        if is_numeric and not self._respell_numbers(constants, name, dtype, comparison):
            self.replace_with_helper(span, sql.compile(span).cast(pl.String))
            dtype = pl.String()
        side = TextSide()
        if is_text(dtype) and (constants or relation == "is") and not _is_compared_with_categories(dtype, constants):
            side = read_for_comparison(self.text_column(span), name, relation, comparison.constants)
            is_dated_enum = side.value is None and dtype == pl.Enum and self.text_column(span).dates
            self.replace_with_helper(span, sql.compile(span).cast(pl.String) if is_dated_enum else side.value)
            dtype = self.dtype(span) or dtype
            if is_numberlike(dtype) and relation != "is":
                self._respell_numbers(constants, name, dtype, comparison)
        for constant, text in zip(constants, side.texts or (), strict=False):
            sql.replace(constant.span, spell_text(text))
        if dtype in (pl.Date, pl.Datetime) and constants:
            for constant in constants:
                sql.replace(constant.span, spell_time(constant, name, dtype, side.date_format))
            for each in comparison.operands if getattr(dtype, "time_zone", None) else ():
                sql.replace(each, f"CAST({sql.rewritten(each)} AS TIMESTAMP)")

    def _respell_numbers(
        self, constants: Sequence[Constant], name: str, dtype: pl.DataType, comparison: SqlComparison
    ) -> bool:
        """Spell the constants as numbers. False if a word is among them, so that the sides must be compared as text."""
        numbers = [parse_number(each) for each in constants]
        words = [each.text for each, number in zip(constants, numbers, strict=True) if number is None]
        # `<>` against a word is allowed: a column that sometimes holds 'unknown' is numeric in the files where it does
        # not.
        if words and (
            comparison.relation == "ordered" or (comparison.relation == "equal" and len(words) == len(numbers))
        ):
            kind = "only true and false" if dtype == pl.Boolean else "only numbers"
            raise CalframeError(f"{quote(name)} holds {kind}, so it cannot be compared with {quote(words[0])}.")
        for constant, number in zip(constants, numbers, strict=True):
            if number is not None and not words and (constant.kind != "number" or dtype in (pl.Boolean, pl.Float32)):
                self.sql.replace(constant.span, spell_number(number, dtype))
        return not words


def _narrow(formula: str, values: pl.Series) -> pl.Series:
    """A result in 64 bits, since few other programs read 128."""
    try:
        return values.cast(pl.Int64)
    except pl.exceptions.InvalidOperationError:
        raise CalframeError(
            f"{quote(formula)} gives numbers too large for 64 bits. Write CAST({formula} AS HUGEINT) to keep them."
        ) from None


def _is_compared_with_categories(dtype: pl.DataType, constants: Sequence[Constant]) -> bool:
    """Whether an Enum is compared with its own categories, whose order then holds."""
    return (
        isinstance(dtype, pl.Enum)
        and bool(constants)
        and all(each.kind == "text" and each.text in dtype.categories for each in constants)
    )

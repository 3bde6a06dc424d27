"""Where a formula's columns, constants and comparisons stand, so that they can be rewritten in place.

polars parses the SQL in the end. But it knows no column's type while it parses, and its tree cannot be edited.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, TypeAlias

import polars as pl

from calframe.messages.errors import CalframeError, first_line, quote

_QUOTED = r"'(?:[^']|'')*'"
_TIME_TYPE = r"(?:date|timestamp)\b"
_TYPED_TIME = (
    rf"{_TIME_TYPE}\s*{_QUOTED}|{_QUOTED}::{_TIME_TYPE}|date\({_QUOTED}\)|cast\({_QUOTED}\s+as\s+{_TIME_TYPE}\)"
)
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?(?!\w)"
_PHRASE = r"is\s+(?:not\s+)?distinct\s+from\b|is\s+not\b|not\s+(?:in|between|i?like|regexp|rlike)\b"
_NAME = r'"(?:[^"]|"")*"|`[^`]*`|\w+(?:\.\w+)*'
_TOKEN = re.compile(
    rf"{_TYPED_TIME}|{_QUOTED}|{_NUMBER}|{_PHRASE}|{_NAME}|<=>|[<>=!]=|<>|::|//|\|\||!?~+\*?|\^@|\S", re.I
)

Relation: TypeAlias = Literal["equal", "unequal", "ordered", "is"]
_RELATIONS: dict[str, Relation] = {
    **dict.fromkeys(("=", "==", "<=>", "is not distinct from", "in"), "equal"),
    **dict.fromkeys(("<>", "!=", "is distinct from", "not in"), "unequal"),
    **dict.fromkeys(("<", "<=", ">", ">=", "between", "not between"), "ordered"),
    **dict.fromkeys(("is", "is not"), "is"),
}
_PATTERN_OPERATORS = re.compile(r"(not )?(i?like|regexp|rlike)|!?~+\*?|\^@")
_BOUNDARIES = {*_RELATIONS, "and", "or", "xor", "not", "when", "then", "else", "as", "from", "by", "distinct", ","}
_ARITHMETIC = {"+", "-", "*", "/", "//", "%"}
_TEXT_FUNCTIONS = re.compile(
    r"(bit_|char_|character_|octet_)?length|concat(_ws)?|(starts|ends)_with|initcap|left|right|lower|upper|[lr]?trim"
    r"|[lr]pad|normalize|position|regexp_\w+|replace|reverse|split_part|string_\w+|strpos|strptime|substr(ing)?"
    r"|date|time|timestamp"
)
_CHOOSING_FUNCTIONS = {"coalesce", "ifnull", "nullif", "if", "first", "last", "count", "over"}
"""These pass one of their arguments on, or only tell values apart, so they work on any type."""
_PICKING_FUNCTIONS = {"min", "max", "lag", "lead", "first_value", "last_value"}

Use: TypeAlias = Literal["text", "value", "truth", "present", "kept"]
"""What a column is used for: its characters, the number or time that it stands for, a condition, whether it is missing,
or just to be passed on.
"""


@dataclass(frozen=True)
class Constant:
    span: range
    text: str
    """The constant without its quotes."""
    kind: Literal["text", "number", "truth", "time", "null"]


@dataclass(frozen=True)
class SqlComparison:
    relation: Relation
    operands: list[range]
    """The sides that are not constants."""
    constants: list[Constant]


def formula_error(text: str, error: Exception) -> CalframeError:
    return CalframeError(
        f"Cannot use the condition or formula {quote(text)}: {first_line(error)}. "
        "Write SQL, with text in single quotes, such as: split = 'test' AND epoch > 3"
    )


def spell_literal(value: object) -> str:
    """A value as SQL: a number or a truth value as it is, and anything else, such as a date, as quoted text."""
    return str(value).lower() if isinstance(value, int | float) else spell_text(str(value))


def spell_recoding(column: str, new_values: Mapping[object, object]) -> str:
    """SQL that gives each of a column's values a new one. `column` is already SQL."""
    cases = (f"WHEN {column} = {spell_literal(old)} THEN {spell_literal(new)}" for old, new in new_values.items())
    return f"CASE {' '.join(cases)} END"


def spell_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


class Sql:
    """A formula as tokens. A span is a range of their positions."""

    def __init__(self, text: str) -> None:
        found = list(_TOKEN.finditer(text))
        self.text, self._tokens = text, [token[0] for token in found]
        self._spaces_before = [
            text[start : token.start()] for start, token in zip([0, *(t.end() for t in found)], found, strict=False)
        ]
        self._words = [" ".join(token.lower().split()) for token in self._tokens]
        # `a.b` is one name, which is a field of a struct only if no column has it.
        self._rewritten = [f'"{each}"' if re.fullmatch(r"[^\W\d]\w*\.[\w.]+", each) else each for each in self._tokens]
        self._matching_bracket = self._pair_brackets()
        self.positions = range(len(found))

    def replace(self, span: range, text: str) -> None:
        self._rewritten[span.start : span.stop] = [f" {text} ", *[""] * (len(span) - 1)]

    def rewritten(self, span: range) -> str:
        """The text of a span, with the replacements so far."""
        return "".join(self._spaces_before[at] + self._rewritten[at] for at in span).strip()

    def original(self, span: range) -> str:
        return "".join(self._spaces_before[at] + self._tokens[at] for at in span).strip()

    def compile(self, span: range | None = None) -> pl.Expr:
        try:
            return pl.sql_expr(self.rewritten(self.positions if span is None else span))
        except pl.exceptions.PolarsError as error:
            raise formula_error(self.text, error) from error

    def word(self, at: int) -> str:
        """The token at a position, in lower case. Empty beyond either end."""
        return self._words[at] if at in self.positions else ""

    def column(self, span: range) -> str | None:
        """The column's name, if a span is a lone column."""
        at = span.start
        is_function, is_type = self.word(at + 1) == "(", self.word(at - 1) in ("as", "::", ".")
        is_date_part = self.word(at - 2) == "extract" and self.word(at + 1) == "from"
        if len(span) != 1 or is_function or is_type or is_date_part or self.constant(span):
            return None
        token = self._tokens[at]
        return token[1:-1].replace('""', '"') if token[0] in '"`' else token

    def constant(self, span: range) -> Constant | None:
        """The constant, if a span is one."""
        text = "".join(self._tokens[span.start : span.stop])
        if len(span) <= 2 and re.fullmatch(f"[-+]?{_NUMBER}", text, re.I):
            return Constant(span, text, "number")
        if len(span) != 1:
            return None
        if text.lower() in ("true", "false", "null"):
            return Constant(span, text.lower(), "null" if text.lower() == "null" else "truth")
        if text[0] not in '"`' and (inner := re.search(_QUOTED, text)):
            return Constant(span, inner[0][1:-1].replace("''", "'"), "text" if inner[0] == text else "time")
        return None

    def comparisons(self) -> list[SqlComparison]:
        """Every comparison that has a side which is not constant. One that lies inside another comes first."""
        found = []
        for relation, sides in sorted(self._find_comparisons(), key=lambda each: max(map(len, each[1]))):
            constants = [self.constant(side) for side in sides]
            operands = [side for side, constant in zip(sides, constants, strict=True) if not constant]
            if operands and all(sides):
                found.append(SqlComparison(relation, operands, [each for each in constants if each]))
        return found

    def use_of(self, at: int) -> Use:
        """What the column at a position is used for, given that it is not itself a side of a comparison."""
        before, after, (function, arguments) = self.word(at - 1), self.word(at + 1), self._call_around(at)
        if cast := self.cast_type(at):
            return "text" if cast in ("varchar", "text", "string", "char") else "value"
        if any(each == "||" or _PATTERN_OPERATORS.fullmatch(each) for each in (before, after)):
            return "text"
        if {before, after} & _ARITHMETIC:
            return "value"
        if before in ("when", "not", "and", "or") or after in ("and", "or") or len(self.positions) == 1:
            return "truth"
        is_first = bool(arguments) and at in arguments[0]
        if _TEXT_FUNCTIONS.fullmatch(function):
            return "text" if is_first else "kept"
        if function in _CHOOSING_FUNCTIONS:
            beside_a_value = any(each and each.kind not in ("text", "null") for each in map(self.constant, arguments))
            needs_its_value = is_first if function == "if" else beside_a_value
            if needs_its_value:
                return "value"
            return "present" if function in ("coalesce", "ifnull", "count") else "kept"
        return "kept" if before in ("then", "else") else "value"

    def is_picked_by_order(self, at: int) -> bool:
        """Whether a token is the `x` of `max(x)`, `lag(x)` or the like, and the result goes into no arithmetic."""
        if self.word(at - 1) != "(" or self.word(at - 2) not in _PICKING_FUNCTIONS:
            return False
        end = self._matching_bracket.get(at - 1, at) + 1
        end = self._matching_bracket.get(end + 1, end) + 1 if self.word(end) == "over" else end
        return not {self.word(at - 3), self.word(at + 1), self.word(end)} & _ARITHMETIC

    def value_before(self, at: int) -> range:
        """The column, constant, call or bracket that ends just before a token. Empty if none does, as before a sign."""
        start = at - 1
        if self._matching_bracket.get(start, at) < start:
            start = self._matching_bracket[start]
            is_continued = self.word(start) == "[" or (self.word(start) == "(" and self._is_name(start - 1))
            start = self.value_before(start).start if is_continued else start
        elif not (self._is_name(start) or (start in self.positions and self.constant(range(start, at)))):
            return range(at, at)
        if self.word(start) == "over":
            return range(self.value_before(start).start, at)
        return range(self.value_before(start - 1).start if self.word(start - 1) == "::" else start, at)

    def is_argument_of_date(self, at: int) -> bool:
        """Whether a token is the `x` of `DATE(x)`, which polars accepts only for text spelled as 2026-05-04."""
        return [self.word(at + step) for step in (-2, -1, 1)] == ["date", "(", ")"]

    def cast_type(self, at: int) -> str:
        """The type that a token is cast to. Empty if it is not cast."""
        is_cast = self.word(at + 1) == "::" or (self.word(at - 1), self.word(at + 1)) == ("(", "as")
        return self.word(at + 2) if is_cast else ""

    def _is_name(self, at: int) -> bool:
        return bool(re.fullmatch(_NAME, self.word(at))) and self.word(at) not in (*_BOUNDARIES, "case")

    def _pair_brackets(self) -> dict[int, int]:
        """The position of each bracket's other half. CASE and END count as brackets."""
        partner, opened = {}, []
        for at, word in enumerate(self._words):
            if word in ("(", "[", "case"):
                opened.append(at)
            elif opened and (word in (")", "]") or (word == "end" and self._words[opened[-1]] == "case")):
                partner[at] = opened.pop()
                partner[partner[at]] = at
        return partner

    def _find_comparisons(self) -> Iterator[tuple[Relation, list[range]]]:
        for at, word in enumerate(self._words):
            if word == "case" and self.word(at + 1) != "when" and at in self._matching_bracket:
                cases = [self._operand(each, +1) for each in self._top_level_positions(at) if self.word(each) == "when"]
                # As with `<>`, a case that nothing equals is not a mistake.
                yield "unequal", [self._strip_brackets(side) for side in (self._operand(at, +1), *cases)]
            elif word in _RELATIONS:
                others = [self._operand(at, +1)]
                if word in ("in", "not in"):
                    others = self._arguments(at + 1) or others
                elif word.endswith("between"):
                    others.append(self._operand(others[0].stop, +1))
                yield _RELATIONS[word], [self._strip_brackets(side) for side in (self._operand(at, -1), *others)]

    def _operand(self, at: int, step: int) -> range:
        """The value that stands just after a token, or with a step of -1, just before it."""
        end = at + step
        while (
            end in self.positions
            and self.word(end) not in _BOUNDARIES
            and not _PATTERN_OPERATORS.fullmatch(self.word(end))
        ):
            far = self._matching_bracket.get(end, end)
            if (far - end) * step < 0:
                break
            end = far + step
        return range(at + 1, end) if step > 0 else range(end + 1, at)

    def _strip_brackets(self, span: range) -> range:
        while self.word(span.start) == "(" and self._matching_bracket.get(span.start) == span.stop - 1:
            span = span[1:-1]
        return span

    def _top_level_positions(self, bracket: int) -> Iterator[int]:
        """The positions within a pair of brackets, leaving out those within further brackets."""
        at = bracket + 1
        while at < self._matching_bracket[bracket]:
            yield at
            at = self._matching_bracket.get(at, at) + 1

    def _arguments(self, bracket: int) -> list[range]:
        """The spans between the commas of a pair of brackets."""
        if self.word(bracket) != "(" or bracket not in self._matching_bracket:
            return []
        ends = [
            bracket,
            *(at for at in self._top_level_positions(bracket) if self.word(at) == ","),
            self._matching_bracket[bracket],
        ]
        return [range(start + 1, stop) for start, stop in pairwise(ends)]

    def _call_around(self, at: int) -> tuple[str, list[range]]:
        """The nearest function that a token is an argument of, and all its arguments."""
        bracket = max((start for start, stop in self._matching_bracket.items() if start < at < stop), default=None)
        if bracket is None or self.word(bracket) != "(":
            return "", []
        return self.word(bracket - 1), self._arguments(bracket)

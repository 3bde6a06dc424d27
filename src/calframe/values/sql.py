"""A user's SQL as an expression that suits the types of the columns.

`pl.sql_expr` knows no schema, so it would compare a date with text, or a folder's `t=10.0` with 3.0 as text.
"""

import re
from collections.abc import Mapping

import polars as pl

from calframe.errors import CalframeError, first_line, shown

_TOKEN = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|[^\W\d]\w*(?:\.\w+)*|\d[\w.]*|[<>=!]+|\S""")
_DATE = re.compile(r"'\d{4}-\d\d-\d\d([ T][\d:.]+)?'")
_BEFORE_VALUE = {"=", "==", "!=", "<>", "<", "<=", ">", ">=", "not", "in", "(", "like", "ilike", "between"}
_EQUALITY = {"=", "==", "!=", "<>", "in"}


def refusal(text: str, error: Exception) -> CalframeError:
    return CalframeError(
        f"Cannot use the condition or formula {shown(text)}: {first_line(error)}. "
        "Write SQL, with text in single quotes, such as: split = 'test' AND epoch > 3"
    )


def parse_sql(text: str, schema: Mapping[str, pl.DataType], spelled: Mapping[str, bool]) -> pl.Expr:
    """`spelled` has the columns of numbers that may be kept as text, and whether two spellings may be one number."""
    tokens = list(_TOKEN.finditer(text))
    words = [token[0] for token in tokens]
    pieces, end, subject = [], 0, None
    for at, (token, word) in enumerate(zip(tokens, words, strict=True)):
        name = word[1:-1].replace('""', '"') if word[0] == '"' else word
        if word[0].isalpha() or word[0] == "_":
            # `a.b` is one name, which is a field of a struct only if no column has it.
            word = f'"{word}"' if "." in word else word
        if name in schema and words[at + 1 : at + 2] != ["("]:
            subject = schema[name]
            word = _typed(word, subject, spelled.get(name), words[at + 1 :], words[:at][::-1])
        elif _DATE.fullmatch(word) and subject in (pl.Date, pl.Datetime) and not _is_cast(words, at):
            word = f"{'DATE' if subject == pl.Date and len(word) == 12 else 'TIMESTAMP'} {word}"
        pieces += [text[end : token.start()], word]
        end = token.end()
    try:
        return pl.sql_expr("".join(pieces))
    except pl.exceptions.PolarsError as error:
        raise refusal(text, error) from error


def _is_cast(words: list[str], at: int) -> bool:
    return words[at - 1].lower() in ("date", "timestamp") or words[at + 1 : at + 2] in ([":"], ["AS"])


def _typed(word: str, dtype: pl.DataType, clashes: bool | None, after: list[str], before: list[str]) -> str:
    """A column, cast to what it is being compared with."""
    operators, other = _compared_with(after)
    if not operators:
        operators, other = _compared_with(before)
    if dtype in (pl.Categorical, pl.Enum) and (not operators or {"like", "ilike"} & set(operators)):
        return f"CAST({word} AS VARCHAR)"
    if isinstance(dtype, pl.Datetime) and dtype.time_zone and _DATE.fullmatch(other):
        return f"CAST({word} AS TIMESTAMP)"
    # A text file's column with no values yet is typed as numbers.
    if dtype == pl.Float64 and _EQUALITY & set(operators) and re.match(r"'[^\W\d]", other):
        return f"CAST({word} AS VARCHAR)"
    if clashes is None or dtype != pl.String or other.startswith("'") or "like" in operators:
        return word
    # Where both 1.1 and 1.10 occur, `= 1.10` means the one spelled so.
    as_spelled = clashes and _EQUALITY & set(operators) and "." in other
    as_argument = after[:1] == [","] and any(each.startswith("'") for each in after[1:2])
    return word if as_spelled or as_argument else f"TRY_CAST({word} AS DOUBLE)"


def _compared_with(words: list[str]) -> tuple[list[str], str]:
    count = next((at for at, word in enumerate(words) if word.lower() not in _BEFORE_VALUE), len(words))
    return [word.lower() for word in words[:count] if word != "("], "".join(words[count : count + 1])

"""Tables for people to read: their cells as text, and that text as Markdown or LaTeX."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import polars as pl

from calframe.messages.errors import escape_unprintable

DIGITS = 4

_LATEX_SIGNS = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", '"': r"\texttt{\char34}", "`": r"\textasciigrave{}"},
    # At the start of a row, these would be read as options of the line break or the rule before it.
    **{"[": "{[}", "*": "{*}", "(": "{(}"},
    "±": r"$\pm$",
}


@dataclass(frozen=True)
class TextColumn:
    title: str
    cells: list[str]
    is_key: bool = False
    is_right_aligned: bool = False
    bold: Collection[int] = ()
    """The rows to stress, in a format that can."""


def as_text_columns(table: pl.DataFrame, key_count: int, digits: int = DIGITS) -> list[TextColumn]:
    """A table whose first `key_count` columns name its rows."""
    return [
        TextColumn(
            escape_unprintable(values.name),
            [format_value(value, position < key_count, digits) for value in values.to_list()],
            position < key_count,
            values.dtype.is_numeric(),
        )
        for position, values in enumerate(table)
    ]


def format_value(value: object, key: bool = False, digits: int = DIGITS) -> str:
    """A value as a table for people shows it: a figure rounded, and a key as it is."""
    if value is None:
        return "null" if key else "-"
    if isinstance(value, bool):
        word = "yes" if value else "no"
        return str(value).lower() if key else word
    if isinstance(value, int | float) and not key:
        return f"{value:,}" if isinstance(value, int) else f"{value:.{digits}f}"
    return escape_unprintable(str(value))


def write_markdown(heading: str, columns: Sequence[TextColumn], footer: Sequence[str]) -> str:
    titles, *rows = _spell_rows(columns, lambda text, _: _escape_markdown(text), "**{}**")
    rule = ["--:" if column.is_right_aligned else "---" for column in columns]
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in (titles, rule, *rows))
    return "\n\n".join([_escape_markdown(heading), table, *map(_escape_markdown, footer)]) + "\n"


def _escape_markdown(text: str) -> str:
    """Escape text so that Markdown finds no tag, link, mention, emphasis or new cell in it."""
    escaped = re.sub(r"[\\`*\[\]|~#!$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", escape_unprintable(text))
    escaped = escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # Sites link these even when escaped, but not across a comment.
    return re.sub(r"@|:(?=//)|\bwww(?=\.)|\\#(?=\d)", r"\g<0><!---->", escaped)


def write_latex(heading: str, columns: Sequence[TextColumn], footer: Sequence[str]) -> str:
    """A `tabular` for the booktabs package. The heading and the footer are comments, from which to write a caption."""
    titles, *rows = (" & ".join(cells) + r" \\" for cells in _spell_rows(columns, _escape_latex, r"\textbf{{{}}}"))
    # TeX reads ^^M as the end of a line, which could end a comment.
    comments = (f"% {escape_unprintable(line).replace('^^', '^ ^')}" for line in (heading, *footer))
    alignments = "".join("r" if column.is_right_aligned else "l" for column in columns)
    body = [r"\toprule", titles, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*comments, rf"\begin{{tabular}}{{{alignments}}}", *body, r"\end{tabular}", ""])


def _escape_latex(text: str, is_figure: bool) -> str:
    # Empty braces keep two signs from joining into a dash or a quotation mark.
    escaped = re.sub(r"([-',])(?=\1)", r"\1{}", text.translate(str.maketrans(_LATEX_SIGNS))).replace("–", "--")
    if not is_figure:
        return escaped
    return "--" if text == "-" else re.sub(r"\binf\b", r"$\\infty$", re.sub(r"(?<!\S)-(?=\d|inf)", "$-$", escaped))


def _spell_rows(columns: Sequence[TextColumn], escape: Callable[[str, bool], str], bold: str) -> list[tuple[str, ...]]:
    """The titles, and then each row. `escape` is told whether its text is a figure."""

    def spell(column: TextColumn) -> list[str]:
        cells = enumerate(escape(cell, not column.is_key) for cell in column.cells)
        return [
            escape(column.title, False),
            *(bold.format(cell) if row in column.bold else cell for row, cell in cells),
        ]

    return list(zip(*map(spell, columns), strict=True))


@dataclass(frozen=True)
class Document:
    suffix: str
    write: Callable[[str, Sequence[TextColumn], Sequence[str]], str]


DOCUMENTS = {"markdown": Document(".md", write_markdown), "latex": Document(".tex", write_latex)}

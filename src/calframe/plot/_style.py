"""The look that the charts share: colours, legends, and labels that fit."""

import re
from collections.abc import Sequence
from typing import Any

import altair as alt
from altair.utils.schemapi import debug_mode

from calframe.errors import escape_unprintable

PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#B8860B", "#333333"]
"""After Okabe and Ito, for readers with any colour vision; the yellow is darkened to show on white."""
SHAPES = ["circle", "square", "triangle-up", "diamond", "cross", "triangle-down"]
ECE_TITLES = {"count": "Rows", "ece": "ECE", "ece_low": "Interval from", "ece_high": "Interval to"}
GREY = "#8a8a8a"
LINES: dict[str, Any] = {"labelLimit": 0, "labelExpr": "split(datum.label, '\\n')"}
"""Draws a label whole, on the lines that `labels` gave it."""
CENTRED_LINES: dict[str, Any] = LINES | {"labelOffset": alt.ExprRef("-6.5 * (length(split(datum.label, '\\n')) - 1)")}


unvalidated = debug_mode(False)
"""Altair checks every part against its schema as it is built, which is slow. It checks the whole on saving anyway."""


def labels(names: Sequence[str], width: int, lines: int = 3) -> dict[str, str]:
    """Each name wrapped. One too long even so loses its middle, and is numbered if it then reads like another."""
    room = width * lines - 6
    texts = map(escape_unprintable, names)
    short = [text if len(text) <= room else f"{text[: room // 2]}…{text[-room // 2 :]}" for text in texts]
    if len(set(short)) < len(short):
        short = [f"{text} [{position}]" for position, text in enumerate(short, 1)]
    return {name: _wrapped(text, width) for name, text in zip(names, short, strict=True)}


def words_of(name: str) -> list[str]:
    """Cut after each separator and between the words of CamelCase, but not before a last character or two."""
    return re.split(r"(?:(?<=[ _/=,:@|-])|(?<=\.)(?!\d)|(?<=[a-z])(?=[A-Z][a-z]))(?=...)", name)


def _wrapped(text: str, width: int) -> str:
    """Only a word that is longer than a whole line is cut."""
    lines = [""]
    for piece in (word[at : at + width] for word in words_of(text) for at in range(0, len(word), width)):
        if len(lines[-1] + piece.rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    return "\n".join(line.rstrip() or line for line in lines)


def tooltips(**titles: str) -> list[alt.Tooltip]:
    """Fields of text come first and are named `name` or `place`; `count` is whole."""
    return [
        alt.Tooltip(f"{field}:N", title=title)
        if field in ("name", "place")
        else alt.Tooltip(f"{field}:Q", title=title, format="," if field == "count" else ".4f")
        for field, title in titles.items()
    ]


def styled(chart: Any) -> Any:
    # Set in place, since every `configure_` call copies the whole chart.
    plain: dict[str, Any] = {"labelFontSize": 11, "titleFontSize": 12, "titleFontWeight": "normal"}
    chart.config = alt.Config(
        font="Helvetica, Arial, Liberation Sans, sans-serif",
        background="white",
        padding=10,
        view=alt.ViewConfig(stroke=None),
        axis=alt.AxisConfig(gridColor="#ececec", domainColor=GREY, tickColor=GREY, **plain),
        legend=alt.LegendConfig(titleLimit=0, **plain),
        title=alt.TitleConfig(anchor="start", fontSize=12, subtitleFontSize=11, subtitleColor="#555555"),
    )
    return chart

"""The look that the charts share: colours, legends, and labels that fit."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

import altair as alt
from altair.utils.schemapi import debug_mode
from rich.cells import cell_len

from calframe.messages.errors import escape_unprintable

PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#B8860B", "#333333"]
"""After Okabe and Ito, for readers with any colour vision; the yellow is darkened to show on white."""
SHAPES = ["circle", "square", "triangle-up", "diamond", "cross", "triangle-down"]
ECE_TITLES = {"count": "Rows", "ece": "ECE", "ece_low": "Interval from", "ece_high": "Interval to"}
GREY = "#8a8a8a"
_LEGEND_GAP = 18
MULTILINE_LABELS: dict[str, Any] = {"labelLimit": 0, "labelExpr": "split(datum.label, '\\n')"}
"""Axis or legend settings that draw a label whole, on the lines that `wrap_labels` gave it."""
CENTRED_MULTILINE_LABELS: dict[str, Any] = MULTILINE_LABELS | {
    "labelOffset": alt.ExprRef("-6.5 * (length(split(datum.label, '\\n')) - 1)")
}


skip_validation = debug_mode(False)
"""A decorator that stops Altair from checking each part as it is built, which is slow.

Saving still checks the whole.
"""


def wrap_labels(names: Sequence[str], width: int, lines: int = 3) -> dict[str, str]:
    """Each name with its label, wrapped to `lines` lines of `width` characters. Any that read alike are numbered."""
    short = shorten_names(names, width * lines - 6)
    counts = Counter(short.values())
    labels = {name: f"{text} [{at}]" if counts[text] > 1 else text for at, (name, text) in enumerate(short.items(), 1)}
    return {name: _wrap(text, width) for name, text in labels.items()}


def shorten_names(names: Sequence[str], room: int) -> dict[str, str]:
    """A name of over `room` characters loses its middle. If that is where it differs from others, that part stays."""
    texts = {name: escape_unprintable(name) for name in names}
    ends = {name: f"{text[: room // 2]}…{text[-room // 2 :]}" for name, text in texts.items() if len(text) > room}
    counts = Counter(ends.values())

    def keep_difference(name: str) -> str:
        text, head = texts[name], room // 3
        rivals = zip(*(texts[other] for other in ends if ends[other] == ends[name]), strict=False)
        start = len(list(takewhile(lambda signs: len(set(signs)) == 1, rivals))) - head // 2
        return f"{text[:head]}…{text[start : start + room - head - 1]}…"

    return texts | {name: keep_difference(name) if counts[short] > 1 else short for name, short in ends.items()}


def split_at_word_breaks(name: str) -> list[str]:
    """Cut after each separator and between the words of CamelCase, but not before a last character or two."""
    return re.split(r"(?:(?<=[ _/=,:@|-])|(?<=\.)(?!\d)|(?<=[a-z])(?=[A-Z][a-z]))(?=...)", name)


def _wrap(text: str, width: int) -> str:
    """Only a word that is longer than a whole line is cut."""
    lines = [""]
    for piece in (word[at : at + width] for word in split_at_word_breaks(text) for at in range(0, len(word), width)):
        if len(lines[-1] + piece.rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    return "\n".join(line.rstrip() or line for line in lines)


def text_width(text: str) -> int:
    """About how many pixels a label takes."""
    return 6 * cell_len(text)


def one_line_legend(labels: Iterable[str], width: int) -> alt.Legend:
    """A legend beneath the chart. It takes a second line only if one would be wider than `width`."""
    widths = [text_width(label) + _LEGEND_GAP for label in labels]
    columns = 0 if sum(widths) <= width else max(1, width // max(widths))
    return alt.Legend(
        title=None,
        orient="bottom",
        direction="horizontal",
        columns=columns,
        columnPadding=8,
        labelOffset=2,
        labelLimit=0,
        symbolOpacity=1,
        offset=10,
    )


def build_tooltips(**titles: str) -> list[alt.Tooltip]:
    """A tooltip for each field, with its title.

    `name` and `place` are text, `count` is whole, and the rest are figures.
    """
    return [
        alt.Tooltip(f"{field}:N", title=title)
        if field in ("name", "place")
        else alt.Tooltip(f"{field}:Q", title=title, format="," if field == "count" else ".4f")
        for field, title in titles.items()
    ]


def apply_style(chart: Any) -> Any:
    # Set in place, since every `configure_` call copies the whole chart.
    fonts: dict[str, Any] = {"labelFontSize": 11, "titleFontSize": 12, "titleFontWeight": "normal"}
    chart.config = alt.Config(
        font="Helvetica, Arial, Liberation Sans, sans-serif",
        background="white",
        padding=10,
        view=alt.ViewConfig(stroke=None),
        axis=alt.AxisConfig(gridColor="#ececec", domainColor=GREY, tickColor=GREY, **fonts),
        legend=alt.LegendConfig(titleLimit=0, **fonts),
        title=alt.TitleConfig(anchor="start", fontSize=12, subtitleFontSize=11, subtitleColor="#555555"),
    )
    return chart

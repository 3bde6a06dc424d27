"""The report's advice, each piece with the whole command that follows it."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import ROUND_UP, Context
from pathlib import Path
from typing import Any

import polars as pl

from calframe.analysis.review.review import Review
from calframe.analysis.thresholds.threshold import ThresholdOptions
from calframe.calls import MeanOptions, Options
from calframe.core.columns import sql_name
from calframe.messages.errors import spell_flag
from calframe.messages.suggestions import Fix, PythonCall, as_list, current_call, is_typable, spell_as_python
from calframe.report.findings import join_names
from calframe.values.sql.syntax import spell_literal

_MISCALIBRATED = ("overconfident", "underconfident", "mixed")
_MOST_MODELS = 4
_GATE_HEADROOM = 1.5
"""A suggested limit on ECE leaves this much room above today's interval, so that noise alone seldom trips it."""
_OWN_OPTIONS = {
    "report": ("on", "id", "over", "every", "date_format", "metric"),
    "find-slices": ("on",),
    "trend": ("over", "every", "date_format"),
}


@dataclass(frozen=True)
class CommandWriter:
    """Writes other commands on the report's own data, with those of its options that each takes."""

    paths: Sequence[str] | None
    """The report's sources. None if its data was a frame or arrays."""
    given: Mapping[str, Any]
    report: Path

    def write(self, command: str, output: str = "", *, where: Sequence[str | None] = (), **own: Any) -> str | None:
        """A command line, or a Python call if the data or an option cannot be typed in a shell.

        `output` is added to the report's name to name the command's file. The result is None if a condition in `where`
        is None, or does not work on the data.
        """
        call, changes = current_call(), dict(own)
        assert call is not None
        if None in where:
            return None
        if condition := " AND ".join(filter(None, where)):
            if (narrowed := call.changes_for(Fix("", adds={"where": condition}), try_first=True)) is None:
                return None
            changes |= narrowed
        options = {name: value for name, value in (self._options_for(command) | changes).items() if _has_a_value(value)}
        path = str(self.report.with_name(self.report.stem + output)) if output else None
        if self.paths is not None and all(map(is_typable, options.values())):
            sources = (f"./{each}" if each[0] == "-" and each != "-" else each for each in self.paths)
            flags = (spell_flag(name, value) for name, value in options.items())
            written = ["-o", shlex.quote(path)] if path else []
            return " ".join(["calframe", command, shlex.join(sources), *flags, *written])
        assert isinstance(call, PythonCall)
        name, data = command.replace("report", "write_report").replace("-", "_"), call.positional[:-1]
        arguments = [*data, spell_as_python("path", path)] if command == "report" else data
        text = PythonCall(name=f"cf.{name}", positional=arguments, given=options, accepted=(), arrays=call.arrays)
        return text.spell({}) + (f".save({spell_as_python('path', path)})" if command == "fit" else "")

    def _options_for(self, command: str) -> dict[str, Any]:
        declared = {"threshold": ThresholdOptions, "report": MeanOptions, "gate": MeanOptions}.get(command, Options)
        names = {*declared.__annotations__, *_OWN_OPTIONS.get(command, ())}
        if command == "fit":
            names -= {"level", "strategy"}
        return {name: value for name, value in self.given.items() if name in names}


def list_next_steps(review: Review, commands: CommandWriter) -> list[tuple[str, str]]:
    """Each piece of advice with its command. One that cannot be written as a command is left out."""
    steps = (*_steps_in_time(review, commands), *_steps_to_release(review, commands))
    return [(advice, command) for advice, command in steps if command]


def _steps_in_time(review: Review, commands: CommandWriter) -> Iterator[tuple[str, str | None]]:
    if review.trend is None:
        return

    def condition_on_time(operator: str, periods: pl.DataFrame) -> str | None:
        """Periods of text, such as versions, have an order that SQL does not know."""
        over, start = commands.given["over"], periods["period"].min()
        is_ordered = isinstance(over, str) and periods.schema["period"] != pl.String
        return f"{sql_name(over)} {operator} {spell_literal(start)}" if is_ordered else None

    trend, trend_command = review.trend.drop_nulls("period"), commands.write("trend")
    if (incomplete := trend.filter(status="incomplete")).height:
        later = trend.filter(pl.col("period") >= incomplete["period"].min(), pl.col("status") != "incomplete")
        earlier = None if later.height else condition_on_time("<", incomplete)
        if without := commands.write("report", "-complete.html", where=[earlier]):
            yield "First leave out the incomplete periods, whose rows count in every figure here.", without
        else:
            yield "First see which periods are incomplete: their rows count in every figure here.", trend_command
    changes = review.models.join(trend.filter("change_point"), on="model", maintain_order="left")
    if changes.height:
        model, condition = changes.select("model", "condition").row(0)
        if since := commands.write("find-slices", where=[condition, condition_on_time(">=", changes.head(1))]):
            yield f"Find where {model} is weak since its change.", since
        else:
            yield f"See how {model} changed.", trend_command


def _steps_to_release(review: Review, commands: CommandWriter) -> Iterator[tuple[str, str | None]]:
    chosen, fit = review.recommended, commands.write("fit", "-maps.json", method="auto")
    if chosen is None:
        if review.models.height > 1:
            yield "Recalibrate the models, and compare their figures after it.", fit
        return
    only_it = chosen["condition"]
    if review.metric != "brier" and review.rivals and not review.kind.is_matched:
        advice = f"Choose among the {len(review.rivals) + 1} tied models by their Brier scores."
        yield advice, commands.write("report", "-brier.html", metric="brier")
    # Nothing here judges a detector's skill, so the one to release may be any of them.
    candidates = review.models.drop_nulls("rank").to_dicts() if review.kind.is_matched else [chosen]
    for model in candidates[:_MOST_MODELS]:
        yield from _steps_for_model(model, review, commands)
    if names := [model["model"] for model in candidates if model["direction"] in _MISCALIBRATED]:
        need, whose = ("need", "their") if names[1:] else ("needs", "its")
        yield f"{join_names(names, 'and')} {need} recalibrating before {whose} scores are taken as probabilities.", fit
    if commands.given.get("weight") is None and commands.given.get("target") is None:
        if chosen.get("recall") is not None:
            by = as_list(commands.given.get("by"))
            by += [] if any(isinstance(key, str) and key == "category" for key in by) else ["category"]
            yield "Choose a working threshold for each class.", commands.write("threshold", by=by, maximise="f1")
        elif review.kind.is_event:
            advice = "See the precision and recall at each threshold."
            if chosen["direction"] in _MISCALIBRATED:
                advice += " These are on the raw scores: if you serve a map, choose the threshold on its scores."
            yield advice, commands.write("threshold", where=[only_it], curve=True)


def _steps_for_model(
    model: dict[str, Any], review: Review, commands: CommandWriter
) -> Iterator[tuple[str, str | None]]:
    name, only_it = model["model"], model["condition"]
    if (weak := review.found.filter(model=name)).height:
        advice = f"{name} has a weak spot, which one map for all rows would not mend. Look into it."
        yield advice, commands.write("curve", where=[only_it, weak["slice"][0]])
    if model["direction"] not in (None, *_MISCALIBRATED):
        limit = Context(prec=2, rounding=ROUND_UP).create_decimal(model["ece_high"] * _GATE_HEADROOM)
        rule = "0.8 <= oe_ratio <= 1.25" if review.kind.is_event else f"ece <= {min(float(limit), 0.99):g}"
        gate = commands.write("gate", where=[only_it], require=rule)
        yield f"{name} shows no need of recalibrating. A gate would catch a regression.", gate


def _has_a_value(value: object) -> bool:
    return value is not None and not (isinstance(value, list | tuple | dict) and not value)

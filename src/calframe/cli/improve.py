"""`calframe fit`, `apply` and `threshold`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import polars as pl
from cyclopts import Parameter

import calframe as cf
from calframe.analysis.thresholds.threshold import ThresholdOptions, ask_threshold
from calframe.calls.question import run
from calframe.cli.options import (
    DEFAULT_OUTPUT,
    Output,
    OutputFormat,
    Sources,
    describe_output,
    describe_parameter,
    flag,
    with_flags,
)
from calframe.cli.results import Result, describe_reading, run_question, show_sections
from calframe.core.columns import col
from calframe.io.listing import list_files
from calframe.io.writing.documents import as_text_columns
from calframe.io.writing.output import check_output
from calframe.io.writing.tables import WRITERS
from calframe.messages.errors import note
from calframe.prepare.spec import Invalid, Options, ReadOptions
from calframe.recalibration.apply import Unseen
from calframe.recalibration.choice import LOSS_COLUMNS
from calframe.recalibration.fit import MethodName, prepare_fit
from calframe.recalibration.stored import VECTOR_FIGURES, VECTOR_LOSS_COLUMNS

_Method = Annotated[MethodName, describe_parameter("The form of the map. auto tries them all, and may change nothing.")]
_MapFile = Annotated[str, describe_output("The .json file to save the recalibrator in.")]
_RowsFile = Annotated[str, describe_output("A table to write; or for MOTChallenge text, a .txt file or a new folder.")]
_Recalibrator = Annotated[str, Parameter(help="A file from calframe fit.")]


@with_flags(Options, without=["strategy", "level"])
def fit(
    sources: Sources, /, *, method: _Method, output: _MapFile, format: OutputFormat = "table", **options: Any
) -> None:
    """Fit a map to better-calibrated scores, for each group.

    The columns that end in `_after` are cross-validated, in five folds that keep each --cluster together.

    **Examples**

    ```
    calframe fit val/ --by model --method auto -o maps.json
    calframe fit val.parquet --logits logits --label label --method dirichlet -o d.json
    ```
    """
    evaluation, analysis = prepare_fit(sources, method, options)
    path = check_output(output, [".json"], evaluation.files)
    answer = run(evaluation, analysis)
    answer.result.save(path)
    note(f"Wrote {path}.")
    heading = f"{describe_reading(answer.evaluation)} Method: {method}. Figures 'after' are on held-out rows."
    if answer.evaluation.layout.class_key and "changed" in answer.result.report:
        heading += " They are of vectors that sum to 1, so one class's map moves the others too."
    report, keys = answer.result.report, answer.evaluation.key_names
    # The last three are the method and the ends, whose names differ if a key has them.
    chosen, *ends = report[:, -3:]
    tried = [*LOSS_COLUMNS.values(), *VECTOR_LOSS_COLUMNS.values()] if method == "auto" else []
    figures = report[:, len(keys) : -3].drop(tried, strict=False).with_columns(end for end in ends if end.count())
    shown = pl.DataFrame([*report[:, : len(keys)], *([chosen] if method == "auto" else []), *figures])
    if format == "table" and answer.evaluation.layout.class_key and "changed" in figures:
        # All the classes of a group have the same figures for their vectors.
        others = [key for key in keys if key != answer.evaluation.layout.class_key]
        vectors = shown.select(*map(col, others), *VECTOR_FIGURES).unique(maintain_order=True)
        classes = as_text_columns(shown.drop(VECTOR_FIGURES), len(keys))
        show_sections(heading, [("", classes), ("Whole vectors:", as_text_columns(vectors, len(others)))], ())
    else:
        Result(report, answer.evaluation, Output(format=format)).send(heading, for_people=lambda _: shown)


@with_flags(
    ReadOptions,
    replace=flag(bool, "Write the input as it was, with only its scores replaced."),
    score=flag(str, "The confidence, if it now has another name."),
    unseen=flag(Unseen, "Refuse groups that the fit did not see (the default), or give them the pooled map."),
    invalid=flag(Invalid, "Refuse bad scores (the default), or give them a null."),
)
def apply(recalibrator: _Recalibrator, sources: Sources, /, *, output: _RowsFile, **options: Any) -> None:
    """Write the rows again, in order, with a calibrated_score.

    **Examples**

    ```
    calframe apply maps.json test/ -o calibrated.parquet
    calframe apply maps.json results.json --replace -o calibrated.json
    calframe apply maps.json tracker/ --replace -o calibrated_tracker
    ```
    """
    loaded = cf.load_recalibrator(recalibrator)
    if Path(output).suffix.lower() == ".json" and recalibrator != "-":
        check_output(output, WRITERS, list_files([recalibrator]))
    loaded.write(sources, output, **options)
    note(f"Wrote {output}.")


_AIMS = {
    "accuracy": "for {an_outcome} of {value}, at level {level}",
    "precision": "for a precision of {value}, at level {level}",
    "recall": "for a recall of {value}, at level {level}",
    "cost": "for the least cost on these rows, if a miss costs {value:g} false alarms, with no guarantee",
    "maximise": "for the best F1 on these rows, with no guarantee",
    "curve": "for the figures in its row, with no guarantee",
}


@with_flags(
    ThresholdOptions,
    accuracy=flag(float, "The accuracy that accepted predictions must reach, such as 0.99."),
    precision=flag(float, "The precision that flagged cases or detections must reach, such as 0.9."),
    recall=flag(float, "The share of the events that must be kept, such as 0.9."),
    cost=flag(float, "The least cost, if a missed event costs this many false alarms."),
    maximise=flag(Literal["f1"], "The best threshold by F1."),
    curve=flag(bool, "A row for each of about a hundred thresholds."),
)
def threshold(sources: Sources, /, *, output: Output = DEFAULT_OUTPUT, **options: Any) -> None:
    """The score from which to accept predictions, or to flag cases.

    An accuracy, a precision or a recall is reached on new data like this, with confidence --level.

    **Examples**

    ```
    calframe threshold dumps/ --by model --accuracy 0.99
    calframe threshold risks.csv --recall 0.9
    calframe threshold matches.parquet --by model --by category --maximise f1
    ```
    """
    result = run_question(ask_threshold(sources, **options), output)
    kind, aim = result.evaluation.layout.kind, next(name for name in _AIMS if options.get(name))
    an_outcome = "a precision" if kind.is_event else kind.an_outcome
    purpose = _AIMS[aim].format(value=options[aim], level=result.evaluation.spec.level, an_outcome=an_outcome)
    heading = (
        f"{describe_reading(result.evaluation, bins=False)} {'Flag' if kind.is_event else 'Accept'} score >= threshold"
    )

    heading += ", or logit >= logit_threshold," if result.evaluation.rows.logit else ""

    def for_people(rows: pl.DataFrame) -> pl.DataFrame:
        if aim == "accuracy" and kind.is_event:
            rows = rows.drop("accuracy").select(pl.exclude("accuracy_low"), precision_low="accuracy_low")
        # Rounded, a threshold of 0.99997 would read as 1.
        return rows.with_columns(pl.col("^(logit_)?threshold$").cast(pl.String))

    result.send(f"{heading} {purpose}.", label_columns=int(aim == "curve"), for_people=for_people)

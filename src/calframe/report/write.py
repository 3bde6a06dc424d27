"""`cf.write_report`."""

import warnings
from functools import partial
from typing import Unpack, overload

from calframe.analysis.comparison.pairing import refuse_accuracy_of_risks
from calframe.analysis.review.build import ReviewOptions, build_reviews
from calframe.analysis.review.review import Review
from calframe.analysis.trend.periods import TimeAxis
from calframe.calls import Data, Evaluation, MeanOptions, Purpose, evaluate
from calframe.calls.public import data_call
from calframe.calls.question import run
from calframe.core.columns import Column, Columns, Role, as_role, as_roles, inputs_of
from calframe.io.writing.output import check_output, write_atomically
from calframe.layouts.stacking import is_row_number
from calframe.messages.errors import CalframeError, CalframeWarning, note, pluralize, spell_option, warn
from calframe.metrics.catalogue import find_comparable_metric
from calframe.prepare.inputs import FilePath, as_paths
from calframe.report.next_steps import CommandWriter

_FILES_NAMED = 20


@overload
def write_report(
    data: Data,
    path: FilePath,
    *,
    metric: str | None = None,
    on: Columns = None,
    id: Columns = None,
    over: Column | None = None,
    every: str | float | None = None,
    date_format: str | None = None,
    **options: Unpack[MeanOptions],
) -> None: ...
@overload
def write_report(
    path: FilePath,
    *,
    metric: str | None = None,
    on: Columns = None,
    id: Columns = None,
    over: Column | None = None,
    every: str | float | None = None,
    date_format: str | None = None,
    **options: Unpack[MeanOptions],
) -> None: ...
@data_call  # type: ignore[misc]  # With arrays, the decorator supplies the data.
def write_report(
    data: Data,
    path: FilePath,
    *,
    metric: str | None = None,
    on: Columns = None,
    id: Columns = None,
    over: Column | None = None,
    every: str | float | None = None,
    date_format: str | None = None,
    **options: Unpack[MeanOptions],
) -> None:
    """Write one HTML file that works offline: the leaderboard and what to do next, then the evidence.

    It holds aggregates only, and needs the ``plot`` extra.

    Parameters
    ----------
    path
        A name that ends in ``.html``.
    metric
        What to rank by, as in `rank`: by default the Brier score for risks, and otherwise ECE. Whichever
        it is, a model that is less skilful than another beyond noise is never recommended.
    on
        The columns to search for weak slices, as in `find_slices`. Each that is named also gets a heatmap.
    id
        As in `compare`.
    over, every, date_format
        As in `trend`, which they add.
    data, **options
        As in `summary`. The keys name the models, of which there may be 60.

    Examples
    --------
    >>> import calframe as cf
    >>> cf.write_report("data/digits", "review.html")
    """
    from calframe.report.html import render_report

    ranked_by = None if metric is None else find_comparable_metric(metric)
    purpose = Purpose(parts=[on, over], compares="keys", id=id, needs_one_split=True)
    evaluation = evaluate(data, options, MeanOptions, purpose)
    evaluation.require_rows("A report")
    if evaluation.spec.min_count and not evaluation.takes_means:
        raise CalframeError(
            f"In a report, {spell_option('min_count')} goes with {spell_option('average')} or {spell_option('runs')}."
        )
    file = check_output(path, [".html", ".htm"], evaluation.files)
    given = {"Slices": on, "Over": over}
    named = {name: as_roles(columns, evaluation.dataset.columns) for name, columns in given.items()}
    evaluation.dataset.prepare_columns(inputs_of(role for roles in named.values() for role in roles))
    periods = None if over is None else TimeAxis(as_role(over), every, date_format)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CalframeWarning)
        refuse_accuracy_of_risks(evaluation, [metric or ""])
        answer = run(evaluation, partial(build_reviews, ReviewOptions(on, periods, ranked_by)))
    reviews, evaluation = answer.result, answer.evaluation
    messages = list(dict.fromkeys(str(each.message) for each in caught if each.category is CalframeWarning))
    settings = _describe_settings(evaluation, named, reviews)
    own = {"metric": metric, "on": on, "id": id, "over": over, "every": every, "date_format": date_format}
    commands = CommandWriter(as_paths(data), {**options, **own}, file)
    page = render_report(reviews, commands, messages, evaluation.spec.level, _describe_inputs(evaluation), settings)
    with write_atomically(file) as draft:
        draft.write_text(page, encoding="utf-8")
    note(" ".join([evaluation.layout.description, *evaluation.design.describe()]))
    for message in messages:
        warn(message)


def _describe_inputs(evaluation: Evaluation) -> list[str]:
    files = evaluation.files
    names = [f"{file.name} ({file.size / 1e6:,.2f} MB)" for file in files[:_FILES_NAMED]]
    more = [f"and {pluralize(len(files) - _FILES_NAMED, 'more file')}"] if len(files) > _FILES_NAMED else []
    return names + more or ["a frame in Python"]


def _describe_settings(
    evaluation: Evaluation, named: dict[str, tuple[Role, ...]], reviews: list[Review]
) -> dict[str, str]:
    from importlib.metadata import version

    rows, spec = evaluation.rows, evaluation.spec
    named = {**named, "Paired by": evaluation.design.id if any(review.paired for review in reviews) else ()}
    single = {"Mean over runs": evaluation.design.run, "Mean over": evaluation.design.average}
    single |= {"Weight": rows.weight, "Count": rows.count, "Cluster": rows.cluster}
    roles = {"Keys": rows.keys, **named, **{title: as_roles(role) for title, role in single.items()}}
    settings = {
        "Layout": evaluation.layout.description,
        **{
            title: ", ".join(
                each.name if each.is_column or is_row_number(each) else str(each.expr) for each in roles[title]
            )
            for title in roles
        },
        "Derived": "; ".join(f"{name} = {formula}" for name, formula in spec.derive.items()),
        "Rows": "" if spec.where is None else f"where {spec.where}",
        "Bins": "; ".join(dict.fromkeys(str(review.binning) for review in reviews)),
        "Level": f"{spec.level * 100:g}%",
        "Made with": f"calframe {version('calframe')}",
    }
    return {name: value for name, value in settings.items() if value}

"""The list of checks, in the order in which they run."""

from functools import partial

import polars as pl

from calframe.core.rows import PlainRows
from calframe.core.sums import Sum
from calframe.engine.checks import bad_rows, direction, noise
from calframe.engine.checks.check import Check, Needs, Scanned
from calframe.engine.request import Request
from calframe.io.runner import peek
from calframe.layouts.layout import Evidence
from calframe.prepare.evaluation import Evaluation


def _count_suspects(evaluation: Evaluation) -> Needs:
    checks = enumerate(evaluation.layout.value_checks)
    columns = {f"suspects_{at}": check.suspect for at, check in checks if check.suspect}
    return Needs([Sum(name, pl.col(name).fill_null(False), power=0) for name in columns], columns)


def _run_value_checks(scanned: Scanned) -> None:
    """Tell each of the layout's own checks how many suspect rows the scan counted."""
    evaluation, cells = scanned.evaluation, scanned.all_cells
    dataset, spec, rows = evaluation.dataset, evaluation.spec, int(cells["count"].sum())
    first_repeating = next((at for at, step in enumerate(dataset.steps) if step.repeats_rows), len(dataset.steps))
    source = dataset.before_step(first_repeating)
    peeks = [partial(peek, each) for each in (dataset, source.without_filters(), dataset.without_filters())]
    for at, check in enumerate(evaluation.layout.value_checks):
        suspects = int(cells[f"suspects_{at}"].sum()) if check.suspect else 0
        check.conclude(Evidence(suspects, rows, evaluation.layout.named, spec.named, spec.drops_bad_rows, *peeks))


CHECKS = (
    # The layout's checks come first, since a misread column is the likeliest cause of bad rows.
    Check(_run_value_checks, _count_suspects),
    Check(bad_rows.refuse_bad_rows, on_every_tally=True),
    Check(direction.check_direction, direction.needs),
    Check(noise.note_if_weights_look_like_counts, noise.needs),
    Check(bad_rows.warn_if_many_were_dropped),
    Check(bad_rows.warn_if_no_rows_are_left),
    Check(noise.warn_of_few_clusters, on_every_tally=True),
)


def with_needs_of_checks(evaluation: Evaluation, request: Request) -> tuple[PlainRows, Request]:
    """The rows and the request of a first scan, with the columns and sums that the checks need."""
    rows = evaluation.rows
    for needs in (check.needs(evaluation) for check in CHECKS):
        rows, request = rows.with_extras(needs.columns), request.with_sums(*needs.sums)
    return rows, request

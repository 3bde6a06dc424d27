"""The confidence that goes with each of lm-evaluation-harness's accuracies, which rank the choices differently."""

from typing import Any, TypedDict

import polars as pl

from calframe.io.copies import once_per_file
from calframe.io.storage import File
from calframe.io.text.json_text import read_record_batches
from calframe.messages.errors import CalframeError, pluralize, quote

_CHOICES, _LIKELIHOODS = pl.col("choices"), pl.col("likelihoods")
_RANKED_BY = {
    "acc": _LIKELIHOODS,
    "acc_norm": _LIKELIHOODS / _CHOICES.list.eval(pl.element().str.len_chars()),
    "acc_bytes": _LIKELIHOODS / _CHOICES.list.eval(pl.element().str.len_bytes()),
    "acc_mutual_info": _LIKELIHOODS - pl.col("unconditional"),
}
METRICS = tuple(_RANKED_BY)
"""A task is judged by the first of these that it logs."""


class _LoggedRequests(TypedDict, total=False):
    arguments: Any
    target: Any


@once_per_file
def _read_choices(file: File) -> pl.DataFrame:
    """Each sample's `target`, and as `choices` the continuation of each of its requests."""
    choices, targets = [], []
    for samples in read_record_batches(file, _LoggedRequests):
        choices += [_continuations(sample.get("arguments") or []) for sample in samples]
        targets += [str(sample.get("target")) for sample in samples]
    return pl.DataFrame({"choices": choices, "target": targets}, {"choices": pl.List(pl.String), "target": pl.String})


def _continuations(requests: Any) -> list[str]:
    """A request is a context and a continuation: an object, or in early versions a list."""
    if isinstance(requests, dict):
        found = [request.get("arg_1") for request in requests.values() if isinstance(request, dict)]
    else:
        found = [request[1] for request in requests if isinstance(request, list) and request[1:]]
    return [str(text) for text in found if text is not None]


def compute_confidence(file: File, samples: pl.DataFrame, metric: str, delimiter: str | None) -> pl.Series:
    """The top of the softmax of what `metric` ranks the choices by. With one request, its probability.

    `samples` holds the file's `filtered_resps` and its metrics. The harness put `delimiter` before each choice.
    """
    answers = pl.col("filtered_resps").list.eval(pl.element().list.first().cast(pl.Float64, strict=False))
    # For mutual information it asks about every choice again, with no context.
    count = answers.list.len() // (2 if "acc_mutual_info" in samples.columns else 1)
    rows = samples.select(metric, likelihoods=answers.list.head(count), unconditional=answers.list.tail(count))
    if rows.select((_LIKELIHOODS.list.len() == 1).all()).item():
        return rows.select(_LIKELIHOODS.list.first().exp()).to_series()
    if metric in ("acc_norm", "acc_bytes"):
        rows = _strip_delimiter(_add_choices(rows, file, metric), file, metric, delimiter)
    logits = _RANKED_BY[metric]
    total = (logits - logits.list.max()).list.eval(pl.element().fill_null(float("nan")).exp()).list.sum()
    return rows.select(1 / total).to_series()


def _add_choices(rows: pl.DataFrame, file: File, metric: str) -> pl.DataFrame:
    """Add `target` and `choices`, with a choice for each likelihood."""
    rows = rows.hstack(_read_choices(file)).with_columns(_CHOICES.list.head(_LIKELIHOODS.list.len()))
    cause = f"There is no confidence for {metric} in {quote(file.name)}. It divides by each choice's length, but"
    if rows.select((_CHOICES.list.len() != _LIKELIHOODS.list.len()).any()).item():
        raise CalframeError(f"{cause} 'arguments' does not hold the choices. Use the file as the harness wrote it.")
    if rows.select((_CHOICES.list.n_unique() == 1).all()).item():
        raise CalframeError(
            f"{cause} the choices are inside the prompts, as in Winogrande, and are not logged on their own. "
            "Judge the task by acc, or leave its file out."
        )
    return rows


def _strip_delimiter(rows: pl.DataFrame, file: File, metric: str, delimiter: str | None) -> pl.DataFrame:
    """Leave the texts whose lengths the harness divided by."""
    texts = rows["choices"].explode()
    if delimiter is None:
        # A space is the default. A task that changes it mostly uses line breaks.
        delimiter = str(texts.str.extract(r"^(\n+)").min()) if texts.str.starts_with("\n").all() else " "
    # Under a chat template the delimiter is left out, so a leading one may be part of the choice. Try both, and keep
    # whichever agrees with the log.
    stripped = rows.with_columns(_CHOICES.list.eval(pl.element().str.strip_prefix(delimiter)))
    options = [stripped, rows] if texts.str.starts_with(delimiter).all() else [rows]
    counts = [_count_contradictions(option, metric) for option in options]
    if contradictions := min(counts):
        raise CalframeError(
            f"In {pluralize(contradictions, 'sample')} of {quote(file.name)}, the choices' lengths do not give the "
            f"{metric} that was logged, so it has no confidence. Either the run's results file, which holds the "
            f"task's delimiter, is not beside it, or the task has its own rule for {metric}. "
            "acc, if the task logs it, needs no lengths."
        )
    return options[counts.index(contradictions)]


def _count_contradictions(rows: pl.DataFrame, metric: str) -> int:
    """In how many samples these choices' lengths give another outcome than was logged.

    A target is the right choice's text, or else its position.
    """
    target, picked = pl.col("target"), _RANKED_BY[metric].list.arg_max()
    position, is_right = target.cast(pl.UInt32, strict=False), pl.col(metric).cast(pl.Float64, strict=False) == 1
    agrees = [
        pl.when(_CHOICES.list.contains(target)).then((_CHOICES.list.get(picked) == target) == is_right),
        (picked == position) == is_right,
    ]
    return rows.filter(pl.max_horizontal(agrees).not_()).height

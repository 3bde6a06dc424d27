"""`cf.tally` and `cf.merge_tallies`."""

from collections.abc import Iterable
from typing import Unpack

import polars as pl
import polars.selectors as cs

from calframe.calls import NO_DATA, Data, Eager, Evaluation, Frame, Question, Request, Tally, data_call, evaluate
from calframe.calls.public import public_call
from calframe.calls.question import FromTallies
from calframe.core.columns import Columns, as_roles, col, inputs_of, require_columns
from calframe.core.stored import STORED_SUMS, TALLY_COLUMNS, WEIGHTED_TALLY_COLUMNS, tally_keys, to_stored
from calframe.io.dataset import Dataset
from calframe.messages.errors import CalframeError, quote
from calframe.prepare.inputs import Table, as_dataset, as_paths, is_lazy
from calframe.prepare.spec import TallyOptions
from calframe.prepare.tallies import holds_tallies
from calframe.values.class_names import are_numbers_in_doubt
from calframe.values.keys import align_keys


@data_call
def tally(data: Frame | Eager = NO_DATA, **options: Unpack[TallyOptions]) -> Frame:
    """Sums per group and bin, which `summary` and `calibration_curve` accept in place of the rows.

    Parameters
    ----------
    data
        As in `summary`. Tallies are merged.
    **options
        As in `summary`, except for ``cluster``, ``level`` and quantile bins, whose sums would not add up.
        Give as ``by`` the finest keys that later questions may need; tallies keep all theirs by default.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        A row for each occupied bin of each group, in the format of docs/tallies.md.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> sums = cf.tally(pl.DataFrame({"score": [0.75, 0.75], "correct": [1, 0]}))
    >>> sums.select("bin", "count", "sum_score", "sum_outcome").rows()
    [(7, 2, 1.5, 1.0)]
    >>> cf.summary(sums)["ece"].item()
    0.25
    """
    return ask_tally(data, **options).table_like(data)


def ask_tally(data: Data, **options: Unpack[TallyOptions]) -> Question:
    evaluation = evaluate(data, options, TallyOptions)
    if evaluation.spec.binning.strategy == "quantile":
        raise CalframeError("Quantile bins differ between dumps, so their tallies would not add up. Use uniform bins.")
    if not evaluation.has_rows and evaluation.spec.by is None:
        # Preparing every column refuses a key whose types clash, which would otherwise be left out.
        evaluation = evaluation.with_rows(keys=as_roles(tally_keys(evaluation.dataset.prepare_all_columns().columns)))
    request = Request(evaluation.sums_for(STORED_SUMS), binning=evaluation.spec.binning)
    columns = WEIGHTED_TALLY_COLUMNS if evaluation.is_weighted else TALLY_COLUMNS
    return Question(evaluation, columns, FromTallies([request], _to_stored_tally), order=["bin"])


def _to_stored_tally(evaluation: Evaluation, shards: Iterable[Tally]) -> pl.DataFrame:
    return pl.concat(to_stored(shard.cells, shard.binning or evaluation.spec.binning) for shard in shards)


@public_call
def merge_tallies(tallies: Iterable[Data] | Data, *, by: Columns = None) -> Table:
    """Add tallies up.

    Parameters
    ----------
    tallies
        Results of `tally`, or paths of tally files. They must share their binning.
    by
        The keys to keep. By default all, which every tally must then have; ``[]`` pools everything.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        One tally; lazy if any of the inputs was.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> monday = cf.tally(pl.DataFrame({"score": [0.75, 0.75], "correct": [1, 1]}))
    >>> tuesday = cf.tally(pl.DataFrame({"score": [0.75, 0.75], "correct": [1, 0]}))
    >>> cf.summary(cf.merge_tallies([monday, tuesday]))["ece"].item()
    0.0
    """
    single = not isinstance(tallies, Iterable) or isinstance(tallies, str) or hasattr(tallies, "columns")
    items: list[Data] = [tallies] if single else list(tallies)  # type: ignore[list-item, arg-type]
    if not items:
        raise CalframeError("There are no tallies to merge. Pass at least one.")
    paths = as_paths(items)
    datasets = [as_dataset(paths)] if paths else [as_dataset(item) for item in items]
    if not all(map(holds_tallies, datasets)):
        raise CalframeError("Only tallies can be merged, and one of these holds rows. Pass it through cf.tally first.")
    if len(datasets) == 1 and not is_lazy(*items):
        return tally(datasets[0], by=by)
    merged = tally(_stack_tallies(datasets, by), by=by)
    return merged if is_lazy(*items) else merged.collect()


def _stack_tallies(datasets: list[Dataset], by: Columns) -> pl.LazyFrame:
    """The tallies one under another, with each key in a type that they share."""
    columns = pl.Schema({name: dtype for dataset in datasets for name, dtype in dataset.columns.items()})
    keys = tally_keys(columns) if by is None else inputs_of(as_roles(by, columns))
    for dataset in datasets:
        require_columns(keys, dataset.schema, "one of the tallies")
    frames = [dataset.prepare_all_columns().prepare_columns(keys, keys).scan() for dataset in datasets]
    for key in keys:
        types = [frame.collect_schema()[key] for frame in frames]
        if are_numbers_in_doubt(types):
            raise CalframeError(
                f"One tally has class names for {quote(key)} that are numbers, and another has numbers that may be "
                "their positions. Tally both dumps again."
            )
        if len(set(types)) > 1:
            aligned = align_keys(*((col(key), dtype) for dtype in types))
            frames = [frame.with_columns(own.alias(key)) for frame, own in zip(frames, aligned, strict=True)]
    sums = cs.by_name(WEIGHTED_TALLY_COLUMNS, require_all=False)
    frames = [frame.select(*map(col, keys), sums) for frame in frames]
    return pl.concat(frames, how="diagonal_relaxed")

"""`cf.tally` and `cf.merge_tallies`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Unpack

import polars as pl
import polars.selectors as cs

from calframe.calls import (
    NO_DATA,
    Data,
    Eager,
    Evaluation,
    Frame,
    Purpose,
    Question,
    Request,
    Tally,
    data_call,
    evaluate,
)
from calframe.calls.public import public_call
from calframe.calls.question import FromTallies
from calframe.core.columns import Columns, as_roles, col, inputs_of, require_columns
from calframe.core.stored import (
    CONTENTS_COLUMNS,
    OWN_COLUMNS,
    STORED_SUMS,
    TALLY_COLUMNS,
    WEIGHTED_COLUMNS,
    Contents,
    tally_keys,
    to_stored,
)
from calframe.io.dataset import Dataset
from calframe.messages.errors import CalframeError, quote
from calframe.messages.suggestions import as_list
from calframe.prepare.design.roles import has_a_roles_name
from calframe.prepare.inputs import Table, as_dataset, as_paths, is_lazy
from calframe.prepare.spec import Names, TallyOptions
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
        As in `summary`, except for ``level`` and quantile bins, whose sums would not add up. Of a
        ``cluster`` it records only that there was one, and such a tally gives no intervals.
        Give as ``by`` the finest keys that later questions may need; tallies keep all theirs by default.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        A row for each occupied bin of each group, in the format of docs/methods.md.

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
    evaluation = evaluate(data, options, TallyOptions, Purpose(stores=True))
    if evaluation.spec.binning.strategy == "quantile":
        raise CalframeError("Quantile bins differ between dumps, so their tallies would not add up. Use uniform bins.")
    request = Request(evaluation.sums_for(STORED_SUMS), binning=evaluation.spec.binning)
    columns = TALLY_COLUMNS | CONTENTS_COLUMNS | (WEIGHTED_COLUMNS if evaluation.is_weighted else {})
    return Question(evaluation, columns, FromTallies([request], _to_stored_tally), order=["bin"])


def _to_stored_tally(evaluation: Evaluation, shards: Iterable[Tally]) -> pl.DataFrame:
    return pl.concat(
        to_stored(shard.cells, shard.binning or evaluation.spec.binning, _describe_contents(evaluation, shard))
        for shard in shards
    )


def _describe_contents(evaluation: Evaluation, shard: Tally) -> Contents:
    if evaluation.has_rows:
        layout, design, is_clustered = evaluation.layout, evaluation.design, evaluation.rows.cluster is not None
        return Contents(
            layout.kind.name, layout.class_key is not None, is_clustered, design.repeats, design.least_example
        )
    repeats = shard.contents.repeats
    return replace(shard.contents, repeats=repeats and tuple(key for key in repeats if key in evaluation.key_names))


@public_call
def merge_tallies(tallies: Iterable[Data] | Data, *, by: Columns = None, pool: Names = None) -> Table:
    """Add tallies up.

    Parameters
    ----------
    tallies
        Results of `tally`, or paths of tally files. They must share their binning.
    by
        The keys to keep. By default all, which every tally must then have. Models, splits,
        runs and a classwise tally's classes are always kept, unless they are in ``pool``.
    pool
        Keys to put together.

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
        return tally(datasets[0], by=by, pool=pool)
    merged = tally(_stack_tallies(datasets, by, pool), by=by, pool=pool)
    return merged if is_lazy(*items) else merged.collect()


def _stack_tallies(datasets: list[Dataset], by: Columns, pool: Names) -> pl.LazyFrame:
    """The tallies one under another, with each key in a type that they share."""
    columns = pl.Schema({name: dtype for dataset in datasets for name, dtype in dataset.columns.items()})
    require_columns(as_list(pool), columns, "the tallies")
    keys = (
        [key for key in tally_keys(columns) if key not in as_list(pool)]
        if by is None
        else inputs_of(as_roles(by, columns))
    )
    # Whether a model or a run is kept apart is decided later, so it must still be there.
    others = (key for key in tally_keys(columns) if key not in (*keys, *as_list(pool)))
    keys += [key for key in others if has_a_roles_name(key) or all(key in each.schema for each in datasets)]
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
    sums = cs.by_name(OWN_COLUMNS, require_all=False)
    pooled = cs.by_name(as_list(pool), require_all=False).cast(pl.String)
    frames = [frame.select(*map(col, keys), pooled, sums) for frame in frames]
    return pl.concat(frames, how="diagonal_relaxed")

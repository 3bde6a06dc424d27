"""`cf.tally` and `cf.merge_tallies`."""

from collections.abc import Iterable
from dataclasses import replace

import polars as pl
import polars.selectors as cs

from calframe.api.inputs import Data, Table, as_dump, as_paths, table_call
from calframe.api.options import open_study
from calframe.api.stored_study import holds_tallies
from calframe.api.study import Client, Invalid, Study, warn_if_empty
from calframe.core.binning import Bins, EdgeRule, Strategy
from calframe.core.columns import Column, Columns, as_roles, require_columns
from calframe.core.stored import STORED_SUMS, TALLY_COLUMNS, tally_keys, to_stored
from calframe.errors import CalframeError
from calframe.io.dump import Dump
from calframe.io.source import Frame


@table_call
def tally(
    data: Data,
    *,
    by: Columns = None,
    score: Column = "score",
    correct: Column = "correct",
    target: Column | None = None,
    weight: Column | None = None,
    bins: Bins | None = None,
    edge_rule: EdgeRule | None = None,
    strategy: Strategy = "uniform",
    where: str | pl.Expr | None = None,
    invalid: Invalid = "raise",
    client: Client = None,
) -> Table:
    """Sums per group and bin, which `summary` and `calibration_curve` accept in place of the rows.

    Parameters
    ----------
    data
        As in `summary`. Tallies are merged.
    by
        The finest keys that later questions may need. For tallies, by default all that they have.
    score, correct, target, weight, bins, edge_rule, where, invalid, client
        As in `summary`.
    strategy
        Only ``"uniform"``: quantile bins differ between dumps, so their sums would not add up.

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
    if strategy == "quantile":
        raise CalframeError("Quantile bins differ between dumps, so their tallies would not add up. Use uniform bins.")
    dump = as_dump(data)
    if by is None and holds_tallies(dump):
        by = tally_keys(dump.schema)
    study = open_study(
        dump,
        score=score,
        correct=correct,
        target=target,
        weight=weight,
        by=by,
        bins=bins,
        edge_rule=edge_rule,
        strategy=strategy,
        where=where,
        invalid=invalid,
        client=client,
    )

    def compute(study: Study) -> pl.DataFrame:
        table = to_stored(pl.concat(study.tallies(None, STORED_SUMS)), study.binning)
        warn_if_empty(table)
        return table

    return replace(study, lazy=isinstance(data, pl.LazyFrame)).table(TALLY_COLUMNS, compute, order=["bin"])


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
    dumps = [as_dump(paths)] if paths else [as_dump(item) for item in items]
    if not all(map(holds_tallies, dumps)):
        raise CalframeError("Only tallies can be merged, and one of these holds rows. Pass it through cf.tally first.")
    merged = dumps[0] if len(dumps) == 1 else _stacked(dumps, by)
    return tally(merged.scan() if any(isinstance(item, pl.LazyFrame) for item in items) else merged, by=by)


def _stacked(dumps: list[Dump], by: Columns) -> Dump:
    columns = dict.fromkeys(name for dump in dumps for name in dump.schema)
    keys = tally_keys(columns) if by is None else [name for key in as_roles(by) for name in key.inputs]
    for dump in dumps:
        require_columns(keys, dump.schema, "one of the tallies")
    frames = [dump.scan() for dump in dumps]
    if any(dump.schema != dumps[0].schema for dump in dumps):
        frames = [frame.with_columns((cs.categorical() | cs.enum()).cast(pl.String)) for frame in frames]
    return Dump(Frame(pl.concat(frames, how="diagonal_relaxed")))

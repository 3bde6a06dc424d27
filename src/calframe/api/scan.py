"""`cf.scan`."""

import polars as pl

from calframe.api.inputs import Paths, as_paths, remembered
from calframe.errors import CalframeError
from calframe.io.dump import Dump
from calframe.io.files import Files


def scan(source: Paths) -> pl.LazyFrame:
    """Many files as one LazyFrame.

    It reads Parquet, Arrow IPC, CSV, TSV, JSON Lines and JSON arrays, on disk or under ``s3://``.
    Folders named ``key=value`` become columns. Types that differ between files are widened, and a
    column that some files lack is null there.

    The frame remembers its files, also through `top_label`, `one_vs_rest` and `stack_models`. So
    `summary` and the others can still cut it into shards, and name the file of a bad row.

    Parameters
    ----------
    source
        A file, a folder, a glob pattern, ``"-"`` for standard input, or a list of these.

    Returns
    -------
    polars.LazyFrame

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> cf.scan("data/digits").select(pl.col("model").n_unique()).collect().item()
    4
    """
    paths = as_paths(source)
    if paths is None:
        raise CalframeError(f"scan takes paths, not a {type(source).__name__}. Other calls take frames as they are.")
    dump = Dump(Files.open(paths)).pinned()
    return remembered(dump.scan(), dump)

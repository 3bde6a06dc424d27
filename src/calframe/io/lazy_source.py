"""A LazyFrame whose rows come from Python, a piece at a time."""

from collections.abc import Callable, Iterable, Iterator

import polars as pl
from polars.io.plugins import register_io_source


def scan_pieces(read: Callable[[list[str]], Iterable[pl.DataFrame]], schema: pl.Schema) -> pl.LazyFrame:
    """`read` is given the columns that a query needs, and is left as soon as the query has enough rows."""

    def pieces(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        names = schema.names() if columns is None else columns
        # Even a count of the rows needs one column.
        for whole in read(names or schema.names()[:1]):
            piece = whole if limit is None else whole.head(limit)
            piece = piece if names else pl.DataFrame(height=piece.height)
            yield piece if predicate is None else piece.filter(predicate)
            if limit is not None and not (limit := limit - piece.height):
                return

    return register_io_source(pieces, schema=schema)

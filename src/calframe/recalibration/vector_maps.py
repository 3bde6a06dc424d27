"""Serving whole vectors. `fit` judges its maps through these same functions, so that it reports what is served."""

from functools import partial
from typing import Any

import polars as pl

from calframe.core.rows import SCORE
from calframe.recalibration.dirichlet import LinearMap
from calframe.recalibration.maps import MAP, MARGIN, finite_logit, is_end, with_calibrated


def with_class_scores(rows: pl.LazyFrame, maps: pl.DataFrame, width: int, from_logits: bool) -> pl.LazyFrame:
    """Add `calibrated` to plain rows with a `map`, among which each vector's classes follow one another.

    Where each class has its own map, the vector is rescaled to sum to 1. A null makes its whole vector null.
    """
    rows = with_calibrated(rows.with_columns(logit=finite_logit(from_logits), is_end=is_end(from_logits)), maps)
    serve = partial(_serve_classes, maps, width)
    return rows.with_columns(calibrated=pl.struct(SCORE, MAP, "calibrated").map_batches(serve, pl.Float64))


def with_new_vectors(rows: pl.LazyFrame, maps: pl.DataFrame, width: int) -> pl.LazyFrame:
    """Add `vector`, the new probabilities, to rows with a `map` and a list of `chances`."""
    serve = partial(_serve_vectors, maps, width)
    return rows.with_columns(
        vector=pl.struct("chances", MAP).map_batches(serve, pl.List(pl.Float64), is_elementwise=True)
    )


def _serve_classes(maps: pl.DataFrame, width: int, rows: pl.Series) -> pl.Series:
    import numpy as np

    chances, numbers, masses = (
        column.cast(pl.Float64).to_numpy().reshape(-1, width) for column in rows.struct.unnest()
    )
    served = masses / masses.sum(axis=1, keepdims=True)
    _map_whole_vectors(chances, numbers[:, 0], maps, into=served)
    served[np.isnan(numbers).any(axis=1)] = np.nan
    return pl.Series(served.ravel(), nan_to_null=True)


def _serve_vectors(maps: pl.DataFrame, width: int, rows: pl.Series) -> pl.Series:
    import numpy as np

    chances, numbers = rows.struct.unnest()
    served = np.full((len(rows), width), np.nan)
    matrix = chances.list.to_array(width).to_numpy().reshape(served.shape)
    _map_whole_vectors(matrix, numbers.cast(pl.Float64).to_numpy(), maps, into=served)
    vectors = pl.Series(served).arr.to_list()
    return pl.select(pl.when(pl.Series(~np.isnan(served[:, 0]))).then(vectors)).to_series()


def _map_whole_vectors(chances: Any, numbers: Any, maps: pl.DataFrame, into: Any) -> None:
    """Fill in the rows whose map is of the whole vector."""
    import numpy as np

    width = chances.shape[1]
    by_map = pl.DataFrame({"map": numbers}).with_row_index().drop_nans().group_by(MAP.cast(pl.Int64)).agg("index")
    for number, rows in zip(*by_map, strict=True) if "weights" in maps else ():
        if (weights := maps["weights"][number]) is not None:
            shape = (width, width) if len(weights) > width else (width,)
            own_map = LinearMap(weights.to_numpy().reshape(shape), maps["biases"][number].to_numpy())
            masses = np.exp(own_map(np.log(np.maximum(chances[rows], maps["floor"][number]))))
            into[rows] = np.clip(masses / masses.sum(axis=1, keepdims=True), MARGIN, 1 - MARGIN)

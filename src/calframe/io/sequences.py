"""Arrays, lists and Series as the columns of a table."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import polars as pl

from calframe.io.binary.meanings import to_series
from calframe.messages.errors import CalframeError, first_line, quote


def named_columns(value: Any) -> dict[str, Any]:
    """A frame's columns. One whose columns are only numbered from 0 is a matrix, and gives none."""
    names = list(getattr(value, "columns", ()))
    return {} if names == list(range(len(names))) else {str(name): value[name] for name in names}


def arrays_to_table(arrays: Mapping[Any, Any]) -> pl.DataFrame:
    """A table whose rows are matched by position.

    A matrix becomes a column of vectors, and a frame gives its own columns.
    """
    if not arrays:
        raise CalframeError("The mapping holds no arrays. Give one for each column.")
    every = [pair for name, values in arrays.items() for pair in (named_columns(values) or {name: values}).items()]
    columns = [_to_column(str(name), values) for name, values in every]
    if len({len(column) for column in columns}) > 1:
        lengths = ", ".join(f"{quote(column.name)} has {len(column):,}" for column in columns)
        raise CalframeError(f"The arrays differ in length: {lengths}. Each needs a value or a vector for each example.")
    return pl.DataFrame(columns)


def _to_column(name: str, values: Any) -> pl.Series:
    pandas = sys.modules.get("pandas")
    try:
        if isinstance(values, pl.Series):
            return values.alias(name)
        if pandas and isinstance(getattr(values, "dtype", None), pandas.api.extensions.ExtensionDtype):
            return to_series(name, values)
        if pandas and isinstance(values, pandas.Series):
            return pl.Series(name, values)
        return _from_numpy(name, values)
    except CalframeError:
        raise
    except (TypeError, ValueError, RuntimeError, OverflowError, pl.exceptions.PolarsError) as error:
        raise CalframeError(f"Cannot make a column of {quote(name)}: {first_line(error)}") from error


def _from_numpy(name: str, values: Any) -> pl.Series:
    import numpy as np

    # As objects, so that a list keeps its nulls and may have rows of different lengths.
    array = np.asarray(values, dtype=object) if isinstance(values, list | tuple) else np.asanyarray(values)
    if array.ndim == 0:
        raise CalframeError(f"{quote(name)} is a single {type(values).__name__}, and must have a value for each row.")
    if array.ndim > 2:
        raise CalframeError(
            f"{quote(name)} has the shape {array.shape}, and a column needs one dimension or two. For tokens or "
            "pixels, pass array.reshape(-1, classes) with the classes last; for an ensemble, its mean."
        )
    if array.shape[1:] == (1,):
        # A single output often comes as a matrix of one column.
        array = array.reshape(-1) if type(array) is not np.matrix else np.asarray(array)[:, 0]
    if array.dtype.kind == "O" or np.ma.isMaskedArray(array):
        return pl.Series(name, [_to_python_value(item) for item in array.tolist()], strict=False)
    known = {"S": "U", "M": "datetime64[us]", "f": "float64" if array.itemsize > 8 else None}.get(array.dtype.kind)
    # NaN is how NumPy and pandas write a missing value.
    return pl.Series(name, np.ascontiguousarray(array, known or array.dtype.newbyteorder("=")), nan_to_null=True)


def _to_python_value(item: Any) -> Any:
    """One item of an object array as a value that polars takes, with pandas' and NumPy's missing values as None."""
    item, kind = item.tolist() if hasattr(item, "tolist") else item, type(item).__name__
    if kind in ("NAType", "NaTType") or (isinstance(item, float) and math.isnan(item)):
        return None
    return str(item) if kind in ("Period", "Interval") else item

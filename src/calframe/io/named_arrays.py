"""Vectors whose type carries the names of their classes, so that the names stay with them in any frame or file."""

import json
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from calframe.io.reader import Reader
from calframe.messages.errors import quote, quote_list

_EXTENSION = "calframe.classes"


def as_named_array(vectors: pl.Expr, dtype: pl.DataType, names: Sequence[str]) -> pl.Expr:
    return vectors.ext.to(pl.Extension(_EXTENSION, dtype, json.dumps(list(names))))


def is_named_array(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Extension) and dtype.ext_name() == _EXTENSION


def with_plain_arrays(reader: Reader) -> Reader:
    """The reader with any such columns as plain arrays, and their names among its `class_names`."""
    named = {
        column: dtype
        for column, dtype in reader.schema.items()
        if isinstance(dtype, pl.Extension) and is_named_array(dtype)
    }
    if not named:
        return reader
    schema = {**reader.schema, **{column: dtype.ext_storage() for column, dtype in named.items()}}
    names = {column: tuple(json.loads(dtype.ext_metadata() or "[]")) for column, dtype in named.items()}
    return replace(reader, schema=pl.Schema(schema), class_names={**reader.class_names, **names})


def describe_disagreement(column: str, orders: Sequence[Sequence[str]]) -> str:
    listed = "; ".join(quote_list(names, 4) for names in orders)
    return f"The files number the classes of {quote(column)} in different ways: {listed}."

"""Finding each new row's group among those of the fit, whatever types the keys now have."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from calframe.core.columns import Role
from calframe.core.rows import PlainRows
from calframe.io.dataset import Dataset
from calframe.messages.errors import CalframeError, quote, spell_option
from calframe.prepare.design.candidates import with_missing_roles_as_null
from calframe.prepare.design.roles import FILE
from calframe.prepare.join import list_numbered_columns
from calframe.recalibration.stored import Fitted
from calframe.values.class_names import categories_of, has_word_names, list_positions
from calframe.values.keys import align_keys, as_text, is_text


def with_maps(rows: pl.LazyFrame, keys: list[str], fitted: Fitted) -> pl.LazyFrame:
    """Add `map`: each row's map, or null for an unseen group.

    Keys are matched by value, since another dump may store another type.
    """
    if not fitted.by:
        return rows.with_columns(map=pl.lit(0, pl.Int64))
    groups = fitted.groups.select("map", **{key: pl.col("key").list.get(at) for at, key in enumerate(keys)})
    schema = rows.collect_schema()
    pairs = [align_keys((pl.col(key), schema[key]), (pl.col(key), pl.String())) for key in keys]
    ours, stored = ({key: pair[side] for key, pair in zip(keys, pairs, strict=True)} for side in (0, 1))
    # 1 and 1.0 are one key, unless the fit saw both.
    if groups.select(**stored).is_unique().all():
        rows, groups = rows.with_columns(**ours), groups.with_columns(**stored)
    elif floats := [name for name, key in zip(fitted.by, keys, strict=True) if _merges_keys(groups[key], schema[key])]:
        raise CalframeError(
            f"The fit has a map for each spelling of one number in {quote(floats[0])}, such as 1.1 and 1.10, and this "
            "data holds plain numbers. Give the column as text, or pass the path of a text file."
        )
    else:
        rows = rows.with_columns(as_text(pl.col(key), schema[key]) for key in keys)
    return rows.join(groups.lazy(), on=keys, how="left", nulls_equal=True, maintain_order="left")


def _merges_keys(fitted_keys: pl.Series, dtype: pl.DataType) -> bool:
    """Whether two keys of the fit are one value in a column of this type."""
    return dtype.is_float() and fitted_keys.unique().cast(dtype, strict=False).drop_nulls().is_duplicated().any()


def as_fitted(key: Role, fitted: Fitted, dataset: Dataset) -> Role:
    """A key of class names as the numbers that the fit has for them, if it has numbers."""
    seen = set(fitted.groups["key"].list.get(fitted.by.index(key.name)).drop_nulls())
    if not (names := _list_numbered_names(key, seen - {"-1"}, fitted, dataset)):
        return key
    # A name that the fit lacks must not pass for a number, and null is the -1 that marks a row with no label.
    text = key.expr.cast(pl.String)
    unknown = "class " + text if key.dtype(dataset.schema) == pl.Enum else text
    number = text.replace_strict(names, list_positions(names), default=unknown)
    return replace(key, expr=number.fill_null("-1") if "-1" in seen else number, is_column=False)


def _list_numbered_names(key: Role, seen: set[str], fitted: Fitted, dataset: Dataset) -> list[str]:
    """The names whose positions are the values `seen` by the fit. Empty if the key matches those as it is."""
    dtype = key.dtype(dataset.schema)
    names = categories_of(dtype)
    if key.name in fitted.enum_keys:
        fitted_names = fitted.enum_keys[key.name] or []
        return fitted_names if names or (is_text(dtype) and has_word_names(pl.Enum(fitted_names))) else []
    # The fit saw plain values. They are positions if they cannot be names, or if these files store positions.
    may_be_names = seen <= set(names) and key.name not in list_numbered_columns(dataset)
    return names if seen <= set(list_positions(names)) and not may_be_names else []


def prepare_keys(dataset: Dataset, scores: PlainRows) -> Dataset:
    """Refuse rows that lack a key of the fit, which may have found it unasked."""
    for key in (key for key in scores.keys if key.is_column and key.name not in dataset.schema):
        try:
            dataset = dataset.prepare_columns([key.name], [key.name])
        except CalframeError as error:
            if f"{key.name}_id" in dataset.schema:
                raise CalframeError(f"{error} Fit again by {quote(f'{key.name}_id')}, which these rows have.") from None
            formula = spell_option("derive", {key.name: "'NAME'"})
            raise CalframeError(
                f"{error} The recalibrator has a map for each value of {quote(key.name)}. If these rows all have "
                f"one value, give it as {formula}."
            ) from None
    return dataset


def with_stored_keys(source: Dataset, keys: Sequence[str], replacing: bool) -> Dataset:
    """The rows with the fit's keys as the fit read them: in its letter case, and null in the files that lack a model
    or a run. `file` joins the output, or the models that it told apart would be pooled there.
    """
    spellings = {name.casefold() for name in source.columns}
    source = with_missing_roles_as_null(source, [key for key in keys if key in source.columns])
    names_files = len(source.files) > 1 and not replacing
    stored = [key for key in keys if key.casefold() in spellings or (key == FILE and names_files)]
    return source.prepare_columns(stored, stored)

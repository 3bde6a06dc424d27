"""The model of a results file that has no such column. `match` names it after the file, and so does `apply`."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace

from calframe.io.dataset import Dataset
from calframe.io.storage import with_slashes
from calframe.messages.errors import note, quote_list
from calframe.recalibration.stored import Fitted

MODEL = "model"


def find_model(paths: Iterable[str], fitted: Fitted) -> str | None:
    """The fit's model with which the first of these paths ends that ends with any, less an extension."""
    if MODEL not in fitted.by or MODEL in (fitted.score_source.derive or {}):
        return None
    models = fitted.groups["key"].list.get(fitted.by.index(MODEL)).drop_nulls().unique()
    for path in (with_slashes(os.path.abspath(path)) for path in paths if path):  # noqa: PTH100
        spellings = (path, re.sub(r"\.[A-Za-z]+(\.gz)?$", "", path))
        if found := [name for name in models if any(own.endswith(f"/{name}") for own in spellings)]:
            return str(max(found, key=len))
    return None


def with_models_from_files(dataset: Dataset, fitted: Fitted) -> Dataset:
    """Add `model`, if the fit has that key, the data lacks it, and every file is named after one of the fit's."""
    if fitted.score_source.stack_step or MODEL in map(str.casefold, dataset.columns):
        return dataset
    models = [find_model((file.name, file.source), fitted) for file in dataset.files]
    if not models or None in models:
        return dataset
    note(f"The data has no column {MODEL!r}, so it goes by the files' names: {quote_list(dict.fromkeys(models))}.")
    named = zip(dataset.readers, models, strict=True)
    readers = (replace(reader, path_columns={**reader.path_columns, MODEL: name}) for reader, name in named)
    return replace(dataset, readers=tuple(readers))

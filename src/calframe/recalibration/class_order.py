"""New data's classes against the fit's, which may be in another order."""

from dataclasses import replace

import polars as pl

from calframe.core.steps import Step
from calframe.io.dataset import Dataset
from calframe.io.named_arrays import describe_disagreement
from calframe.layouts.patterns import match_columns
from calframe.layouts.vector_steps import VectorStep
from calframe.layouts.vectors import parse_classes
from calframe.messages.errors import CalframeError, quote_list
from calframe.prepare.class_names import list_vector_classes
from calframe.recalibration.stored import Fitted


def find_last_vector_step(dataset: Dataset) -> VectorStep:
    return next(step for step in reversed(dataset.steps) if isinstance(step, VectorStep))


def with_weights_in_order(fitted: Fitted, dataset: Dataset) -> Fitted:
    """The fit with its maps of whole vectors in the order of the data's classes."""
    step = fitted.score_source.last_step
    if "weights" not in fitted.maps or not isinstance(step, VectorStep) or not step.vectors.classes:
        return fitted
    positions = {str(name): at for at, name in enumerate(step.vectors.classes)}
    order = [positions[str(name)] for name in find_last_vector_step(dataset).vectors.classes or ()]
    if order == sorted(order):
        return fitted
    weights, width = pl.col("weights"), len(order)
    crossed = weights.list.gather([row * width + column for row in order for column in order], null_on_oob=True)
    weights = pl.when(weights.list.len() > width).then(crossed).otherwise(weights.list.gather(order))
    return replace(fitted, maps=fitted.maps.with_columns(weights, pl.col("biases").list.gather(order)))


def in_stored_order(step: Step, dataset: Dataset) -> Step:
    """If the data lists the classes of its vectors, follow its order and not that of the fit."""
    if not (isinstance(step, VectorStep) and step.vectors.classes):
        return step
    column, fitted = step.vectors.columns[0], tuple(map(str, step.vectors.classes))
    numberings = [names for names in list_vector_classes(dataset, column) if not set(names).isdisjoint(fitted)]
    if len(numberings) > 1:
        raise CalframeError(f"{describe_disagreement(column, numberings)} Apply the recalibrator to each on its own.")
    if numberings and sorted(numberings[0]) != sorted(fitted):
        raise CalframeError(
            f"The fit saw the classes {quote_list(fitted)}, and this data lists {quote_list(numberings[0])}. "
            "Fit again on data with the same classes."
        )
    return replace(step, vectors=replace(step.vectors, classes=parse_classes(numberings[0]))) if numberings else step


def refuse_new_classes(fitted: Fitted, schema: pl.Schema) -> None:
    if isinstance(step := fitted.score_source.last_step, VectorStep) and (vectors := step.vectors).pattern:
        found = match_columns(vectors.pattern, schema)
        if new := [name for name in found if name not in vectors.columns and schema[name].is_float()]:
            raise CalframeError(
                f"The fit saw the class columns {quote_list(vectors.columns)}, and this data also has "
                f"{quote_list(new)}. Fit again on data with the same classes."
            )

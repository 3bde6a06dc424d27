"""`Recalibrator.predict`: numbers and arrays in, numbers and arrays out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from calframe.core.columns import as_role, as_roles, col
from calframe.core.rows import PlainRows
from calframe.core.steps import INTERNAL, Derive
from calframe.engine.inputs import as_dataset
from calframe.engine.spec import Invalid, Spec
from calframe.errors import CalframeError, quote, quote_list
from calframe.io.sequences import arrays_to_table, named_columns
from calframe.layouts.vector_steps import TopLabel, VectorStep
from calframe.recalibration.apply import RESULT, Application, Unseen, with_maps
from calframe.recalibration.replacing import replaced
from calframe.recalibration.shapes import Shape, each_shape
from calframe.recalibration.stored import Fitted, Reading, formulas_for

_REMEMBERED = 100_000
"""How many keys' maps are remembered, so that a server which is sent new keys without end does not fill up."""


@dataclass(eq=False)
class Predictor:
    """Sound numbers of one group take a short cut through NumPy. All else, and every refusal, goes through `apply`."""

    fitted: Fitted
    _map_numbers: dict[tuple[Any, ...], int | None] = field(default_factory=dict)

    def predict(self, scores: Any, keys: Mapping[str, Any], unseen: Unseen, invalid: Invalid) -> Any:
        import numpy as np

        if keys.keys() != self._key_names:
            wanted = f"the keys {quote_list(sorted(self._key_names))}" if self._key_names else "no keys"
            raise CalframeError(f"This recalibrator takes {wanted} by keyword, and was given {quote_list(keys)}.")
        if isinstance(self._reading.last, VectorStep):
            return self._predict_vectors(scores, keys, unseen, invalid)
        values = np.asanyarray(scores)
        is_plain = type(values) is np.ndarray and values.dtype.kind in "fiu" and not self._reading.derive
        if is_plain and (shape := self._shape_for(keys, unseen)):
            result = self._calibrated(values.astype(float)[()], shape)
            if result is not None:
                return result if values.ndim else float(result)
        # Keys go with the rows of a matrix.
        rows = {name: self._key_column(name, key, values.shape) for name, key in keys.items()}
        result = self.through_apply(values.reshape(-1), rows, unseen, invalid).to_numpy(writable=True)
        return result.reshape(values.shape) if values.ndim else float(result[0])

    def through_apply(self, scores: Any, keys: Mapping[str, pl.Series], unseen: Unseen, invalid: Invalid) -> pl.Series:
        return self._plan({self._column: scores}, keys, unseen, invalid).added().collect()[RESULT]

    @cached_property
    def _reading(self) -> Reading:
        """Keys are given by name, so only the score's own formulas are still needed."""
        reading = self.fitted.reading.for_one_model()
        if reading.score is None or None in (reading.derive or {}).values():
            raise CalframeError(
                "This recalibrator was fitted on an expression, so a number alone does not say what to map. Use apply, "
                "or fit on a column."
            )
        return replace(reading, derive=formulas_for(reading.inputs, reading.derive or {}))

    @cached_property
    def _key_names(self) -> set[str]:
        step = self._reading.last
        # A vector has a value for every class.
        return set(self.fitted.by) - ({"class"} if step and step.repeats_rows else set())

    @cached_property
    def _column(self) -> str:
        """The stored column that the scores stand for."""
        needed = set(self._reading.inputs)
        for name, formula in reversed(list((self._reading.derive or {}).items())):
            assert formula is not None
            needed = needed - {name} | set(Derive(formula, name).inputs)
        if len(needed := needed - self._key_names) != 1:
            raise CalframeError(f"These scores are derived from {quote_list(sorted(needed))}, so they need apply.")
        return needed.pop()

    @cached_property
    def _shapes(self) -> list[Shape]:
        return each_shape(self.fitted.maps)

    def _shape_for(self, keys: Mapping[str, Any], unseen: Unseen) -> Shape | None:
        """None for arrays of keys, and for an unseen group that is to be refused."""
        values = [keys[name] for name in self.fitted.by]
        if any(map(_is_array, values)):
            return None
        # With their types, since 1 and True are equal in Python and not as keys.
        group = (*values, *map(type, values))
        number = self._map_numbers.get(group, -1)
        if number == -1:
            columns = {f"key_{at}": self._key_column(name, keys[name], ()) for at, name in enumerate(self.fitted.by)}
            row = arrays_to_table({INTERNAL: [0], **columns})
            number = with_maps(row.lazy(), row.columns[1:], self.fitted).collect()["map"].item()
            if len(self._map_numbers) < _REMEMBERED:
                self._map_numbers[group] = number
        return None if number is None and unseen == "raise" else self._shapes[number or 0]

    def _key_column(self, name: str, key: Any, shape: tuple[int, ...]) -> pl.Series:
        """In an array NaN stands for null, unless the fit saw a group of NaN."""
        import numpy as np

        column = _for_each_score(name, key, shape)
        saw_nan = "NaN" in self.fitted.groups["key"].list.get(self.fitted.by.index(name))
        is_float = not isinstance(key, pl.Series) and saw_nan and np.asarray(key).dtype.kind == "f"
        return column.fill_null(float("nan")) if is_float else column

    def _calibrated(self, values: Any, shape: Shape) -> Any:
        """None if any value is bad."""
        from scipy.special import expit

        reading = self._reading
        score = expit(values) if reading.takes_logits else values
        is_valid = ((score >= 0) & (score <= 1)).all()
        return shape(score, values if reading.exact_logits else None) if is_valid else None

    def _predict_vectors(self, scores: Any, keys: Mapping[str, Any], unseen: Unseen, invalid: Invalid) -> Any:
        import numpy as np

        reading, matrix = self._reading, np.asanyarray(scores)
        assert isinstance(reading.last, VectorStep)
        columns, width = reading.inputs, reading.last.width
        if matrix.ndim not in (1, 2) or (width and matrix.shape[-1] != width):
            raise CalframeError(
                f"This recalibrator takes vectors of {width or 'the'} classes, one or a matrix with a row for each; "
                f"got the shape {matrix.shape}."
            )
        if columns[1:] and set(named := named_columns(scores)) == set(columns):
            matrix = np.column_stack([named[name] for name in columns])
        vectors = np.atleast_2d(matrix)
        if reading.derive:
            raise CalframeError("These vectors are derived from other values, so they need apply.")
        arrays = dict(zip(columns, vectors.T, strict=True)) if columns[1:] else {columns[0]: vectors}
        rows = {name: self._key_column(name, key, vectors.shape[:1]) for name, key in keys.items()}
        if isinstance(reading.last, TopLabel) and not reading.whole_vector:
            tops = self._plan(arrays, rows, unseen, invalid).added().collect()[RESULT].to_numpy(writable=True)
            return tops if matrix.ndim == 2 else float(tops[0])
        table = replaced(self._plan(arrays, rows, unseen, invalid, replacing=True), as_probabilities=True).collect()
        whole = table.select(pl.concat_arr(map(col, columns)) if columns[1:] else col(columns[0])).to_series()
        return np.array(whole.cast(pl.Array(pl.Float64, vectors.shape[1]))).reshape(matrix.shape)

    def _plan(
        self,
        scores: Mapping[str, Any],
        keys: Mapping[str, Any],
        unseen: Unseen,
        invalid: Invalid,
        replacing: bool = False,
    ) -> Application:
        fitted = replace(self.fitted, reading=self._reading)
        rows = PlainRows(as_role(self._reading.score or ""), keys=as_roles(fitted.by))
        table = as_dataset(arrays_to_table({**scores, **keys}), None).prepare_all_columns()
        return Application.of(fitted, table, rows, Spec(invalid=invalid), unseen, replacing)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def _for_each_score(name: str, key: Any, shape: tuple[int, ...]) -> pl.Series:
    """A key's values for the flattened scores, from one value, one for each row, or one for each score."""
    import numpy as np

    is_matrix = getattr(key, "ndim", 1) > 1
    # As an array, a NumPy number keeps its width, and so a Float32 its digits.
    is_flattened = is_matrix or isinstance(key, np.floating)
    values = arrays_to_table({name: np.ravel(key) if is_flattened else key if _is_array(key) else [key]}).to_series()
    size = int(np.prod(shape))
    if _is_array(key) and (np.shape(key) != shape if is_matrix else (len(values),) != (shape[:1] or (1,))):
        raise CalframeError(f"The key {quote(name)} has {len(values):,} values, and the scores have the shape {shape}.")
    return values.gather(np.arange(len(values)).repeat(size // max(len(values), 1)))

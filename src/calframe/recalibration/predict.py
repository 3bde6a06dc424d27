"""`Recalibrator.predict`: numbers and arrays in, numbers and arrays out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from calframe.core.columns import as_role, as_roles, col
from calframe.core.rows import PlainRows
from calframe.core.steps import INTERNAL, Derive
from calframe.io.sequences import arrays_to_table, named_columns
from calframe.layouts.vector_steps import TopLabel, VectorStep
from calframe.messages.errors import CalframeError, quote, quote_list
from calframe.prepare.inputs import as_dataset
from calframe.prepare.spec import Invalid, Spec
from calframe.recalibration.apply import CALIBRATED_SCORE, Application, Unseen
from calframe.recalibration.groups import with_maps
from calframe.recalibration.replacing import replace_scores
from calframe.recalibration.shapes import MapShape, list_shapes
from calframe.recalibration.stored import Fitted, ScoreSource, select_formulas

_MOST_CACHED_KEYS = 100_000
"""How many keys' maps are cached, so that a server that is sent new keys without end does not run out of memory."""


@dataclass(eq=False)
class Predictor:
    """Serves `predict`. Valid numbers of one group take a short cut through NumPy; all else goes through `apply`."""

    fitted: Fitted
    _map_numbers: dict[tuple[Any, ...], int | None] = field(default_factory=dict)

    def predict(self, scores: Any, keys: Mapping[str, Any], unseen: Unseen, invalid: Invalid) -> Any:
        import numpy as np

        if keys.keys() != self._key_names:
            wanted = f"the keys {quote_list(sorted(self._key_names))}" if self._key_names else "no keys"
            raise CalframeError(f"This recalibrator takes {wanted} by keyword, and was given {quote_list(keys)}.")
        if isinstance(self._score_source.last_step, VectorStep):
            return self._predict_vectors(scores, keys, unseen, invalid)
        values = np.asanyarray(scores)
        is_plain = type(values) is np.ndarray and values.dtype.kind in "fiu" and not self._score_source.derive
        if is_plain and (shape := self._shape_for(keys, unseen)):
            result = self._calibrate(values.astype(float)[()], shape)
            if result is not None:
                return result if values.ndim else float(result)
        # Keys go with the rows of a matrix.
        rows = {name: self._key_column(name, key, values.shape) for name, key in keys.items()}
        result = self.predict_with_apply(values.reshape(-1), rows, unseen, invalid).to_numpy(writable=True)
        return result.reshape(values.shape) if values.ndim else float(result[0])

    def predict_with_apply(
        self, scores: Any, keys: Mapping[str, pl.Series], unseen: Unseen, invalid: Invalid
    ) -> pl.Series:
        return (
            self._build_application({self._column: scores}, keys, unseen, invalid)
            .with_added_column()
            .collect()[CALIBRATED_SCORE]
        )

    @cached_property
    def _score_source(self) -> ScoreSource:
        """The fit's source for one model. Keys are given by name, so only the score's own formulas are still needed."""
        score_source = self.fitted.score_source.for_one_model()
        if score_source.score is None or None in (score_source.derive or {}).values():
            raise CalframeError(
                "This recalibrator was fitted on an expression, so a number alone does not say what to map. Use apply, "
                "or fit on a column."
            )
        return replace(score_source, derive=select_formulas(score_source.inputs, score_source.derive or {}))

    @cached_property
    def _key_names(self) -> set[str]:
        step = self._score_source.last_step
        # A vector has a value for every class.
        return set(self.fitted.by) - ({"class"} if step and step.repeats_rows else set())

    @cached_property
    def _column(self) -> str:
        """The stored column that the scores stand for."""
        needed = set(self._score_source.inputs)
        for name, formula in reversed(list((self._score_source.derive or {}).items())):
            assert formula is not None
            needed = needed - {name} | set(Derive(formula, name).inputs)
        if len(needed := needed - self._key_names) != 1:
            raise CalframeError(f"These scores are derived from {quote_list(sorted(needed))}, so call apply() instead.")
        return needed.pop()

    @cached_property
    def _shapes(self) -> list[MapShape]:
        return list_shapes(self.fitted.maps)

    def _shape_for(self, keys: Mapping[str, Any], unseen: Unseen) -> MapShape | None:
        """The map for these keys. None for arrays of keys, and for an unseen group that is to be refused."""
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
            if len(self._map_numbers) < _MOST_CACHED_KEYS:
                self._map_numbers[group] = number
        return None if number is None and unseen == "raise" else self._shapes[number or 0]

    def _key_column(self, name: str, key: Any, shape: tuple[int, ...]) -> pl.Series:
        """A key's value for each score. NaN stands for null, unless the fit saw a group whose key is NaN."""
        import numpy as np

        column = _broadcast_key(name, key, shape)
        saw_nan = "NaN" in self.fitted.groups["key"].list.get(self.fitted.by.index(name))
        is_float = not isinstance(key, pl.Series) and saw_nan and np.asarray(key).dtype.kind == "f"
        return column.fill_null(float("nan")) if is_float else column

    def _calibrate(self, values: Any, shape: MapShape) -> Any:
        """The calibrated values. None if any value is bad."""
        from scipy.special import expit

        score_source = self._score_source
        score = expit(values) if score_source.takes_logits else values
        is_valid = ((score >= 0) & (score <= 1)).all()
        return shape(score, values if score_source.exact_logits else None) if is_valid else None

    def _predict_vectors(self, scores: Any, keys: Mapping[str, Any], unseen: Unseen, invalid: Invalid) -> Any:
        import numpy as np

        score_source, matrix = self._score_source, np.asanyarray(scores)
        assert isinstance(score_source.last_step, VectorStep)
        columns, width = score_source.inputs, score_source.last_step.width
        if matrix.ndim not in (1, 2) or (width and matrix.shape[-1] != width):
            raise CalframeError(
                f"This recalibrator takes vectors of {width or 'the'} classes, one or a matrix with a row for each; "
                f"got the shape {matrix.shape}."
            )
        if columns[1:] and set(named := named_columns(scores)) == set(columns):
            matrix = np.column_stack([named[name] for name in columns])
        vectors = np.atleast_2d(matrix)
        if score_source.derive:
            raise CalframeError("These vectors are derived from other values, so call apply() instead.")
        arrays = dict(zip(columns, vectors.T, strict=True)) if columns[1:] else {columns[0]: vectors}
        rows = {name: self._key_column(name, key, vectors.shape[:1]) for name, key in keys.items()}
        if isinstance(score_source.last_step, TopLabel) and not score_source.whole_vector:
            tops = (
                self._build_application(arrays, rows, unseen, invalid)
                .with_added_column()
                .collect()[CALIBRATED_SCORE]
                .to_numpy(writable=True)
            )
            return tops if matrix.ndim == 2 else float(tops[0])
        table = replace_scores(
            self._build_application(arrays, rows, unseen, invalid, replacing=True), as_probabilities=True
        ).collect()
        whole = table.select(pl.concat_arr(map(col, columns)) if columns[1:] else col(columns[0])).to_series()
        return np.array(whole.cast(pl.Array(pl.Float64, vectors.shape[1]))).reshape(matrix.shape)

    def _build_application(
        self,
        scores: Mapping[str, Any],
        keys: Mapping[str, Any],
        unseen: Unseen,
        invalid: Invalid,
        replacing: bool = False,
    ) -> Application:
        fitted = replace(self.fitted, score_source=self._score_source)
        rows = PlainRows(as_role(self._score_source.score or ""), keys=as_roles(fitted.by))
        table = as_dataset(arrays_to_table({**scores, **keys}), None).prepare_all_columns()
        return Application.of(fitted, table, rows, Spec(invalid=invalid), unseen, replacing)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def _broadcast_key(name: str, key: Any, shape: tuple[int, ...]) -> pl.Series:
    """A key's values for the flattened scores, from one value, one for each row, or one for each score."""
    import numpy as np

    is_matrix = getattr(key, "ndim", 1) > 1
    # As an array, a NumPy number keeps its width, and so a Float32 its digits.
    is_flattened = is_matrix or isinstance(key, np.floating)
    items = key if _is_array(key) else [key]
    values = arrays_to_table({name: np.ravel(key) if is_flattened else items}).to_series()
    size = int(np.prod(shape))
    fits = np.shape(key) == shape if is_matrix else len(values) == (shape[0] if shape else 1)
    if _is_array(key) and not fits:
        raise CalframeError(f"The key {quote(name)} has {len(values):,} values, and the scores have the shape {shape}.")
    return values.gather(np.arange(len(values)).repeat(size // max(len(values), 1)))

"""Which class each position of a vector stands for: by name wherever the names allow, and else by position."""

from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from calframe.layouts.layout import Named
from calframe.layouts.vectors import Vectors
from calframe.messages.errors import CalframeError, quote, quote_list
from calframe.recognition import names
from calframe.recognition.reading import FEW_ROWS, Association, Reading
from calframe.recognition.sample import Sample, holds_mostly, list_in_order
from calframe.recognition.scores import Candidate


@dataclass(frozen=True, eq=False)
class ClassScores:
    """Class vectors in a sample, and the readings that they allow against a column of labels."""

    scores: Candidate
    named: Named
    sample: Sample

    def against_labels(self, truth: str) -> list[Reading]:
        """The readings in which `truth` holds the true classes. There are none if its values do not fit."""
        if (positions := self.positions(truth)) is not None:
            # Any feature of 0 and 1 fits the positions too, but it lacks other classes that the model often chooses.
            has_them_all = self.top_position.is_in(positions.cast(pl.Int64).implode()).mean() > 0.8  # type: ignore[operator]
            is_vouched_for = (
                "label" in self.named or names.filter_conventional("label", [truth]) or len(positions) < FEW_ROWS
            )
            return [self._build_reading(truth, positions)] if has_them_all or is_vouched_for else []
        if "classes" in self.named:
            return []
        if by_name := self._order_by_name(truth):
            return [self._read_in_order(truth, by_name)]
        classes = list_in_order(self._labels(truth))
        if len(classes) != self._values.list.len().max():
            return []
        if by_initials := self._order_by_initials(classes):
            return [self._read_in_order(truth, by_initials).as_unsure()]
        # Libraries sort the classes. That order is sure only if, in it, each position scores highest for its own class.
        in_sorted_order, by_values = self._read_in_order(truth, classes), self._order_by_values(truth)
        if by_values == classes:
            return [replace(in_sorted_order, is_sure=in_sorted_order.association.is_clear)]
        return [(self._read_in_order(truth, by_values) if by_values else in_sorted_order).as_unsure()]

    def against_correctness(self, option: str, name: str, right: pl.Series) -> Reading:
        """The reading in which the column `name` says whether the top class was right."""
        meaning = f"If {quote(name)} says whether the top class of {self._vectors.name} was right"
        return Reading(self.scores.options, {option: name}, meaning, Association.of(self._top_probability, right))

    def against_one_hot(self) -> list[Reading]:
        """The reading in which columns such as y_cat and y_dog are the labels of p_cat and p_dog."""
        hot = [name for name in self.sample.categorical_columns if names.match_name("label", name) is not None]
        hot = [name for name in hot if set(self.sample.classes(name)) <= {"0", "1"}]
        columns = [
            name for each in self._vectors.classes or () for name in hot if names.find_class_in_name(name, [str(each)])
        ]
        if len(set(columns)) != len(self._vectors.columns):
            return []
        vectors = replace(self._vectors, labels=tuple(columns))
        positions = self.sample.rows.select(
            vectors.label_position(self.sample.rows.schema, pl.lit(len(columns)))
        ).to_series()
        return [replace(self._build_reading(columns[0], positions), outcome={"label": columns})]

    def positions(self, truth: str) -> pl.Series | None:
        """The position of each row's label in its vector.

        None unless the labels are the vectors' classes just as they are.
        """
        rows, width = self.sample.rows, pl.lit(self._values.list.len())
        try:
            positions = rows.select(
                replace(self._vectors, labels=(truth,)).label_position(rows.schema, width)
            ).to_series()
        except CalframeError:
            return None
        if truth in self.sample.vectors:
            return positions
        return positions if holds_mostly(positions.filter(self._labels(truth).is_not_null()).is_not_null()) else None

    def _labels(self, truth: str) -> pl.Series:
        """A mark such as -1 is a class if the vectors have a position for it."""
        every = self.sample.labels_with_marks(truth)
        return every if every.drop_nulls().n_unique() == self._values.list.len().max() else self.sample.labels(truth)

    @cached_property
    def top_position(self) -> pl.Series:
        return self._values.list.arg_max().cast(pl.Int64)

    @cached_property
    def _vectors(self) -> Vectors:
        named = {name: value for name, value in self.named.items() if name != "label"}
        return Vectors.of({**named, **self.scores.options}, self.sample.rows.schema, stacked=True)

    @cached_property
    def _values(self) -> pl.Series:
        return self.sample.rows.select(self._vectors.values(self.sample.rows.schema)).to_series()

    @cached_property
    def _top_probability(self) -> pl.Series:
        values = pl.lit(self._values)
        masses = self._vectors.masses(values, values.list.max().cast(pl.Float64))
        return pl.select((masses.list.max() / masses.list.sum()).fill_nan(None)).to_series()

    def _build_reading(self, truth: str, positions: pl.Series) -> Reading:
        meaning = f"If {quote(truth)} holds the true classes of {self._vectors.name}"
        association = Association.of_answers(self._top_probability, self.top_position, positions.cast(pl.Int64))
        return Reading(self.scores.options, {"label": [truth]}, meaning, association)

    def _read_in_order(self, truth: str, classes: list[str]) -> Reading:
        positions = self._labels(truth).replace_strict(classes, range(len(classes)), default=None)
        reading = self._build_reading(truth, positions)
        meaning = f"{reading.meaning}, which are {quote_list(classes, 6)} in that order"
        return replace(
            reading, outcome={**reading.outcome, "classes": classes}, meaning=meaning, needs_full_sample=True
        )

    def _order_by_name(self, truth: str) -> list[str] | None:
        """The class that each column's name holds, in any letter case.

        A class that no row has keeps its column's name.
        """
        classes, columns = list_in_order(self._labels(truth)), self._vectors.columns
        found = [names.find_class_in_name(column, classes) or column for column in columns]
        return found if len(set(found)) == len(columns) > 1 and classes and set(classes) <= set(found) else None

    def _order_by_initials(self, classes: list[str]) -> list[str] | None:
        """The class that each column's ending abbreviates, or the reverse, as with W, D and L beside win, draw
        and loss.
        """
        endings = (
            [str(each).casefold() for each in self._vectors.classes or ()] if self._vectors.has_named_classes else []
        )
        found = [
            each
            for ending in endings
            for each in classes
            if ending.startswith(each.casefold()) or each.casefold().startswith(ending)
        ]
        return found if sorted(found) == sorted(classes) else None

    def _order_by_values(self, truth: str) -> list[str] | None:
        """For each position, the class whose rows score highest there."""
        rows = pl.DataFrame({"class": self._labels(truth), "value": self._values}).drop_nulls()
        long = rows.with_columns(position=pl.int_ranges(pl.col("value").list.len())).explode("value", "position")
        means = long.group_by("position", "class").mean().sort("position", "value")
        found = means.unique("position", keep="last", maintain_order=True)["class"].to_list()
        return found if len(set(found)) == len(found) else None

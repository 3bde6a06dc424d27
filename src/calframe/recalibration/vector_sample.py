"""The class vectors that a fit holds in memory: all of them, or a sample of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from calframe.calls import Evaluation
from calframe.core.columns import inputs_of
from calframe.core.hashing import hash_to_bucket, stable_hash
from calframe.core.rows import CLUSTER_HASH, VALID, WEIGHT, PlainRows
from calframe.core.sums import COUNT
from calframe.io.dataset import Dataset
from calframe.io.runner import peek
from calframe.layouts.vector_steps import TRUTH, VALUES, OneVsRest, TopLabel, VectorLength, VectorStep
from calframe.layouts.vectors import Vectors
from calframe.messages.errors import CalframeError, note, quote_list
from calframe.recalibration.folds import FOLDS, deal_into_folds
from calframe.recalibration.maps import MARGIN

_LEAST_FROM_LOGITS = 1e-300
_VALUES_AT_ONCE = 500_000
_ROWS, _TRUTH = pl.col("rows"), pl.col("truth")


@dataclass(frozen=True, eq=False)
class VectorSample:
    matrix: Any
    """The vectors as they were given: probabilities, or logits."""
    from_logits: bool
    rows: pl.DataFrame
    """The `keys`, `truth`, `weight`, `count`, `fold`, and the `row` of the matrix."""
    keys: list[str]
    strata: pl.DataFrame
    """The `keys`, with each `truth` and its `count` in all the data."""

    @property
    def width(self) -> int:
        return int(self.matrix.shape[1])

    @cached_property
    def floor(self) -> float:
        """What a smaller probability counts as, so that its log is finite.

        A forest's 0 means less than one tree, and not one in a trillion. So it counts as half the least above it.
        """
        if self.from_logits:
            return _LEAST_FROM_LOGITS
        has_zeros = (self.matrix == 0).any()
        return max(MARGIN, float(self.matrix.min(where=self.matrix > 0, initial=1)) / 2) if has_zeros else MARGIN

    def in_pieces(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """These rows as the classwise layout splits them: a row for each `class`, from 0."""
        vectors = Vectors(("values",), self.from_logits, ("truth",), None)
        made = OneVsRest(vectors, length=VectorLength(vectors, length=self.width))
        for piece in rows.iter_slices(max(1, _VALUES_AT_ONCE // self.width)):
            yield made.apply(piece.with_columns(values=pl.Series(self.matrix[piece["row"]])).lazy()).collect()


def draw_sample(evaluation: Evaluation, step: VectorStep, most_rows: int) -> VectorSample:
    """Read the vectors. Of too many, each group's commonest classes are thinned, and weighted up to match."""
    dataset, plain = _with_a_row_a_vector(evaluation, step)
    keys = plain.key_columns

    def read(table: pl.LazyFrame) -> pl.LazyFrame:
        rows = plain.select_from(table)
        weight = (WEIGHT if plain.weight else pl.lit(1.0)) * (COUNT if plain.count else 1)
        rows = rows.with_columns(weight=weight, count=COUNT if plain.count else pl.lit(1, pl.Int64))
        return rows.filter(VALID, WEIGHT > 0)

    strata = peek(dataset, lambda table: read(table).group_by(*keys, _TRUTH).agg(COUNT.sum(), rows=pl.len()))
    strata = strata.with_columns(rate=(_find_quota(strata["rows"], most_rows) / _ROWS).clip(upper_bound=1))
    fold = hash_to_bucket(CLUSTER_HASH, FOLDS) if plain.cluster else pl.lit(0)

    def draw(table: pl.LazyFrame) -> pl.LazyFrame:
        rates = strata.lazy().select(*keys, _TRUTH, "rate")
        rows = read(table).with_row_index("row").join(rates, on=[*keys, "truth"], nulls_equal=True)
        rows = rows.filter(stable_hash(pl.col("row"), pl.UInt32()) / 2.0**64 <= pl.col("rate"))
        return rows.select(*keys, _TRUTH, COUNT, "values", weight=WEIGHT / pl.col("rate"), fold=fold)

    rows = peek(dataset, draw)
    if rows.height < (total := int(strata["rows"].sum())):
        note(
            f"The maps and their figures are from a sample of {rows.height:,} of the {total:,} rows. "
            "It keeps the rarer classes whole."
        )
    values = pl.col("values")
    # Sorted by their content, the rows get the same folds however they are ordered or stored.
    content = {"true": values.list.get(_TRUTH), "top": values.list.max(), "first": values.list.first()}
    listed = rows.with_row_index("row").with_columns(**content).drop("values")
    listed = listed.sort(*keys, "truth", *content, "weight", "count").drop(content)
    listed = listed if plain.cluster else deal_into_folds(listed, ["weight"])
    return VectorSample(_to_matrix(rows["values"], step), step.vectors.logits, listed, keys, strata)


def _with_a_row_a_vector(evaluation: Evaluation, step: VectorStep) -> tuple[Dataset, PlainRows]:
    """The evaluation's rows before any classwise step splits them, with `values` and `truth`."""
    dataset, rows = evaluation.dataset, replace(evaluation.rows, extras={"values": VALUES, "truth": TRUTH})
    if isinstance(step, OneVsRest):
        at, rows = dataset.steps.index(step), replace(rows, keys=tuple(key for key in rows.keys if key.name != "class"))
        roles = [*rows.keys, *filter(None, (rows.weight, rows.count, rows.cluster))]
        read = {*inputs_of(roles), *(name for later in dataset.steps[at + 1 :] for name in later.inputs)}
        if own := [name for name in ("class", "score", "correct") if name in read]:
            raise CalframeError(
                "A classwise fit serves whole vectors, so no filter, key or weight can go by a class's "
                f"{quote_list(own)}. For maps that are not rescaled, fit the rows of cf.one_vs_rest by 'class'."
            )
        whole = TopLabel(step.vectors, step.strict, step.width, step.length)
        dataset = replace(dataset, steps=(*dataset.steps[:at], whole, *dataset.steps[at + 1 :]))
    return dataset, rows


def _find_quota(sizes: pl.Series, most_rows: int) -> float:
    """The most rows to take from each stratum, so that all together have `most_rows`."""
    sizes = sizes.cast(pl.Int64).sort()
    before = sizes.cum_sum() - sizes
    return max(1.0, float(((most_rows - before) / (len(sizes) - pl.int_range(len(sizes), eager=True))).max()))  # type: ignore[arg-type]


def _to_matrix(values: pl.Series, step: VectorStep) -> Any:
    """A chunk at a time, since converting all at once would hold several copies."""
    import numpy as np

    width = step.length.get() or 0
    return np.concatenate([chunk.list.to_array(width).to_numpy() for chunk in values.get_chunks() if len(chunk)])

"""Fits that can change the predicted class: Dirichlet's, and a map for each class. `auto` chooses between them.

Their figures need whole rows, and not sums on a grid. So they are fitted and judged on vectors held in memory.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, zip_longest
from typing import Any

import polars as pl

from calframe.calls import Evaluation, Request
from calframe.core.rows import LOGIT, OUTCOME, SCORE, WEIGHT, log_loss_from_logit
from calframe.core.sums import COUNT, LOG_LOSSES, WEIGHTS, ratio
from calframe.core.tally import merge_cells
from calframe.layouts.layout import EXACT_LOGIT
from calframe.layouts.vector_steps import OneVsRest, VectorStep
from calframe.recalibration import dirichlet, score_fit
from calframe.recalibration.choice import choose_simplest_near_best, fit_score_maps, is_harm
from calframe.recalibration.folds import (
    FOLD,
    FOLDS,
    NONE_LEFT_OUT,
    OWNER,
    POOLED,
    assign_owners,
    serving_map,
    set_number,
)
from calframe.recalibration.maps import MAP
from calframe.recalibration.methods import AUTO, DIRICHLET, NO_CHANGE, VECTOR_TEMPERATURE
from calframe.recalibration.stored import CLASSWISE, VECTOR_LOSS_COLUMNS
from calframe.recalibration.vector_maps import with_class_scores
from calframe.recalibration.vector_sample import VectorSample, draw_sample

_MOST_VALUES, _MOST_ROWS = 50_000_000, 1_000_000
_MOST_VALUES_TO_MIX, _MOST_ROWS_TO_MIX = 5_000_000, 200_000
"""The same for a full matrix of weights, whose search passes over the rows some thousand times."""
_MOST_CELLS = 2_000_000

_CHOICES = pl.Enum([NO_CHANGE.name, VECTOR_TEMPERATURE.name, CLASSWISE, DIRICHLET.name])
"""From the simplest to the most flexible."""
_CHOICE, _SERVED = pl.col("choice"), pl.col("calibrated")
_LOSS = -pl.when(OUTCOME).then(SCORE).otherwise(1 - SCORE).log()


def fit_whole_vectors(
    method: str, evaluation: Evaluation, step: VectorStep, groups: pl.DataFrame, members: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The maps; the `groups`, with their `map` and their vectors' figures; and the scores' tallies before and after."""
    sample = draw_sample(evaluation, step, _choose_sample_size(method, step.length.get() or 1))
    fit = _WholeVectorFit(evaluation, step, sample)
    slots, tables = fit.list_slots(groups), {}
    if method != DIRICHLET.name:
        tables[CLASSWISE], groups = fit.fit_classes(method, slots, groups, members)
        slots = fit.list_slots(groups)
    if method in (AUTO, DIRICHLET.name):
        linear_maps, losses = fit.fit_linear_maps()
        tables |= linear_maps
    tables[NO_CHANGE.name] = pl.DataFrame({"set": [0], "method": NO_CHANGE.name})
    maps = pl.concat(tables.values(), how="diagonal")
    if method == AUTO:
        served = fit.serve(_number_maps(slots.with_columns(choice=pl.lit(CLASSWISE)), tables), maps)
        choices, pooled = fit.choose(losses, pl.concat(map(_judge_vectors, served)))
    else:
        pooled = method if method == DIRICHLET.name else CLASSWISE
        choices = fit.owners.select("vector_group", choice=pl.lit(pooled))
    slots = _number_maps(slots.join(choices, on="vector_group", maintain_order="left"), tables)
    cells, figures = fit.judge(slots, maps)
    for_unseen = slots.head(1).with_columns(choice=pl.lit(pooled), owner=POOLED, vector_owner=POOLED)
    used, groups = _with_final_maps(groups, slots, _number_maps(for_unseen, tables))
    figures = figures.join(choices.drop("choice"), on="vector_group", how="full", coalesce=True)
    return maps[used], groups.join(figures, on="vector_group", how="left"), fit.tally_before(slots), cells


def _choose_sample_size(method: str, width: int) -> int:
    if method in (AUTO, DIRICHLET.name) and width <= dirichlet.MOST_CLASSES_TO_MIX:
        return min(_MOST_ROWS_TO_MIX, _MOST_VALUES_TO_MIX // width)
    return min(_MOST_ROWS, _MOST_VALUES // width)


def _with_final_maps(groups: pl.DataFrame, slots: pl.DataFrame, pooled: pl.DataFrame) -> tuple[pl.Series, pl.DataFrame]:
    """The numbers of the maps to keep, with the pooled one first; and the groups, each with its `map` among those."""
    final = pl.col(f"map_{NONE_LEFT_OUT}")
    used = pl.concat([pooled.select(final), slots.select(final)]).to_series().unique(maintain_order=True)
    is_pooled = pl.when(_CHOICE == CLASSWISE).then("fallback").otherwise("vector_fallback") & (
        _CHOICE != NO_CHANGE.name
    )
    chosen = slots.unique("group").select(
        "group", "vector_group", map=final.replace_strict(used, range(len(used))), fallback=is_pooled
    )
    # A group with no valid row has no slot.
    groups = groups.drop("fallback").join(chosen, on="group", how="left")
    return used, groups.with_columns(MAP.fill_null(0), pl.col("fallback").fill_null(True))


@dataclass(frozen=True, eq=False)
class _WholeVectorFit:
    """A `vector_group` is a group of the report, without any key `class`. A *slot* is one class of one of those."""

    evaluation: Evaluation
    step: VectorStep
    sample: VectorSample

    @cached_property
    def _ownership(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        # A group with one true class only has no outcome to tell from it.
        is_first = pl.int_range(pl.len()).over(self.sample.keys) == 0
        cells = self.sample.strata.with_columns(weight=1.0, sum_outcome=is_first.cast(pl.Float64))
        return assign_owners(cells, self.sample.keys)

    @cached_property
    def owners(self) -> pl.DataFrame:
        """The keys of each `vector_group`, its `vector_owner` and its `vector_fallback`."""
        return self._ownership[0].rename(
            {"group": "vector_group", "owner": "vector_owner", "fallback": "vector_fallback"}
        )

    @cached_property
    def rows(self) -> pl.DataFrame:
        keys = self.sample.keys
        rows = self.sample.rows.join(self.owners, on=keys, nulls_equal=True, maintain_order="left")
        return rows.select("row", "truth", "weight", "count", "fold", "vector_group").with_row_index("at")

    def list_slots(self, groups: pl.DataFrame) -> pl.DataFrame:
        """Each `vector_group` with each `class`'s position, in order, and the report's `group` for that."""
        slots = self.owners.join(pl.select(pl.int_range(self.sample.width).alias("class")), how="cross")
        own = iter(self.sample.keys)
        values = {
            column: self.step.vectors.class_at(pl.col("class")) if self._is_class(name) else pl.col(next(own))
            for column, name in zip_longest(self.evaluation.keys, self.evaluation.key_names)
        }
        slots = slots.select("vector_group", "class", "vector_owner", "vector_fallback", **values)
        found = slots.join(groups.select(*values, "group", "owner", "fallback"), on=list(values), nulls_equal=True)
        return found.drop(values).sort("vector_group", "class")

    def fit_classes(
        self, method: str, slots: pl.DataFrame, groups: pl.DataFrame, members: pl.DataFrame
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """A map for each class against the rest, as for any single scores."""
        binning, values = self.evaluation.spec.binning, self.rows.height * self.sample.width
        # A class's scores span some 30 halvings, in each fold.
        bits = (
            score_fit.choose_bits(values)
            if values <= _MOST_CELLS
            else min(7, max(2, int(math.log2(_MOST_CELLS / (30 * FOLDS * groups.height)))))
        )
        request = score_fit.build_fitting_request(self.evaluation.rows, binning, bits, FOLD)
        pieces = (self._with_slots(piece, slots, "group") for piece in self._pieces())
        cells = score_fit.merge_within_steps(_tally(pieces, request), request.sums, bits)
        cells = score_fit.assign_folds(cells, clustered=True)
        return fit_score_maps(method, cells, groups, members, binning)

    def fit_linear_maps(self) -> tuple[dict[str, pl.DataFrame], dict[str, pl.DataFrame]]:
        """By method: the maps of every training set, and each `owner`'s rows (`at`) with their held-out `loss`."""
        import numpy as np

        sample = self.sample
        logs = np.empty((self.rows.height, sample.width), np.float32)
        for piece in self._pieces():
            chances = piece["score"].to_numpy().reshape(-1, sample.width)
            logs[piece["at"].gather_every(sample.width)] = np.log(np.maximum(chances, sample.floor))
        maps: dict[str, list[dict[str, Any]]] = {VECTOR_TEMPERATURE.name: [], DIRICHLET.name: []}
        losses: dict[str, list[pl.DataFrame]] = {name: [] for name in maps}
        owned = self.rows.join(self._ownership[1], left_on="vector_group", right_on="group", maintain_order="left")
        for (owner,), rows in owned.group_by("owner", maintain_order=True):
            columns = (rows[name].to_numpy() for name in ("at", "truth", "weight", "count", "fold"))
            examples = dirichlet.Examples(logs, *columns)
            temperature = dirichlet.fit_temperature(examples)
            for name, found in zip(maps, (temperature, dirichlet.fit_dirichlet(examples, temperature)), strict=True):
                maps[name] += [
                    {
                        "owner": owner,
                        "fold": fold,
                        "weights": own.weights.ravel().tolist(),
                        "biases": own.biases.tolist(),
                    }
                    for fold, own in found.maps.items()
                ]
                losses[name].append(rows.select("owner", "at", loss=pl.Series(found.losses, nan_to_null=True)))
        tables = {
            name: pl.DataFrame(own).select(
                "weights", "biases", floor=sample.floor, set=set_number(OWNER, FOLD), method=pl.lit(name)
            )
            for name, own in maps.items()
        }
        return tables, {name: pl.concat(parts) for name, parts in losses.items()}

    def choose(self, losses: dict[str, pl.DataFrame], classwise: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        """Each `vector_group` with its `choice` and the `VECTOR_LOSS_COLUMNS`; and the pooled choice."""
        owned = losses[DIRICHLET.name].drop("loss")
        own = {NO_CHANGE.name: "multiclass_log_loss_before", CLASSWISE: "multiclass_log_loss_after"}
        losses = losses | {
            name: owned.join(classwise.select("at", loss=column), on="at") for name, column in own.items()
        }
        every = pl.concat(rows.with_columns(method=pl.lit(name, _CHOICES)) for name, rows in losses.items())
        folds = every.drop_nulls("loss").join(self.rows, on="at").group_by("owner", "vector_group", "method", "fold")
        sums = folds.agg(COUNT.sum(), WEIGHT.sum(), (WEIGHT * pl.col("loss")).sum().alias(LOG_LOSSES.name))
        chosen = choose_simplest_near_best(sums, [LOG_LOSSES.col]).rename({"chosen": "choice"})
        served = self.owners.select("vector_group", owner="vector_owner").join(chosen, on="owner", how="left")

        def loss_of(name: str | pl.Expr) -> pl.Expr:
            is_own = pl.col("method").cast(pl.String) == name
            return ratio(LOG_LOSSES.col.filter(is_own).sum(), WEIGHTS.col.filter(is_own).sum())

        # A pool's choice need not suit each of its groups.
        rows = COUNT.filter(pl.col("method") == NO_CHANGE.name).sum()
        harms = is_harm(loss_of(_CHOICE), loss_of(NO_CHANGE.name), rows)
        choice = pl.when(~harms).then(_CHOICE.first()).otherwise(pl.lit(NO_CHANGE.name))
        tried = {column: loss_of(name) for name, column in VECTOR_LOSS_COLUMNS.items()}
        choices = (
            served.join(sums, on=["vector_group", "owner"], how="left")
            .group_by("vector_group")
            .agg(choice=choice, **tried)
        )
        return choices, chosen.filter(owner=POOLED)["choice"].first() or NO_CHANGE.name  # type: ignore[return-value]

    def serve(self, slots: pl.DataFrame, maps: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Each class of each row with its `group`, `calibrated` by the maps that were fitted without the row's fold."""
        names = [f"map_{fold}" for fold in range(FOLDS)]
        for piece in self._pieces():
            rows = self._with_slots(piece, slots, "group", *names).lazy()
            rows = rows.with_columns(map=pl.coalesce(pl.when(FOLD == at).then(name) for at, name in enumerate(names)))
            yield with_class_scores(rows.drop(names), maps, self.sample.width, self.sample.from_logits).collect()

    def judge(self, slots: pl.DataFrame, maps: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """A tally of the served held-out scores by `group`, and each `vector_group`'s figures."""
        vectors: list[pl.DataFrame] = []

        def scores() -> Iterator[pl.DataFrame]:
            for piece in self.serve(slots, maps):
                vectors.append(_judge_vectors(piece))
                served = piece.drop_nulls("calibrated").with_columns(score=_SERVED)
                yield self._keep_reported(served).with_columns(loss=_LOSS)

        cells = _tally(scores(), Request(score_fit.REPORT_SUMS, binning=self.evaluation.spec.binning))
        judged = pl.concat(vectors).join(self.rows, on="at")
        names = [name for name in vectors[0].columns if name != "at"]
        return cells, judged.group_by("vector_group").agg(
            ratio((pl.col(name) * WEIGHT).sum(), WEIGHT.filter(pl.col(name).is_not_null()).sum()) for name in names
        )

    def tally_before(self, slots: pl.DataFrame) -> pl.DataFrame:
        pieces = (self._keep_reported(self._with_slots(piece, slots, "group")) for piece in self._pieces())
        return _tally(pieces, Request(score_fit.REPORT_SUMS, binning=self.evaluation.spec.binning))

    def _keep_reported(self, classes: pl.DataFrame) -> pl.DataFrame:
        """Every class of a classwise fit, and otherwise each row's top one."""
        is_top = pl.col("class") == SCORE.arg_max().over("at")
        return classes if isinstance(self.step, OneVsRest) else classes.filter(is_top)

    def _is_class(self, key: str | None) -> bool:
        return key == "class" and isinstance(self.step, OneVsRest)

    def _pieces(self) -> Iterator[pl.DataFrame]:
        """Each class of each row, as plain rows."""
        for piece in self.sample.in_pieces(self.rows):
            own = piece.select(
                "at",
                "vector_group",
                "class",
                "weight",
                "count",
                "fold",
                "score",
                outcome="correct",
                logit=EXACT_LOGIT.expr,
            )
            from_logit = log_loss_from_logit(LOGIT, OUTCOME.cast(pl.Float64))
            yield own.with_columns(loss=from_logit if self.sample.from_logits else _LOSS)

    def _with_slots(self, piece: pl.DataFrame, slots: pl.DataFrame, *names: str) -> pl.DataFrame:
        return piece.hstack(slots.select(names)[piece["vector_group"] * self.sample.width + piece["class"]])


def _number_maps(slots: pl.DataFrame, tables: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """Add `map_0` and so on: for each left-out fold, the row of the stacked `tables` that serves each slot's choice."""
    starts = dict(zip(tables, accumulate((table.height for table in tables.values()), initial=0), strict=False))

    def number(name: str, fold: int) -> pl.Expr:
        owner = OWNER if name == CLASSWISE else pl.col("vector_owner")
        own = pl.lit(0) if name == NO_CHANGE.name else serving_map(tables[name], fold, owner)
        return pl.when(_CHOICE == name).then(starts[name] + own)

    return slots.with_columns(
        pl.coalesce(number(name, fold) for name in tables).alias(f"map_{fold}") for fold in range(FOLDS + 1)
    )


def _judge_vectors(served: pl.DataFrame) -> pl.DataFrame:
    """For each row (`at`), what its vector adds to each of the `VECTOR_FIGURES`."""
    true, old, new = OUTCOME.arg_max(), SCORE.arg_max(), _SERVED.arg_max()
    return served.group_by(pl.col("at").set_sorted()).agg(
        multiclass_log_loss_before=-SCORE.get(true).log(),
        multiclass_log_loss_after=-_SERVED.get(true).log(),
        accuracy_before=old == true,
        accuracy_after=new == true,
        changed=old != new,
    )


def _tally(pieces: Iterable[pl.DataFrame], request: Request) -> pl.DataFrame:
    """The cells of a request by `group`, from plain rows that are in memory."""
    assert request.binning is not None
    index = {name: dimension.index for name, dimension in request.grid.items()} | {"bin": request.binning.index(SCORE)}
    sums = [(WEIGHT if own.term is None else WEIGHT * own.term).sum().alias(own.name) for own in request.sums]
    parts: list[pl.DataFrame] = []
    for piece in pieces:
        parts.append(
            piece.lazy()
            .group_by("group", *(value.alias(name) for name, value in index.items()))
            .agg(COUNT.sum(), *sums)
            .collect()
        )
        if sum(part.height for part in parts[1:]) > _MOST_CELLS:
            parts = [merge_cells(pl.concat(parts).lazy(), ["group", *index], request.sums).collect()]
    return merge_cells(pl.concat(parts).lazy(), ["group", *index], request.sums).with_columns(dropped=0).collect()

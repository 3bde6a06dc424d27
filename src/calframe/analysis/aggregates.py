"""A metric as one aggregate expression: a filtered sum for each bin, and then the metric's own reduction.

Filtered sums stream. A window or a nested grouping would hold all the rows in memory.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import polars as pl

from calframe.calls import Request, Tally
from calframe.core.binning import Binning
from calframe.core.columns import Role
from calframe.core.reduce import Metric, sums_of
from calframe.core.rows import PlainRows, log_loss_from_score, logit_of
from calframe.core.rules import Fault, Rule, one_for_each
from calframe.core.sums import OUTCOMES, SCORES, Sum
from calframe.core.tally import plan_terms
from calframe.core.weights import with_weight_sums
from calframe.engine.figures import reduce_tally
from calframe.messages.errors import hide_own_frames
from calframe.prepare.advice import list_row_rules
from calframe.prepare.bad_rows import refuse_faults

_Cells: TypeAlias = tuple[list[pl.Expr], dict[str, pl.Expr]]
"""An aggregate for each bin, which is a struct of sums; and the sums that follow from those."""


@dataclass(frozen=True, eq=False)
class _TypedRole(Role):
    """A role whose type polars has told, since an expression sees no schema."""

    known_type: pl.DataType | None = None

    def dtype(self, schema: pl.Schema) -> pl.DataType:
        assert self.known_type is not None
        return self.known_type


def build_aggregate(metric: Metric, roles: Mapping[str, Role], binning: Binning, level: float) -> pl.Expr:
    """The metric of a group's rows. `roles` are the `score`, the `outcome` and any `weight`. A bad row raises."""

    @hide_own_frames
    def build(inputs: Sequence[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
        inputs = _broadcast(inputs)
        typed = {
            job: _TypedRole(role.name, value, role.inputs, role.is_column, known_type=dtype)
            for (job, role), (value, dtype) in zip(roles.items(), inputs, strict=True)
        }
        rows, no_schema = PlainRows(typed["score"], typed["outcome"], weight=typed.get("weight")), pl.Schema()
        rules, values = list_row_rules(rows, no_schema), rows.values(no_schema)
        sums = sums_of([metric])
        request = Request(with_weight_sums(sums) if rows.weight else sums, binning=binning)
        in_bins = _test_bins(binning if metric.grid == "bin" else Binning(1), values["score"], *inputs[0])
        ones = one_for_each(inputs[0][0])
        if metric.needs_only_gaps:
            cells, duplicates = _sum_gaps(values, in_bins, ones.sum())
        else:
            cells, duplicates = _sum_cells(values, in_bins, request.sums)
        checks = (rule.measure(dtype, ones) for rule, (_, dtype) in zip(rules, inputs, strict=True))
        groups = pl.struct(cells=_number_fields(cells), checks=_number_fields(checks))
        finish = partial(_check_and_reduce, rules, metric, request, duplicates, level)
        return groups.map_batches(finish, metric.dtype, is_elementwise=True)

    return pl.pipe_with_dtype([role.expr for role in roles.values()], build).alias(metric.name)


def _broadcast(inputs: Sequence[tuple[pl.Expr, pl.DataType]]) -> list[tuple[pl.Expr, pl.DataType]]:
    """Repeat a literal or an aggregate, such as the base rate, for every row. It would be summed only once."""
    on_every_row = pl.when(value.is_null().is_not_null() for value, _ in inputs)
    return [(value if value.meta.is_column() else on_every_row.then(value), dtype) for value, dtype in inputs]


def _test_bins(binning: Binning, score: pl.Expr, stored: pl.Expr, dtype: pl.DataType) -> list[pl.Expr]:
    """For each bin, whether a row is in it. polars would compute a bin's index, or widen a score, again for each."""
    starts = np.array([*binning.least_scores, np.inf])
    if dtype == pl.Float32:
        narrow = starts.astype(np.float32)
        score, starts = stored, np.where(narrow < starts, np.nextafter(narrow, np.inf), narrow)
    return [score.is_between(pl.lit(start), pl.lit(end), closed="left") for start, end in pairwise(starts)]


def _sum_cells(values: Mapping[str, pl.Expr], in_bins: list[pl.Expr], sums: Iterable[Sum]) -> _Cells:
    score, outcome = values["score"], values["outcome"].cast(pl.Float64)
    columns = {**values, "logit": logit_of(score), "loss": log_loss_from_score(score, outcome)}
    terms, duplicates = plan_terms(sums, values)
    own_terms = {wanted: _substitute(term, columns).cast(pl.Float64) for wanted, term in terms.items()}

    def sum_bin(in_bin: pl.Expr) -> pl.Expr:
        totals = (wanted.aggregate(term.filter(in_bin)).alias(wanted.name) for wanted, term in own_terms.items())
        return pl.struct(*totals, count=in_bin.cast(pl.Int64).sum())

    return list(map(sum_bin, in_bins)), duplicates


def _sum_gaps(values: Mapping[str, pl.Expr], in_bins: list[pl.Expr], rows: pl.Expr) -> _Cells:
    """Cells that are right only in their gaps and in their total weight, all of which is in the first."""
    residual, weight = values["outcome"].cast(pl.Float64) - values["score"], values.get("weight")
    residual, total = (residual, rows.cast(pl.Float64)) if weight is None else (residual * weight, weight.sum())
    cells = [
        pl.struct(residual.filter(in_bin).sum().alias(OUTCOMES.name), weight=pl.lit(0.0) if position else total)
        for position, in_bin in enumerate(in_bins)
    ]
    return cells, {SCORES.name: pl.lit(0.0), "count": pl.lit(1)}


def _number_fields(fields: Iterable[pl.Expr]) -> pl.Expr:
    return pl.struct(field.alias(str(position)) for position, field in enumerate(fields))


def _substitute(term: pl.Expr, columns: Mapping[str, pl.Expr]) -> pl.Expr:
    """A term with these expressions in place of the columns that it names.

    polars has no call for that, but a serialised expression holds each of its parts as that part is serialised alone.
    """
    parts = {pl.col(name).meta.serialize(): columns[name].meta.serialize() for name in term.meta.root_names()}
    rewritten = re.sub(b"|".join(map(re.escape, parts)), lambda found: parts[found[0]], term.meta.serialize())
    return pl.Expr.deserialize(rewritten)


@hide_own_frames
def _check_and_reduce(
    rules: list[Rule],
    metric: Metric,
    request: Request,
    duplicates: Mapping[str, pl.Expr],
    level: float,
    groups: pl.Series,
) -> pl.Series:
    """Each group's figure, from its `cells` and the `checks` of its rows. Any fault raises."""
    checks = groups.struct.field("checks").struct.unnest()
    faulty = checks.filter(pl.any_horizontal(pl.all().struct["bad"] > 0))
    if faulty.height:
        # The groups' faults cannot be added up: windows overlap, and `over` repeats a group for each of its rows.
        place = "a group" if len(groups) > 1 else ""
        refuse_faults(rules, [Fault(**fields, place=place) for fields in faulty.row(0)], may_drop=False)
    bins = enumerate(groups.struct.field("cells").struct.unnest())
    cells = pl.concat(sums.struct.unnest().with_row_index("group").with_columns(bin=at) for at, sums in bins)
    cells = cells.with_columns(**duplicates, dropped=0).with_columns(each.col.cast(pl.Float64) for each in request.sums)
    return reduce_tally(Tally(request, ["group"], cells, request.binning), [metric], level).sort("group")[metric.name]

"""`cf.gate`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from calframe.api.figures import figures
from calframe.api.inputs import Data, Table, table_call
from calframe.api.options import open_study
from calframe.api.pairing import check_pairing, model_figures, paired_by
from calframe.api.study import Client, Invalid, Study
from calframe.core.binning import Bins, EdgeRule, Strategy
from calframe.core.columns import Column, Columns, Role, as_role, common_type
from calframe.errors import CalframeError, check_share, counted, warn
from calframe.inference.differences import CONTEXT_COLUMNS, DIFFERENCE_COLUMNS, SIDES, Models, differences
from calframe.inference.gates import gate_verdict
from calframe.metrics.catalogue import metrics_named

_DECISION = {"limit": pl.Float64(), "verdict": pl.String()}


@table_call
def gate(
    data: Data,
    *,
    max_ece: float | None = None,
    against: Data | None = None,
    margin: float | None = None,
    id: Column | None = None,
    by: Columns = None,
    score: Column = "score",
    correct: Column = "correct",
    target: Column | None = None,
    weight: Column | None = None,
    cluster: Column | None = None,
    level: float = 0.95,
    bins: Bins | None = None,
    edge_rule: EdgeRule | None = None,
    strategy: Strategy = "uniform",
    where: str | pl.Expr | None = None,
    invalid: Invalid = "raise",
    client: Client = None,
) -> Table:
    """Whether each group's calibration is good enough to release.

    A group passes when its whole interval is within the limit, fails when the whole interval is
    beyond it, and is otherwise undecided. An empty dump fails, as does a group that has vanished.

    Parameters
    ----------
    max_ece
        The limit on ECE. Give either this, or ``against`` with ``margin``.
    against
        An older dump with the same columns.
    margin
        How much higher than the older dump's the ECE may be.
    id
        As in `compare`.
    data, by, score, correct, target, weight, cluster, level, bins, edge_rule, strategy, where, invalid, client
        As in `summary`.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys, ``count``, ``ece``, ``ece_low``, ``ece_high``, ``limit`` and ``verdict`` (``pass``,
        ``fail`` or ``undecided``). With ``against``, `compare`'s figures stand in place of the three
        ECE columns, and ``difference_high`` is a little higher: it allows for all of the older ECE's bias.

    Examples
    --------
    >>> import calframe as cf
    >>> cf.gate("data/digits", by="model", max_ece=0.05).filter(model="naive_bayes")["verdict"].item()
    'fail'
    """
    limit = margin if max_ece is None else max_ece
    if limit is None or (max_ece is None) == (against is None) or (against is None) != (margin is None):
        raise CalframeError(
            "A gate needs either max_ece (--max-ece), or both against and margin (--against, --margin)."
        )
    if not 0 <= limit <= 1:
        raise CalframeError(f"The limit is an ECE, so it must be from 0 to 1, such as 0.02 for 2%; got {limit}.")
    check_share("level", level, 0.95)
    opened = partial(
        open_study,
        score=score,
        correct=correct,
        target=target,
        weight=weight,
        by=by,
        cluster=cluster,
        bins=bins,
        edge_rule=edge_rule,
        strategy=strategy,
        where=where,
        invalid=invalid,
        client=client,
    )
    if against is not None:
        return _against(opened(data), opened(against), id, limit, level)
    if id is not None:
        raise CalframeError(
            "id pairs two dumps, so it goes with against (--against). For dependent rows, pass cluster."
        )
    metrics = metrics_named(["ece", "ece_low", "ece_high"])

    def compute(study: Study) -> pl.DataFrame:
        return _decided(figures(study, metrics, level), "ece_low", "ece_high", limit, pl.col("ece").is_null())

    return opened(data).table({"count": pl.Int64(), **{m.name: m.dtype for m in metrics}, **_DECISION}, compute)


def _against(new: Study, old: Study, id: Column | None, limit: float, level: float) -> Table:
    unit = new.roles.unit
    clustered, both = unit is not None, [paired_by(study, id) for study in (new, old)]
    keys = tuple(_alike(key, both) for key in new.roles.keys)
    id = None if id is None else _alike(as_role(id), both)
    new, old = (study.with_roles(keys=keys, unit=unit and _alike(unit, both)) for study in (new, old))

    def side(name: str, study: Study) -> tuple[Study, Models]:
        split = paired_by(study.split_by(Role(name, pl.lit(name), ())), id)
        return split, model_figures(split, level, clustered=clustered)

    def compute(study: Study) -> pl.DataFrame:
        sides = {"baseline": old.run(partial(side, "baseline")), "candidate": side("candidate", study)}
        if (before := sides["baseline"][0].binning) != study.binning:
            raise CalframeError(f"The older dump has {before} and the newer has {study.binning}. Bin both alike.")
        models = Models.together([found for _, found in sides.values()])
        check_pairing(models, study.keys, {name: split for name, (split, _) in sides.items()}, clustered=clustered)
        table = differences(models, pl.DataFrame({name: [name] for name in SIDES}), study.keys, level)
        table = table.with_columns(count=pl.col("count_candidate").fill_null(0), difference_high="difference_ceiling")
        missing = pl.col("ece_candidate").is_null() | pl.col("ece_baseline").is_null().all()
        return _decided(table, "difference_low", "difference_high", limit, missing)

    columns = {"count": pl.Int64(), **DIFFERENCE_COLUMNS, **CONTEXT_COLUMNS, **_DECISION}
    return new.table(columns, compute)


def _alike(role: Role, studies: Sequence[Study]) -> Role:
    """Two dumps may store one key or id in different types."""
    types = list(dict.fromkeys(role.dtype(study.dump.schema) for study in studies))
    return role if len(types) == 1 else replace(role, expr=role.expr.cast(common_type(types) or pl.String), plain=False)


def _decided(table: pl.DataFrame, low: str, high: str, limit: float, missing: pl.Expr) -> pl.DataFrame:
    if table.is_empty():
        # With no row at all, a check that "nothing failed" would succeed.
        table = table.clear(1).with_columns(count=0, dropped=0)
    if absent := int(table.select(missing.sum()).item()):
        warn(f"A dump has no rows that count for {counted(absent, 'group')}, which therefore cannot pass.")
    return table.with_columns(limit=pl.lit(limit), verdict=gate_verdict(pl.col(low), pl.col(high), limit, missing))

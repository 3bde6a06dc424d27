"""The options that the calls share, checked and made into a study."""

import polars as pl

from calframe.api.inputs import Data, as_dump
from calframe.api.stored_study import StoredStudy, holds_tallies
from calframe.api.study import Client, Invalid, Study
from calframe.core.binning import Binning, Bins, EdgeRule, Strategy
from calframe.core.columns import Column, Columns, as_role, as_roles
from calframe.core.rows import Roles
from calframe.core.steps import Where
from calframe.errors import CalframeError, check_choice
from calframe.execution.cluster import ClusterRunner, check_distributable
from calframe.execution.runner import Runner


def open_study(
    data: Data,
    *,
    score: Column = "score",
    correct: Column | None = "correct",
    target: Column | None = None,
    weight: Column | None = None,
    by: Columns = None,
    cluster: Column | None = None,
    bins: Bins | None = None,
    edge_rule: EdgeRule | None = None,
    strategy: Strategy = "uniform",
    where: str | pl.Expr | None = None,
    invalid: Invalid = "raise",
    client: Client = None,
) -> Study:
    """Check all that can be checked without reading a row."""
    check_choice("invalid", invalid, ("raise", "drop"))
    untouched = bins is None and edge_rule is None and strategy == "uniform"
    binning = None if untouched else Binning.of(bins, edge_rule, strategy)
    if target is not None and not (isinstance(correct, str) and correct == "correct"):
        raise CalframeError("Give the outcome as either correct or target, not both.")
    dump = as_dump(data)
    kind = StoredStudy if holds_tallies(dump) else Study
    if where is not None:
        dump = dump.then(Where.of(where))
    if client is not None:
        check_distributable(dump)
    outcome = correct if target is None else target
    roles = Roles(
        score=as_role(score),
        outcome=None if outcome is None else as_role(outcome),
        soft=target is not None,
        weight=None if weight is None else as_role(weight),
        unit=None if cluster is None else as_role(cluster),
        keys=as_roles(by),
    )
    runner = Runner() if client is None else ClusterRunner(client)
    return kind(dump, roles, binning, invalid, runner, lazy=isinstance(data, pl.LazyFrame)).with_roles()

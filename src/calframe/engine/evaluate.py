"""The way in: any data and the shared options, as an Evaluation."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from calframe.core.columns import Columns, as_roles
from calframe.engine.dask import DaskRunner, check_distributable
from calframe.engine.evaluation import Evaluation
from calframe.engine.inputs import Data, as_dataset
from calframe.engine.runner import Runner
from calframe.engine.spec import Options, Spec
from calframe.engine.stored import StoredEvaluation, holds_tallies


def evaluate(
    data: Data,
    options: Mapping[str, Any],
    accepted: type = Options,
    *,
    apart: Columns = None,
    beside_rows: bool = False,
) -> Evaluation:
    """Open the data. One call may hand another its evaluation in place of both the data and the options.

    `apart` are columns that the question keeps apart itself. `beside_rows` lets tallies ignore the
    layout options, which are then meant for another dump.
    """
    if isinstance(data, Evaluation):
        return data
    spec = Spec.of(options, accepted)
    source, runner = as_dataset(data, spec.encoding), Runner()
    if spec.client is not None or spec.scheduler:
        check_distributable(source)
        runner = DaskRunner.at(str(spec.scheduler)) if spec.client is None else DaskRunner(spec.client)
    kind = StoredEvaluation if holds_tallies(source) else Evaluation
    if beside_rows and kind is StoredEvaluation:
        spec = replace(spec, named={})
    return kind.open(source, spec, runner, isinstance(data, pl.LazyFrame), as_roles(apart, source.columns))

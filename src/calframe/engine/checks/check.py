"""What a check of the data is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from calframe.core.columns import Role
from calframe.core.sums import Sum
from calframe.engine.request import Tally
from calframe.io.runner import Runner
from calframe.prepare.evaluation import Evaluation


@dataclass(frozen=True, eq=False)
class Needs:
    """What a check adds to the first scan, so that it needs no scan of its own."""

    sums: Sequence[Sum] = ()
    columns: Mapping[str, Role] = field(default_factory=dict)
    """The further columns of the plain rows that those sums read."""


@dataclass(frozen=True, eq=False)
class Scanned:
    """What a check is told after a scan."""

    evaluation: Evaluation
    tally: Tally
    all_cells: pl.DataFrame
    """The tally's cells before its bad rows were set aside."""
    has_new_bad_rows: bool
    """Whether this is the first tally of the run to have bad rows."""
    expects_rows: bool
    runner: Runner
    is_shard: bool
    """Whether other groups are in other tallies."""


@dataclass(frozen=True)
class Check:
    conclude: Callable[[Scanned], None]
    """It may note, warn or raise."""
    needs: Callable[[Evaluation], Needs] = lambda evaluation: Needs()
    on_every_tally: bool = False
    """By default a check sees only the first tally of all the rows, so that it speaks once."""

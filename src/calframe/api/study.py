"""A dump with its roles: the one place that turns a call's options into checked sums."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self, TypeAlias, TypeVar, cast

import polars as pl

from calframe.api.inputs import Table, deliver, reading_carefully
from calframe.core.binning import Binning
from calframe.core.columns import Role, check_key_names
from calframe.core.ordinals import score_ordinal
from calframe.core.quantiles import QuantileSearch, quantile_grid
from calframe.core.rows import SCORE, WHOLE, WHOLE_KEY, Roles
from calframe.core.sums import Sum
from calframe.core.tally import BAD_CELL, Grid, Recipe, grid_of, set_bad_rows_aside
from calframe.errors import BadRowsError, CalframeError, warn
from calframe.execution.diagnosis import check_rules, check_steps
from calframe.execution.runner import Runner
from calframe.execution.tallying import tally_dump
from calframe.io.dump import Dump

T = TypeVar("T")
Invalid: TypeAlias = Literal["raise", "drop"]
Client: TypeAlias = Any
"""A `distributed.Client`, which is optional and so cannot be named here."""


@dataclass(frozen=True, eq=False)
class Study:
    dump: Dump
    roles: Roles
    requested: Binning | None
    """None where the user left every binning option alone."""
    invalid: Invalid
    runner: Runner
    lazy: bool
    _known: dict[str, object] = field(default_factory=dict, init=False)
    has_rows: ClassVar[bool] = True

    @property
    def keys(self) -> list[str]:
        return self.roles.key_columns

    @property
    def binning(self) -> Binning:
        return self.requested or Binning()

    @property
    def reports_dropped(self) -> bool:
        return self.invalid == "drop"

    def with_roles(self, **changes: Any) -> Self:
        roles = replace(self.roles, **changes)
        dump = self.dump.reading(self._inputs(roles), [key.name for key in roles.keys if key.plain])
        study = replace(self, dump=dump, roles=roles)
        study._check_types()
        return study

    def split_by(self, key: Role) -> Self:
        """With one more key, which `as_part` then renames."""
        return self.with_roles(keys=(*self.roles.keys, key))

    def as_part(self, table: pl.DataFrame) -> pl.DataFrame:
        """Call the last key `part`, so that the other keys are those of the study that was split."""
        table = table.rename({self.keys[-1]: "part"})
        return table if len(self.keys) > 1 else table.with_columns(WHOLE_KEY)

    def run(self, compute: Callable[[Self], T]) -> T:
        # An empty line deep in a text file would be counted as a dropped row, with no error to reveal it.
        dump = self.dump.verified() if self.invalid == "drop" else self.dump
        return reading_carefully(dump, lambda primed: compute(replace(self, dump=primed)))

    def table(
        self, columns: Mapping[str, pl.DataType], compute: Callable[[Self], pl.DataFrame], order: Sequence[str] = ()
    ) -> Table:
        """A public result: the keys by name and sorted, then `columns`; deferred if the input was lazy."""
        columns = {**columns, **({"dropped": pl.Int64()} if self.reports_dropped else {})}
        check_key_names([key.name for key in self.roles.keys], columns)

        def finished(study: Self) -> pl.DataFrame:
            table = compute(study).sort(*self.keys, *order, maintain_order=True)
            return self.roles.name_keys(table.select(*self.keys, *columns).cast(dict(columns)))  # type: ignore[arg-type]

        keys = {key.name: key.dtype(self.dump.schema) for key in self.roles.keys}
        return deliver(self.lazy, keys | columns, lambda: self.run(finished))

    def tallies(
        self, grid: Grid | None, sums: tuple[Sum, ...], *, blocks: bool = False, max_groups: float = math.inf
    ) -> Iterator[pl.DataFrame]:
        """Tallies that share no group, with `dropped`, over the user's bins or another grid."""
        recipe = Recipe(self.roles, grid or self._bins, sums, blocks, cells=None if grid else self.binning.count)
        checked = False
        for raw in tally_dump(self.dump, recipe, self.runner, max_groups):
            tally = set_bad_rows_aside(raw, sums)
            if tally["dropped"].sum() and not checked:
                self._refuse_bad_rows()
                checked = True
            yield self._with_a_group(tally, sums)

    def require_rows(self, what: str) -> None:
        if not self.has_rows:
            raise CalframeError(
                f"{what} needs the rows, and a tally holds only sums per bin. Run it on the original dump."
            )

    def row_count(self) -> int:
        counts = self.runner.collect(lambda shard: shard.scan().select(pl.len()), self.runner.shards(self.dump))
        return sum(count.item() for count in counts)

    def histogram(self, grid: Grid, sums: tuple[Sum, ...]) -> pl.DataFrame:
        """A tally with no checks, for a grid that leaves bad rows out itself."""
        return pl.concat(tally_dump(self.dump, Recipe(self.roles, grid, sums), self.runner))

    @property
    def edges(self) -> list[float] | pl.DataFrame:
        """The bins' edges: shared, or each group's own."""
        if self.binning.strategy == "uniform":
            return self.binning.edges
        search = QuantileSearch(self.keys, SCORE, score_ordinal, weighted=self.roles.weight is not None)
        return self._once("edges", lambda: search.edges(self.histogram, self.binning.edges))

    def _once(self, name: str, compute: Callable[[], T]) -> T:
        """Python 3.11's `cached_property` locks the whole class, which deadlocks one lazy result inside another."""
        if name not in self._known:
            self._known[name] = compute()
        return cast(T, self._known[name])

    @property
    def _bins(self) -> Grid:
        if isinstance(self.edges, pl.DataFrame):
            return quantile_grid(self.edges, self.keys, SCORE, self.binning.count)
        return grid_of(self.binning.index(SCORE))

    def _inputs(self, roles: Roles) -> list[str]:
        return roles.inputs

    def _check_types(self) -> None:
        self.roles.check_types(self.dump.schema)

    def _refuse_bad_rows(self) -> None:
        check_steps(self.dump, self.runner, strict_only=self.invalid == "drop")
        if self.invalid == "raise":
            check_rules(self.dump, self.roles.rules(self.dump.schema), self.runner)
            raise BadRowsError("Some rows were bad on the first reading and not on the second. Did the data change?")

    def _with_a_group(self, tally: pl.DataFrame, sums: tuple[Sum, ...]) -> pl.DataFrame:
        """No rows and no keys are still one group, with a count of 0."""
        if tally.height or self.roles.keys:
            return tally
        return set_bad_rows_aside(
            tally.clear(1).with_columns(pl.col(WHOLE, "count").fill_null(0), pl.col("cell").fill_null(BAD_CELL)), sums
        )


def warn_if_empty(table: pl.DataFrame) -> None:
    if not table["count"].sum():
        warn("There are no rows to evaluate, so there are no figures. Check the source and any filter.")

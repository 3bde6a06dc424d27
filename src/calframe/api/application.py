"""A fitted recalibrator as a lazy plan over one dump."""

from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

import polars as pl

from calframe.adapters.classes import TopLabel, VectorStep
from calframe.adapters.patterns import matching_columns
from calframe.api.study import Invalid
from calframe.core.columns import Role, as_role, listed_groups
from calframe.core.rows import VALID, Roles
from calframe.core.steps import Copies
from calframe.errors import CalframeError, counted, listed, option
from calframe.execution.diagnosis import check_rules, check_steps
from calframe.execution.runner import Runner
from calframe.io.dump import Dump
from calframe.recalibration.method import MAP, inside, parameter
from calframe.recalibration.stored import Fitted
from calframe.recalibration.vector_fit import shifted_logits, top_probability

Unseen: TypeAlias = Literal["raise", "pooled"]
RESULT = "calibrated_score"


@dataclass(frozen=True, eq=False)
class Application:
    fitted: Fitted
    dump: Dump
    roles: Roles
    unseen: Unseen
    columns: dict[str, str]
    """Each extra of the plain rows that belongs in the result, and its name there."""

    @classmethod
    def of(cls, fitted: Fitted, dump: Dump, roles: Roles, unseen: Unseen) -> Self:
        if RESULT in dump.schema:
            raise CalframeError(f"The data has a column {RESULT!r} already. Rename it, or use the original dump.")
        _refuse_new_classes(fitted, dump.schema)
        step, kept = fitted.step, {name: name for name in dump.schema}
        if step and not step.repeats:
            # The step would replace the input's own columns of these names.
            saved = {name: f"__calframe_{name}_copy" for name in step.outputs if name in kept}
            dump, kept = dump.then(Copies({copy: name for name, copy in saved.items()})), kept | saved
        dump = (dump.then(step) if step else dump).reading(roles.inputs, fitted.by)
        if step and step.repeats:
            kept = {name: name for name in dump.schema}
        roles.check_types(dump.schema)
        columns = {f"column_{position}": name for position, name in enumerate(kept)}
        extras = {extra: as_role(kept[name]) for extra, name in columns.items()}
        if isinstance(step, TopLabel) and fitted.scales_vectors:
            extras["logits"] = Role("logits", shifted_logits(step.vectors, dump.schema), ())
        return cls(fitted, dump, replace(roles, extras=extras), unseen, columns)

    def rows(self) -> pl.LazyFrame:
        """A bad score or an unseen group gives a null; `refuse` then says which it was."""
        fitted, found = self.fitted, self._with_maps()
        rows = found.with_columns(known=MAP.is_not_null() | (self.unseen == "pooled"), map=MAP.fill_null(0))
        if fitted.scales_vectors:
            rows = rows.with_columns(
                calibrated=inside(top_probability(pl.col("logits"), parameter(fitted.maps, "temperature")))
            )
        else:
            rows = fitted.method.apply(rows, fitted.maps)
        result = pl.when(VALID & pl.col("known")).then("calibrated").alias(RESULT)
        return rows.select(*self.columns, result).rename(self.columns)

    def refuse(self, invalid: Invalid) -> None:
        if invalid == "raise":
            check_steps(self.dump, Runner())
            check_rules(self.dump, self.roles.rules(self.dump.schema), Runner())
        if self.unseen == "pooled":
            return
        keys = self.roles.key_columns
        new = self._with_maps().filter(MAP.is_null()).group_by(keys).len().sort(keys).collect()
        if new.height:
            raise CalframeError(
                f"The fit did not see {counted(new.height, 'group')} of {listed(self.fitted.by)} "
                f"({counted(int(new['len'].sum()), 'row')}): {listed_groups(new.select(keys))}. "
                f"Fit again with them, or pass {option('unseen', 'pooled')} to give them the pooled map."
            )

    def _with_maps(self) -> pl.LazyFrame:
        """Keys are matched as text, since another dump may store them in another type."""
        rows, keys = self.roles.rows(self.dump.scan()), self.roles.key_columns
        if not self.fitted.by:
            return rows.with_columns(map=pl.lit(0, pl.Int64))
        groups = self.fitted.groups.select("map", **{key: pl.col("key").list.get(at) for at, key in enumerate(keys)})
        rows = rows.with_columns(pl.col(keys).cast(pl.String))
        return rows.join(groups.lazy(), on=keys, how="left", nulls_equal=True, maintain_order="left")


def _refuse_new_classes(fitted: Fitted, schema: pl.Schema) -> None:
    if isinstance(fitted.step, VectorStep) and (vectors := fitted.step.vectors).pattern:
        found = matching_columns(vectors.pattern, schema)
        if new := [name for name in found if name not in vectors.columns and schema[name].is_float()]:
            raise CalframeError(
                f"The fit saw the class columns {listed(vectors.columns)}, and this data also has {listed(new)}. "
                "Fit again on data with the same classes."
            )

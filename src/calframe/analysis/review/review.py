"""What a report shows of one set of models."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from calframe.core.binning import Binning
from calframe.core.columns import col
from calframe.layouts.kinds import Kind
from calframe.values.keys import as_display_text


@dataclass(frozen=True, eq=False)
class Review:
    """The results for models that can be ranked together.

    It holds only aggregates, and each table names them in `model`.
    """

    title: str
    """Which class or IoU threshold it is about, if there are several."""
    metric: str
    """What the models are ranked by."""
    models: pl.DataFrame
    """A row per model, best first, with the figures of `summary` and of `rank`.

    It also has the ranks by ECE, as `ece_rank` and so on; `outdone`, as `find_outdone_models` gives it; the SQL
    `condition` for the model's rows; `on_edges`; for risks, `auc` and `auc_low`; and for detections, `recall` and
    `lowest`.
    """
    curve: pl.DataFrame
    pairs: pl.DataFrame
    found: pl.DataFrame
    """The result of `find_slices`."""
    slices: pl.DataFrame | None
    risk: pl.DataFrame | None
    trend: pl.DataFrame | None
    alarms: list[str]
    rankings: pl.DataFrame
    """`setting`, `model`, `ece` and `rank` under several ways to bin. The report's own comes first."""
    binning: Binning
    kind: Kind
    rare: bool
    rebinned: bool
    """Whether logit bins took the place of the default ones."""
    has_runs: bool
    average: str | None
    """The column that the figures are the mean over."""
    paired: bool
    could_be_paired: bool

    @property
    def recommended(self) -> dict[str, Any] | None:
        """The best-ranked model among those that no other beats on skill.

        A risk model must also have an AUC above chance.
        """
        return next(iter(self._skilful_models), None)

    @property
    def rivals(self) -> list[str]:
        """The other skilful models that could be the best."""
        return [row["model"] for row in self._skilful_models[1:] if row["tied_with_best"]]

    @property
    def _skilful_models(self) -> list[dict[str, Any]]:
        skilful = self.models.filter(pl.col("outdone").is_null(), pl.col("rank").is_not_null())
        return (skilful.filter(pl.col("auc_low") > 0.5) if self.kind.is_event else skilful).to_dicts()


def with_model_names(table: pl.DataFrame, key: str = "part") -> pl.DataFrame:
    """The table with one key turned into the text column `model`, which comes first."""
    return table.select(as_display_text(col(key), table.schema[key]).alias("model"), *table.drop(key))

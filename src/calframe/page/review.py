"""Everything that a report shows. It holds aggregates only."""

from dataclasses import dataclass

import polars as pl


@dataclass(frozen=True, eq=False)
class Review:
    """Each table names its groups in a text column `model`."""

    summary: pl.DataFrame
    """Best first, with `direction`, `mce_count`, `dropped` and `on_edges`."""
    curve: pl.DataFrame
    pairs: pl.DataFrame | None
    slices: pl.DataFrame | None
    rankings: pl.DataFrame
    """`setting`, `model`, `ece` and `rank`; the report's own setting comes first."""
    level: float
    paired: bool
    inputs: list[str]
    settings: dict[str, str]
    warnings: list[str]

"""Result tables as a chart's data: checked, ranked, and under safe names."""

from collections.abc import Collection, Sequence

import altair as alt
import polars as pl

from calframe.core.columns import col, require_columns
from calframe.errors import CalframeError, escape_unprintable
from calframe.values.keys import as_display_text

RANKED_BY = ("count", "ece", "ece_low")


def result_table(table: pl.DataFrame | pl.LazyFrame, columns: Collection[str], call: str) -> pl.DataFrame:
    if not isinstance(table, pl.DataFrame | pl.LazyFrame):
        raise CalframeError(f"This chart draws a result of cf.{call}, not a {type(table).__name__}.")
    require_columns(columns, table.collect_schema(), f"this table, which should be a result of cf.{call}")
    rows = table.lazy().collect()
    if not rows["count"].sum():
        raise CalframeError("There are no rows to draw. Check the source and any filter.")
    return rows


def worst_first(rows: pl.DataFrame) -> list[str]:
    """The `place`s by their highest `ece_low`. The rest follow by total error, so lone rows come last."""
    total = pl.col("ece") * pl.col("count")
    worst = rows.group_by("place", maintain_order=True).agg(pl.col("ece_low").max(), total=total.max())
    return worst.drop_nulls("total").sort("ece_low", "total", descending=True, nulls_last=True)["place"].to_list()


def summary_keys(summary: pl.DataFrame) -> list[str]:
    return summary.columns[: summary.columns.index("count")]


def joined(table: pl.DataFrame, keys: Sequence[str]) -> pl.Expr:
    """The keys' values as one text. Vega reads dots and brackets in a column's name as a path, so ours are fixed."""
    return (
        pl.concat_str((as_display_text(col(key), table.schema[key]) for key in keys), separator=", ")
        if keys
        else pl.lit("")
    )


def chart_of(rows: pl.DataFrame) -> alt.Chart:
    names = (pl.col(name).map_elements(escape_unprintable, pl.String) for name in ("name", "place") if name in rows)
    return alt.Chart({"values": rows.with_columns(names).to_dicts()})

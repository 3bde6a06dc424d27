"""Result tables as a chart's data: checked, ranked, and under safe names.

Charts use two fixed columns for the user's keys: `name` for a series, and `place` for a panel or a row.
"""

from collections.abc import Collection, Sequence

import altair as alt
import polars as pl

from calframe.core.columns import col, require_columns
from calframe.messages.errors import CalframeError, escape_unprintable
from calframe.values.keys import as_display_text

RANKED_BY = ("count", "ece", "ece_low")


def check_result_table(table: pl.DataFrame | pl.LazyFrame, columns: Collection[str], call: str) -> pl.DataFrame:
    """Collect a table, after checking that it has the columns that `cf.CALL` gives."""
    if not isinstance(table, pl.DataFrame | pl.LazyFrame):
        raise CalframeError(f"This chart draws a result of cf.{call}, not a {type(table).__name__}.")
    require_columns(columns, table.collect_schema(), f"this table, which should be a result of cf.{call}")
    rows = table.lazy().collect()
    if rows.is_empty() or ("count" in rows and not rows["count"].sum()):
        raise CalframeError("There are no rows to draw. Check the source and any filter.")
    return rows


def rank_worst_first(rows: pl.DataFrame) -> list[str]:
    """The `place`s by their highest `ece_low`. Ties go by total error, so that groups of a few rows come last."""
    total = pl.col("ece") * pl.col("count")
    worst = rows.group_by("place", maintain_order=True).agg(pl.col("ece_low").max(), total=total.max())
    return worst.drop_nulls("total").sort("ece_low", "total", descending=True, nulls_last=True)["place"].to_list()


def summary_keys(summary: pl.DataFrame) -> list[str]:
    return summary.columns[: summary.columns.index("count")]


def join_keys(table: pl.DataFrame, keys: Sequence[str]) -> pl.Expr:
    """The keys' values as one text, to go in a column of a fixed name.

    Vega would read dots and brackets in a name as a path.
    """
    return (
        pl.concat_str((as_display_text(col(key), table.schema[key]) for key in keys), separator=", ")
        if keys
        else pl.lit("")
    )


def chart_from(rows: pl.DataFrame) -> alt.Chart:
    names = (pl.col(name).map_elements(escape_unprintable, pl.String) for name in ("name", "place") if name in rows)
    return alt.Chart({"values": rows.with_columns(names).to_dicts()})

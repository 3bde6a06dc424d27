"""`--pivot`: one metric, with a key's values as columns. It is the table of a paper."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from calframe.analysis.comparison.rank import ask_rank
from calframe.calls import Evaluation
from calframe.cli.results import Result, describe_pairing, describe_reading
from calframe.core.columns import col
from calframe.io.writing.documents import DOCUMENTS, TextColumn
from calframe.messages.errors import CalframeError, escape_unprintable, note, pluralize, quote, silence_messages
from calframe.metrics.catalogue import COMPARABLE
from calframe.prepare.design.roles import RULES
from calframe.values.keys import as_display_text
from calframe.values.order import natural_rank

_MOST_COLUMNS = 200


def with_pivot_as_key(options: dict[str, Any], column: str) -> dict[str, Any]:
    if option := next((name for name in ("average", "runs") if options.get(name) == column), None):
        raise CalframeError(f"{quote(column)} is given to both --pivot and --{option}. Leave one of them out.")
    return options | {"by": list(dict.fromkeys([*options.get("by", ()), column]))}


def with_verdicts(result: Result, sources: list[str], options: dict[str, Any], column: str, metric: str) -> Result:
    """A summary with `rank`'s `tied_with_best`, if its format shows that. It is null where `rank` took other rows."""
    evaluation, keys = result.evaluation, result.evaluation.key_names
    if result.output.form not in DOCUMENTS:
        return result
    models = [key for key in keys if _names_models(evaluation, key)]
    if metric not in COMPARABLE or len(models) != 1:
        note("Nothing is bold. That takes a metric that rank can judge, and one key of models, as in rank --across.")
        return result
    options = options | {"by": evaluation.by_without(models[0]) or None}
    try:
        # Its messages would speak of its own figures and options.
        with silence_messages():
            ranked = ask_rank(sources, across=models[0], metric=metric, **options).answer()
    except CalframeError as refusal:
        note(f"Nothing is bold, since the models cannot be ranked. {str(refusal).splitlines()[0]}")
        return result
    if not (ranked.evaluation.design.id or ranked.evaluation.rows.cluster) and evaluation.has_rows:
        note("For the bold, the models are taken as independent samples. calframe rank --pivot with --id pairs them.")
    verdicts = ranked.result.select(*map(col, keys), "tied_with_best", ranked="count")
    table = result.table.join(verdicts, on=list(map(col, keys)), how="left", nulls_equal=True, maintain_order="left")
    groups = [col(key) for key in keys if key != models[0]] or [pl.lit(0)]
    has_same_rows = pl.col("count").eq_missing(pl.col("ranked")).all().over(groups)
    if not table.select(has_same_rows.all()).item():
        note("Nothing is bold where the models' rows differ. calframe rank --pivot judges them on those they share.")
    table = table.with_columns(pl.when(has_same_rows).then("tied_with_best"))
    design = replace(evaluation.design, id=ranked.evaluation.design.id, across=ranked.evaluation.design.across)
    return replace(
        result,
        table=table.select(*map(col, result.table.columns), "tied_with_best"),
        evaluation=replace(evaluation, design=design),
    )


def _names_models(evaluation: Evaluation, key: str) -> bool:
    """A key such as `method` may, but data sets and slices are not rivals."""
    has_the_name = any(rule.fits_name(key) for rule in RULES if rule.job == "model")
    return has_the_name or key == evaluation.layout.model_key or evaluation.design.found.get(key) == "model"


def send_pivot(result: Result, keys: Sequence[str], column: str, metric: str) -> None:
    """Print or save `metric` and any spread of it, with a column for each value of the key `column`."""
    table, evaluation, row_keys = result.table, result.evaluation, [key for key in keys if key != column]
    spread = [f"{metric}_sd"] if evaluation.design.run and f"{metric}_sd" in table else []
    verdict = ["tied_with_best"] if "tied_with_best" in table.columns[len(keys) :] else []
    rows, parts = _split_by_value(table, row_keys, column, [metric, *spread, *verdict])
    heading = f"{(describe_pairing if verdict else describe_reading)(evaluation)} Metric: {metric}, by {column}."
    footer = []
    if evaluation.spec.drops_bad_rows:
        footer.append(f"Left out {pluralize(int(table['dropped'].sum()), 'bad row')}.")
    if not result.output.is_for_people:
        figures = [
            values.alias(name + values.name.removeprefix(metric))
            for name, part in parts.items()
            for values in part.drop(verdict)
        ]
        if len({values.name for values in (*rows, *figures)}) < rows.width + len(figures):
            raise CalframeError(f"A value of {quote(column)} would give two columns one name. Leave out --pivot.")
        result.export(heading, pl.DataFrame([*rows, *figures]), rows.width, footer)
        return
    if spread:
        alone = " One run has none." if table[spread[0]].count() < table[metric].count() else ""
        footer.append(f"Each figure is the mean ± the standard deviation over the runs.{alone}")
    if verdict and evaluation.design.across and result.output.form in DOCUMENTS:
        models, level = evaluation.design.across.name, f"{evaluation.spec.level * 100:g}%"
        noise = "examples and runs" if spread else "examples"
        footer.append(f"Bold: the best {models}, and any that could be the best on other {noise} ({level} level).")
    columns = [_as_text(result, name, part) for name, part in parts.items()]
    result.show(heading, [*result.as_text(rows, rows.width), *columns], footer)


def _split_by_value(
    table: pl.DataFrame, row_keys: list[str], column: str, figures: list[str]
) -> tuple[pl.DataFrame, dict[str, pl.DataFrame]]:
    """The rows' keys; and for each value of `column`, by its name, the `figures` of those rows."""
    if (count := table[column].n_unique()) > _MOST_COLUMNS:
        raise CalframeError(f"{quote(column)} has {count:,} values, and --pivot makes up to {_MOST_COLUMNS} columns.")
    if table.is_empty():
        raise CalframeError("There are no rows to pivot. Check the source and any filter.")
    table = table.sort(pl.lit(natural_rank(table[key])).alias(key) for key in (*row_keys, column))
    row = pl.struct(map(col, row_keys)).rle_id() if row_keys else pl.lit(0, pl.UInt32)
    cells = table.select(*figures, row=row, name=as_display_text(col(column), table.schema[column]))
    every_row = cells.select(pl.col("row").unique(maintain_order=True))
    parts = cells.sort(pl.lit(natural_rank(table[column]))).partition_by("name", maintain_order=True)
    return table.filter(cells["row"].is_first_distinct()).select(map(col, row_keys)), {
        part["name"][0]: every_row.join(part, on="row", how="left", maintain_order="left").select(figures)
        for part in parts
    }


def _as_text(result: Result, name: str, figures: pl.DataFrame) -> TextColumn:
    mean, *spreads = result.as_text(figures.drop("tied_with_best", strict=False), 0)
    cells = mean.cells
    for spread in spreads:
        cells = [own if other == "-" else f"{own} ± {other}" for own, other in zip(cells, spread.cells, strict=True)]
    bold = set(figures["tied_with_best"].arg_true()) if "tied_with_best" in figures else ()
    return replace(mean, title=escape_unprintable(name), cells=cells, bold=bold)

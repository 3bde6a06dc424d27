"""From a source to a table of scores and outcomes: join, derive, where and the layout, in that order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from logging import INFO

import polars as pl

from calframe.core.columns import Role, as_role, as_roles, col, inputs_of
from calframe.core.steps import Derive, Formula, Where
from calframe.engine.inputs import as_dataset
from calframe.engine.spec import Spec, as_list
from calframe.errors import LOG, CalframeError, note, option, shown, warn
from calframe.io.dataset import Dataset
from calframe.io.join import Join, joined
from calframe.layouts.layout import Doubt, Evidence, Layout, Named
from calframe.layouts.registry import layout_of
from calframe.values.sql import refusal


def extended(source: Dataset, spec: Spec) -> Dataset:
    """With the joined and the derived columns."""
    if spec.join is not None:
        source = joined(source, as_dataset(spec.join, spec.encoding), as_list(spec.join_on))
    for name, formula in spec.derive.items():
        source = then_formula(source, Derive(formula, name))
    return source


def then_formula(dataset: Dataset, step: Formula) -> Dataset:
    """Add a user's condition or column, once it is known to suit the columns' types."""
    if not isinstance(step.formula, str | pl.Expr):
        raise CalframeError(f"Expected SQL or a polars expression, not {shown(step.formula)}.")
    dataset = dataset.reading(step.inputs)
    step = replace(step, spelled=dataset.spelled)
    try:
        step.apply(pl.LazyFrame(schema=dataset.schema)).collect()
    except pl.exceptions.PolarsError as error:
        raise refusal(str(step.formula), error) from error
    return dataset.then(step)


def read_as_asked(source: Dataset, spec: Spec, apart: Sequence[Role]) -> tuple[Dataset, Layout, Named]:
    """The table, its layout with every role filled in, and the layout options as they were completed."""
    dataset, named = extended(source, spec), spec.named
    # A name that is not yet a column may be a field, or a header in another letter case.
    names = [
        name
        for role in ("score", "correct", "target", "label", "predicted", "probs", "logits")
        for name in as_list(named.get(role))
    ]
    dataset = dataset.reading(
        [name for name in names if isinstance(name, str) and "*" not in name and name not in dataset.schema]
    )
    layout, named = layout_of(named, dataset.columns)
    keys = as_roles(spec.by, dataset.columns)
    kept_apart = {role.name for role in (*keys, *apart)}
    first, last = (
        () if key is None or key in kept_apart else (as_role(key),) for key in (layout.model_key, layout.class_key)
    )
    rows = replace(
        layout.rows,
        keys=(*first, *keys, *last),
        weight=None if spec.weight is None else as_role(spec.weight),
        unit=_cluster(spec, layout),
        more_rules=(
            *(step.rule for step in dataset.steps if isinstance(step, Join) and step.on),
            *layout.rows.more_rules,
        ),
    )
    where = [] if spec.where is None else [Where(spec.where)]
    made = {name for step in layout.steps for name in step.outputs}
    # All at once, since each reading may parse a text file.
    wanted = [*inputs_of([*rows.roles, *apart]), *(name for step in (*where, *layout.steps) for name in step.inputs)]
    typed = [*layout.as_typed, *(key.name for key in rows.keys if key.plain)]
    dataset = dataset.reading([name for name in wanted if name in dataset.schema and name not in made], typed)
    # Filter first where the condition allows, so that rows left out need not be sound.
    early = not any(made & set(step.inputs) for step in where)
    for step in (*where, *layout.steps) if early else (*layout.steps, *where):
        dataset = then_formula(dataset, step) if isinstance(step, Where) else dataset.then(step)
    return (
        dataset,
        replace(
            layout,
            rows=rows,
            doubts=(*layout.doubts, *pooling_doubts(dataset.schema)),
        ),
        named,
    )


def _cluster(spec: Spec, layout: Layout) -> Role | None:
    """The layout's own cluster applies unless the user names another, or "" for none."""
    cluster = layout.cluster if spec.cluster is None and spec.takes_clusters else spec.cluster
    return None if cluster is None or (isinstance(cluster, str) and not cluster) else as_role(cluster)


def pooling_doubts(schema: pl.Schema) -> list[Doubt]:
    present = [name for name in ("model", "iou_threshold") if name in schema and not schema[name].is_nested()]
    return [Doubt(None, partial(_judge_pooling, name)) for name in present]


def _judge_pooling(column: str, evidence: Evidence) -> None:
    # Reading a column only for a note is not worth it where nobody would see the note.
    unheard = column == "model" and ("file" in evidence.kept_apart or not LOG.isEnabledFor(INFO))
    if column in evidence.kept_apart or unheard or not _varies(column, evidence):
        return
    if column == "model":
        note(f"The rows of several models are pooled, and their errors can cancel. Add {option('by', 'model')}.")
    else:
        warn(f"Several IoU thresholds are pooled, so each detection counts more than once. Add {option('by', column)}.")


def _varies(column: str, evidence: Evidence) -> bool:
    first = evidence.peek(lambda rows: rows.select(col(column)).drop_nulls().head(1))
    differs = col(column) != (first.item() if first.height else None)
    return bool(first.height and evidence.peek(lambda rows: rows.select(col(column)).filter(differs).head(1)).height)

"""What the values of class vectors may leave in doubt: whether to take a softmax, and which position is which class."""

import re
from functools import partial

import polars as pl

from calframe.core.columns import Role, col, sql_name
from calframe.layouts.layout import Evidence, ValueCheck
from calframe.layouts.vector_formats import holds_records, list_unordered_records
from calframe.layouts.vector_steps import IS_MISSED, TRUTH
from calframe.layouts.vectors import Vectors
from calframe.messages.doubts import Doubt
from calframe.messages.errors import quote, quote_list
from calframe.messages.suggestions import Fix
from calframe.values.class_names import is_far_more
from calframe.values.text import as_float

_FIRST_VECTORS, _FIRST_LABELS = 64, 5_000
_MOST_SPELLED = 30
"""A suggestion renumbers the labels, where it would have to list this many classes."""


def list_vector_checks(vectors: Vectors, schema: pl.Schema) -> list[ValueCheck]:
    """The checks for these vectors. Where each model has a column of them, the first stands for all."""
    checks = [ValueCheck(None, partial(_check_logits, vectors, schema))] if vectors.logits else []
    if len(vectors.labels) != 1:
        return checks
    if holds_records(schema[vectors.columns[0]]):
        checks.append(ValueCheck(None, partial(_check_order_of_records, vectors)))
    label_type = schema[vectors.labels[0]]
    are_positions = vectors.classes is None or vectors.classes == tuple(range(len(vectors.classes)))
    if are_positions and not vectors.ragged and (label_type.is_numeric() or label_type == pl.String):
        checks.append(ValueCheck(IS_MISSED, partial(_check_numbering, vectors, schema)))
        checks.append(
            ValueCheck(Role("unknown", TRUTH.expr.is_null(), TRUTH.inputs), partial(_check_range, vectors, schema))
        )
    return checks


def _check_logits(vectors: Vectors, schema: pl.Schema, evidence: Evidence) -> None:
    """Ask about logits that are probabilities already, or the log-probabilities of an answer's tokens."""
    first = evidence.peek_at_source(lambda rows: rows.head(_FIRST_VECTORS).select(vectors.values(schema)))
    if (values := first.to_series().drop_nulls()).is_empty():
        return
    as_logits = Fix("To take the softmax all the same", vectors.options_as("logits"))
    if (((values.list.sum() - 1).abs() < 0.011) & (values.list.min() >= 0)).all():
        what = f"The vectors of {quote(vectors.name)} sum to 1 already, and a softmax would flatten them."
        evidence.ask(Doubt(what, [Fix("If they are probabilities", vectors.options_as("probs")), as_logits], "logits"))
    # A label says which choice is true, so beside one, log-probabilities are of choices unless their name says not.
    is_named_so = re.search("token" if vectors.labels else "token|log_?(prob|lik)", vectors.name, re.I)
    are_distributions = ((values.list.eval(pl.element().exp()).list.sum() - 1).abs() < 0.05).all()
    if is_named_so and len(vectors.columns) == 1 and (values.list.max() <= 0).all() and not are_distributions:
        as_outcome = {"label": None, "correct": vectors.labels[0]} if vectors.labels else {}
        readings = [
            Fix(
                f"If they are one answer's tokens, for their {meaning}",
                {"logits": None, "ragged": None, "score": name, **as_outcome},
                {"derive": {name: f"exp(array_{total}({sql_name(vectors.name)}))"}},
            )
            for name, total, meaning in (("joint", "sum", "joint chance"), ("per_token", "mean", "mean chance"))
            if schema[vectors.name].is_nested()
        ]
        as_choices = {**as_logits.sets, **({"ragged": True} if values.list.len().n_unique() > 1 else {})}
        what = f"{quote(vectors.name)} may be the log-probabilities of one answer's tokens, and not of choices."
        if "logits" not in evidence.given:
            evidence.ask(Doubt(what, [*readings, Fix("If they are choices", as_choices)], "logits"))


def _check_order_of_records(vectors: Vectors, evidence: Evidence) -> None:
    first = evidence.peek_at_source(lambda rows: rows.select(col(vectors.columns[0])).drop_nulls().head(1))
    if labels := list_unordered_records(first.to_series(), vectors.classes or ()):
        orders = [labels, labels[::-1]] if len(labels) == 2 else [labels]
        raise Doubt(
            f"The records of {quote(vectors.name)} name their classes, and nothing says which of those each value of "
            f"{quote(vectors.labels[0])} is.",
            [Fix(f"If the labels from 0 are {quote_list(order, 6)}", {"classes": order}) for order in orders],
            "classes",
        ).error()


def _check_numbering(vectors: Vectors, schema: pl.Schema, evidence: Evidence) -> None:
    """If the top class is mostly wrong, ask whether the labels count from 1, or two classes are swapped."""
    if 2 * evidence.suspects <= evidence.rows or "classes" in evidence.given:
        return
    (label,), values = vectors.labels, vectors.values(schema)
    columns = {"label": as_float(col(label), schema[label]), "top": values.list.arg_max(), "width": values.list.len()}
    first = evidence.peek_at_source(lambda rows: rows.head(_FIRST_LABELS).select(**columns)).drop_nulls()
    # With one class in view, a model that merely misses it would look misnumbered.
    if (first := first.filter(pl.col("label") >= 0))["label"].n_unique() < 2:
        return
    width, top, truth = int(max(first["width"])), pl.col("top").cast(pl.Int64), pl.col("label")
    rivals = [(top + 1, _count_from_one(label, width))] if min(first["label"]) >= 1 else []
    if width == 2 and vectors.classes is None and not rivals:
        rivals.append((1 - top, Fix("If the first position is class 1", {"classes": [1, 0]})))
    for chosen, fix in rivals:
        hits = first.group_by(truth).agg(pl.len(), rival=(chosen == truth).sum(), as_read=(top == truth).sum())
        recall_gain = hits.select((pl.col("rival") / pl.col("len") - pl.col("as_read") / pl.col("len")).mean()).item()
        rival, as_read = (int(hits[name].sum()) for name in ("rival", "as_read"))
        if recall_gain > 0 and is_far_more(rival, as_read):
            as_positions = Fix("If the labels are positions from 0", {"classes": list(range(width))})
            what = (
                f"The top class of {quote(vectors.name)} equals {quote(label)} in {as_read:,} of the first "
                f"{first.height:,} rows, and would in {rival:,} if the classes were numbered otherwise."
            )
            evidence.ask(Doubt(what, [fix, *([as_positions] if max(first["label"]) < width else [])], "classes"))


def _check_range(vectors: Vectors, schema: pl.Schema, evidence: Evidence) -> None:
    """Ask about labels from 1 to the number of classes, or of -1 and 1. As bad rows, one class would be dropped."""
    if not evidence.suspects or "classes" in evidence.given:
        return
    (label,), number = vectors.labels, pl.first()
    found = evidence.peek_at_source(lambda rows: rows.select(as_float(col(label), schema[label]).unique().drop_nulls()))
    labels = set(found.filter(number.is_not_nan()).to_series())
    first = evidence.peek_at_source(
        lambda rows: rows.head(_FIRST_VECTORS).select(vectors.values(schema).list.len().max())
    )
    width = first.item() or 0
    if width in labels and 0 not in labels and max(labels - {255}, default=0) <= width:
        fix = _count_from_one(label, width)
    elif width == 2 and labels == {-1, 1}:
        fix = Fix("If the first position is the class -1", {"classes": [-1, 1]})
    else:
        return
    span = f"{min(labels):g} to {max(labels):g}"
    what = f"The positions of {quote(vectors.name)} are 0 to {width - 1}, but {quote(label)} runs from {span}."
    evidence.ask(Doubt(what, [fix], "classes"))


def _count_from_one(label: str, width: int) -> Fix:
    meaning = "If the labels count from 1"
    if width < _MOST_SPELLED:
        return Fix(meaning, {"classes": list(range(1, width + 1))})
    return Fix(meaning, adds={"derive": {label: f"{sql_name(label)} - 1"}})

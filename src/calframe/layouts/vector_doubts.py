"""What the values of class vectors may leave in doubt: whether to take a softmax, and which position is which class."""

import re
from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.columns import col, sql_name
from calframe.layouts.layout import Evidence, ValueCheck
from calframe.layouts.vector_formats import holds_records, list_unordered_records
from calframe.layouts.vector_steps import IS_MISSED, TRUTH
from calframe.layouts.vectors import MOST_SPELLED, Vectors
from calframe.messages.doubts import Doubt
from calframe.messages.errors import pluralize, quote, quote_list
from calframe.messages.suggestions import Fix
from calframe.values.class_names import is_far_more
from calframe.values.missing_labels import is_mark
from calframe.values.text import as_float

_FIRST_VECTORS = 64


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
        is_unknown = replace(TRUTH, expr=TRUTH.expr.is_null(), is_column=False)
        checks.append(ValueCheck(is_unknown, partial(_check_numbering, vectors, schema, 0)))
        checks.append(ValueCheck(IS_MISSED, partial(_check_numbering, vectors, schema, 0.5)))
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
    if "logits" not in evidence.given:
        _check_token_logprobs(vectors, schema, values, evidence)


def _check_token_logprobs(vectors: Vectors, schema: pl.Schema, values: pl.Series, evidence: Evidence) -> None:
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
        as_choices = {**vectors.options_as("logits"), **({"ragged": True} if values.list.len().n_unique() > 1 else {})}
        what = f"{quote(vectors.name)} may be the log-probabilities of one answer's tokens, and not of choices."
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


def _check_numbering(vectors: Vectors, schema: pl.Schema, most_suspects: float, evidence: Evidence) -> None:
    """Ask whether the labels number the classes in another way, such as from 1.

    It is looked into where some label is no position, or the top class is mostly wrong.
    """
    if evidence.suspects <= most_suspects * evidence.rows or "classes" in evidence.given:
        return
    (label,), values = vectors.labels, vectors.values(schema)
    columns = {"label": as_float(col(label), schema[label]), "top": values.list.arg_max(), "width": values.list.len()}
    pairs = evidence.peek_at_source(
        lambda rows: rows.select(**columns).drop_nulls().drop_nans().group_by(*columns).len()
    )
    # With one class in view, a model that merely misses it would look misnumbered.
    if pairs["label"].n_unique() < 2:
        return
    width, labels = int(pairs.sort("len")["width"][-1]), set(pairs["label"])
    pairs = pairs.filter(width=width).with_columns(share=pl.col("len") / pl.col("len").sum().over("label"))

    def score(order: list[int]) -> tuple[int, float]:
        """How many rows these classes get right, and the sum of their recalls."""
        right = pairs.filter(pl.lit(pl.Series(order)).gather(pl.col("top")) == pl.col("label"))
        return int(right["len"].sum()), float(right["share"].sum())

    as_read = list(range(width))
    classes = set(pairs.filter(~is_mark(pl.col("label"), pl.Float64()))["label"])
    rivals = [order for order in _list_other_orders(pairs, width, vectors.classes is None) if classes <= set(order)]
    best = max([as_read, *rivals], key=score)
    (hits, recalls), (own_hits, own_recalls) = score(best), score(as_read)
    would_drop_a_class = bool(labels & set(best) - set(as_read))
    # Some other order fits a weak model, or a table of its errors, a little better. Only a good fit counts.
    fits_well = is_far_more(hits, own_hits) and 2 * hits > pairs["len"].sum()
    if recalls <= own_recalls or not (would_drop_a_class or fits_well):
        return
    fix = Fix(f"If the positions are the classes {quote_list(best, 6)}", {"classes": best})
    if best == list(range(1, width + 1)):
        fix = replace(fix, meaning="If the labels count from 1")
        if width >= MOST_SPELLED:
            fix = Fix(fix.meaning, adds={"derive": {label: f"{sql_name(label)} - 1"}})
    as_positions = [Fix("If the labels are positions from 0", {"classes": as_read})] if labels <= set(as_read) else []
    what = (
        f"The top class of {quote(vectors.name)} equals {quote(label)} in {own_hits:,} of "
        f"{pluralize(int(pairs['len'].sum()), 'row')}, and would in {hits:,} if the classes were numbered otherwise."
    )
    evidence.ask(Doubt(what, [fix, *as_positions], "classes"))


def _list_other_orders(pairs: pl.DataFrame, width: int, may_permute: bool) -> list[list[int]]:
    """Classes from 1 or from -1; in the order of their digits; and for each position, the label that favours it."""
    orders = [list(range(1, width + 1)), list(range(-1, width - 1)), *([[-1, 1]] if width == 2 else [])]
    favourites = pairs.sort("top", "share", "label").unique("top", keep="last", maintain_order=True)["label"]
    if may_permute:
        orders += [sorted(range(width), key=str)]
        orders += [list(map(int, favourites))] if sorted(favourites) == list(range(width)) else []
    return orders

"""What a label beside a prediction may leave in doubt: how they spell their classes, and what the score is of."""

from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.columns import Role, as_role, col, sql_name
from calframe.layouts.agreement import Agreement, label_or_null
from calframe.layouts.layout import Evidence, ValueCheck
from calframe.messages.doubts import Doubt
from calframe.messages.errors import quote, quote_list, spell_option
from calframe.messages.suggestions import Fix
from calframe.values.class_names import is_far_more
from calframe.values.keys import align_keys, as_label
from calframe.values.order import natural_key
from calframe.values.sql.syntax import spell_recoding

_FIRST_ROWS = 100_000
_MOST_RECODED = 30


def list_prediction_checks(step: Agreement, score: Role, marks: ValueCheck) -> list[ValueCheck]:
    """The check of the `marks` for a missing label comes second, since a -1 may only be another code."""
    is_low = replace(score, expr=score.expr.cast(pl.Float64, strict=False) < 0.5, is_column=False)
    return [
        ValueCheck(as_role(step.outputs[0]), partial(_check_spellings, step)),
        marks,
        ValueCheck(is_low, partial(_check_score_is_a_confidence, step, score)),
    ]


def _check_spellings(step: Agreement, evidence: Evidence) -> None:
    """If most predictions are wrong, ask whether the two columns have different codes for the same classes."""
    if 2 * evidence.suspects >= evidence.rows or "classes" in evidence.given:
        return
    label, predicted = step.inputs
    columns = {"true": col(label), "chosen": col(predicted), "agrees": col(step.outputs[0]).fill_null(False)}
    pairs = evidence.peek_unfiltered(lambda rows: rows.select(**columns).drop_nulls().group_by(*columns).len())
    if pairs.is_empty():
        return
    labels, predictions = (_list_in_order(pairs[name]) for name in ("true", "chosen"))
    ours, theirs = align_keys(*((pl.col(name), pairs.schema[name]) for name in ("true", "chosen")))
    hits, is_shared, is_all_shared = pairs.select(
        pl.col("len").filter("agrees").sum(),
        any=ours.is_in(theirs.implode()).any(),
        all=ours.is_in(theirs.implode()).all(),
    ).row(0)
    readings = []
    if len(labels) == len(predictions) <= _MOST_RECODED and not is_all_shared:
        codes = dict(zip(predictions, labels, strict=True))
        recoded = sum(count for true, chosen, _, count in pairs.rows() if codes[chosen] == true)
        if 2 * recoded > pairs["len"].sum() and (is_far_more(recoded, hits) or not is_shared):
            meaning = f"If {quote_list(predictions, 6)} stand for {quote_list(labels, 6)}"
            readings.append(Fix(meaning, adds={"derive": {predicted: spell_recoding(sql_name(predicted), codes)}}))
    if readings or not (hits or is_shared):
        what = (
            f"{quote(label)} and {quote(predicted)} {'seem to have different codes' if is_shared else 'share no value'}"
            f": one holds {quote_list(labels, 6)}, and the other {quote_list(predictions, 6)}. "
            f"Spell them alike with {spell_option('derive')}. {spell_option('classes')} takes them as they are."
        )
        as_read = Fix(
            "If different values are different classes",
            {"classes": list(dict.fromkeys(map(str, (labels[0], predictions[0]))))},
        )
        evidence.ask(Doubt(what, [*readings, as_read], "classes"))


def _list_in_order(values: pl.Series) -> list[object]:
    """An Enum's values in its own order, numbers by size, and LABEL_2 before LABEL_10."""
    found = values.unique().sort().to_list()
    return sorted(found, key=lambda text: natural_key(str(text).casefold())) if values.dtype == pl.String else found


def _check_score_is_a_confidence(step: Agreement, score: Role, evidence: Evidence) -> None:
    """With two classes, ask about a score that is under a half somewhere, and fits better as one class's chance."""

    def count_pairs(rows: pl.LazyFrame) -> pl.LazyFrame:
        schema = rows.collect_schema()
        sides = align_keys(*((label_or_null(col(name), schema[name]), schema[name]) for name in step.inputs))
        true, chosen = (as_label(side.cast(pl.String), pl.String()) for side in sides)
        return (
            rows.filter(col(step.outputs[0]).is_not_null())
            .group_by(true=true, predicted=chosen)
            .agg(total=score.expr.cast(pl.Float64, strict=False).sum(), rows=pl.len())
            .drop_nulls()
        )

    if not evidence.suspects:
        return
    for query in (lambda rows: count_pairs(rows.head(_FIRST_ROWS)), count_pairs):
        pairs = evidence.peek_unfiltered(query)
        if len(names := {*pairs["predicted"], *pairs["true"]}) > 2:
            return
    means = pairs.group_by("predicted").agg(mean=pl.col("total").sum() / pl.col("rows").sum()).sort("mean")
    if len(names) < 2 and not names <= {"0", "1"}:
        return
    low = means["predicted"][0]
    positive = next(iter(names - {low}), "1" if low == "0" else "0")
    # The Brier score, less a part that is the same whichever rows are the events.
    loss, true = pl.col("rows") - 2 * pl.col("total"), pl.col("true")
    as_risk, as_confidence = (
        pairs.select(loss.filter(true == event).sum()).item() for event in (pl.lit(positive), pl.col("predicted"))
    )
    if as_risk < as_confidence - 1e-9:
        what = (
            f"With two classes a top label's confidence is never under 0.5, but {quote(score.name)} has lower values, "
            "and fits better as the chance of one class."
        )
        readings = [
            Fix(f"If it is the chance of {quote(positive)}", {"predicted": None, "positive": positive}),
            Fix("If it is the confidence in the prediction"),
        ]
        evidence.ask(Doubt(what, readings, "predicted"))

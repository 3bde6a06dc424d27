"""Multi-label scores: each class is its own yes or no."""

from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.columns import Role, sql_name
from calframe.core.rows import PlainRows, sigmoid
from calframe.core.rules import Rule
from calframe.layouts.kinds import RISK
from calframe.layouts.layout import EXACT_LOGIT, AdvisedRule, Evidence, Layout, Named, ValueCheck, unwrap_single_items
from calframe.layouts.patterns import distinct_endings
from calframe.layouts.vector_formats import FLOATS, as_label_lists, as_lists
from calframe.layouts.vector_steps import OneVsRest
from calframe.layouts.vectors import Vectors, parse_classes
from calframe.messages.errors import CalframeError, quote_list
from calframe.messages.suggestions import Fix, suggest


def fits(named: Named, schema: pl.Schema) -> bool:
    return "multilabel" in named


def build(named: Named, schema: pl.Schema) -> Layout:
    vectors = Vectors.of(named, schema)
    labels = list(vectors.labels)
    if len(labels) > 1 and vectors.classes is None:
        own = distinct_endings(labels, named["label"][0] if len(named["label"]) == 1 else labels)
        vectors = replace(vectors, classes=parse_classes(own))
    if len(labels) > 1 and len(vectors.classes or ()) != len(labels):
        raise CalframeError(
            f"The classes {quote_list(vectors.classes or ())} cannot be paired with the labels {quote_list(labels)}."
        )
    source = f"the sigmoid of {vectors.name}" if vectors.logits else vectors.name
    label_range = f"{labels[0]} … {labels[-1]}" if len(labels) > 1 else labels[0]
    score = Role(vectors.name, pl.col("score"), ("score",))
    is_minus_one = Role("correct", pl.col("correct") == -1, ("correct",))
    return Layout(
        PlainRows(
            score,
            Role(labels[0] if len(labels) == 1 else "labels", pl.col("correct"), ("correct",)),
            logit=EXACT_LOGIT if vectors.logits else None,
        ),
        f"Score: each class on its own (multi-label), from {source}. Labels: {label_range}.",
        (EachLabel(vectors),),
        class_key="class",
        kind=RISK,
        value_checks=(ValueCheck(is_minus_one, partial(_refuse_signs, labels, schema)),),
    )


def _refuse_signs(labels: list[str], schema: pl.Schema, evidence: Evidence) -> None:
    """Refuse labels of -1 and 1. As bad rows, every negative would be dropped."""
    if evidence.suspects and evidence.peek(lambda rows: rows.select("correct").filter(correct=0).head(1)).is_empty():
        formulas = {name: f"({sql_name(name)} + 1) / 2" for name in labels if schema[name].is_numeric()}
        fix = (
            suggest(Fix("To read -1 as 0", unwrap_single_items(evidence.named), {"derive": formulas}))
            if formulas
            else ""
        )
        raise CalframeError(f"The labels in {quote_list(labels, 3)} are -1 and 1. Give a 0 or a 1 for each class.{fix}")


class EachLabel(OneVsRest):
    """Makes a row for each class, with no softmax."""

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("class", "score", "correct", *EXACT_LOGIT.inputs)

    def rules(self, schema: pl.Schema) -> list[Rule]:
        sides = filter(None, (self.vectors.columns, self.vectors.labels))
        lengths = {names[0]: as_lists(names, schema).list.len() for names in sides}
        advice = "Give a 0 or a 1 for each class, and not a list of the classes that apply."
        return [
            AdvisedRule(
                name,
                f"have the length {self.length.get()}",
                own,
                own == self.length.get(),
                advice if name in self.vectors.labels else "",
            )
            for name, own in lengths.items()
        ]

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        vectors, schema = self.vectors, frame.collect_schema()
        lists = {"score": as_lists(vectors.columns, schema, vectors.classes or ()).cast(FLOATS)}
        lists |= {"correct": as_label_lists(vectors.labels, schema).cast(FLOATS)} if vectors.labels else {}
        width = self.length.for_each_row(lists["score"].list.len()).fill_null(1)
        is_valid = pl.all_horizontal(each.list.len() == width for each in lists.values())
        blank = pl.lit(None, pl.Float64).repeat_by(pl.when(is_valid).then(0).otherwise(width))
        score = pl.col("score")
        return (
            frame.select(
                *self._other_columns(frame),
                **{name: pl.when(is_valid).then(each).otherwise(blank) for name, each in lists.items()},
            )
            .with_columns(pl.int_ranges(score.list.len(), dtype=pl.Int32).alias("class"))
            .explode("class", *lists)
            .with_columns(
                vectors.class_at(pl.col("class")).alias("class"),
                score.alias(EXACT_LOGIT.inputs[0]),
                score=sigmoid(score) if vectors.logits else score,
            )
        )

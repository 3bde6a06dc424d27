"""Multi-label scores: each class is its own yes or no."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import polars as pl

from calframe.core.columns import Role
from calframe.core.rows import PlainRows, sigmoid
from calframe.core.rules import Rule
from calframe.layouts.kinds import RISK
from calframe.layouts.layout import EXACT_LOGIT, AdvisedRule, Layout, Named, unwrap_single_items
from calframe.layouts.patterns import distinct_endings
from calframe.layouts.vector_formats import FLOATS, as_label_lists, as_lists, is_vector
from calframe.layouts.vector_steps import OneVsRest, VectorLength
from calframe.layouts.vectors import Vectors, parse_classes
from calframe.messages.errors import CalframeError, quote_list, spell_option
from calframe.messages.suggestions import Fix, suggest
from calframe.recognition.convention import read_by_convention
from calframe.recognition.names import is_bookkeeping, pick_conventional
from calframe.recognition.recognise import columns_to_sample
from calframe.recognition.sample import Samples
from calframe.recognition.scores import find_candidates


def complete_options(named: Named, schema: pl.Schema, samples: Samples) -> Named:
    """Find the scores and the labels, of which there are as many as there are classes."""
    if others := [
        spell_option(name) for name in ("correct", "target", "predicted", "positive", "ragged") if name in named
    ]:
        raise CalframeError(
            f"{spell_option('multilabel')} takes its outcomes from {spell_option('label')}, not {others[0]}."
        )
    found = {("probs" if name == "score" else name): value for name, value in named.items()}
    usual, is_settled = read_by_convention(found, schema)
    if usual and "label" in found and is_settled:
        return usual
    vector = pick_conventional("label", [name for name, dtype in schema.items() if is_vector(dtype)])
    flags = [name for name, dtype in schema.items() if dtype.is_integer() or dtype == pl.Boolean]
    labels = found.get("label") or ([vector] if vector else [name for name in flags if not is_bookkeeping(name)])
    if not labels:
        raise CalframeError(
            f"Name the classes' labels with {spell_option('label')}. The columns are {quote_list(schema, 30)}."
        )
    if usual or {"probs", "logits"} & set(found):
        return {**(usual or found), "label": labels}
    sample = next(samples(columns_to_sample(found, schema)))
    likeliest = next(filter(None, find_candidates({**found, "label": labels}, sample)), [])
    if len(likeliest) != 1:
        problem = f"Name the classes' scores with {spell_option('probs')} or {spell_option('logits')}."
        fixes = (Fix("If these are the scores", unwrap_single_items(each.options)) for each in likeliest)
        raise CalframeError(f"{problem} The columns are {quote_list(schema, 30)}.{suggest(*fixes)}")
    return {**found, **likeliest[0].options, "label": labels}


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
    )


class EachLabel(OneVsRest):
    """Makes a row for each class, with no softmax."""

    def bind(self, table: Callable[[], pl.LazyFrame]) -> Self:
        step = super().bind(table)
        # These vectors need not sum to 1, so logits that do so by chance earn no warning.
        return replace(step, length=VectorLength(replace(self.vectors, logits=False), table, step.length.length))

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

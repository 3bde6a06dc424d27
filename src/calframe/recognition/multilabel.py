"""Which columns are the scores and the labels, where a row may have several classes."""

import polars as pl

from calframe.layouts.layout import Named, unwrap_single_items
from calframe.layouts.vector_formats import is_vector
from calframe.messages.doubts import Doubt
from calframe.messages.errors import CalframeError, quote_list, spell_option
from calframe.messages.suggestions import Fix
from calframe.recognition.convention import read_by_convention
from calframe.recognition.names import is_bookkeeping, pick_conventional
from calframe.recognition.recognise import columns_to_sample
from calframe.recognition.sample import Samples
from calframe.recognition.scores import find_candidates
from calframe.values.class_names import categories_of
from calframe.values.truth import as_truth_numbers


def recognise_multilabel(named: Named, schema: pl.Schema, samples: Samples) -> Named:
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
    flags = [name for name, dtype in schema.items() if _could_be_a_flag(dtype)]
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
        fixes = [Fix("If these are the scores", unwrap_single_items(each.options)) for each in likeliest]
        raise Doubt(f"{problem} The columns are {quote_list(schema, 30)}.", fixes, "probs").error()
    return {**found, **likeliest[0].options, "label": labels}


def _could_be_a_flag(dtype: pl.DataType) -> bool:
    return dtype.is_integer() or dtype == pl.Boolean or bool(as_truth_numbers(categories_of(dtype)))

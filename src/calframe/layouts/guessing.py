"""The usual names of columns, and what to suggest when none fits."""

import re
from collections.abc import Iterable
from typing import Any

import polars as pl

from calframe.errors import CalframeError, listed, option, suggestion
from calframe.layouts.layout import Named
from calframe.values.keys import is_text

# Names are compared in lower case, without spaces, dots, dashes or underscores.
CHANCES = ["prob", "probability", "proba", "yprob", "yproba", "yscore", "predprob", "risk", "predictedrisk"]
"""Beside a label and no prediction, these are the chance of class 1."""
USUAL = {
    "score": ["score", "confidence", "conf", *CHANCES[:7], "maxprob", "confidencescore"],
    "correct": [
        "correct",
        "iscorrect",
        "matched",
        "ismatched",
        "match",
        "ismatch",
        "hit",
        "tp",
        "istp",
        "truepositive",
    ],
    "label": [
        "truelabel",
        "ytrue",
        "label",
        "target",
        "gt",
        "gtlabel",
        "groundtruth",
        "truth",
        "actual",
        "trueclass",
        "y",
    ],
    "predicted": [
        *("predlabel", "ypred", "predicted", "prediction", "pred"),
        *("predictedlabel", "predclass", "predictedclass", "yhat"),
    ],
    "probs": ["probs", "probabilities", "probas", "prob", "probability", "proba", "yprob", "yproba", "softmax"],
    "logits": ["logits", "logit", "logprobs"],
}
_RARER = {
    "score": [*CHANCES[7:], "logprob", "logprobs", "calibratedscore"],
    "label": ["labels", "targets", "ytest", "outcome"],
}
"""These count only where no usual name is present."""


def plain_name(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name.casefold())


def like(role: str, names: Iterable[str]) -> list[str]:
    names = list(names)
    found = ([name for name in names if plain_name(name) in known.get(role, ())] for known in (USUAL, _RARER))
    return next(filter(None, found), [])


def the_one(role: str, names: Iterable[str]) -> str | None:
    """A column with the option's own name wins outright; any other must be alone."""
    found = like(role, names)
    if role in found and role in ("score", "correct", "label"):
        return role
    if len(found) > 1:
        raise CalframeError(
            f"Any of the columns {listed(found)} could be meant. Choose one with {option(role)}. "
            + suggestion({role: found[0]})
        )
    return found[0] if found else None


def is_vector(dtype: pl.DataType) -> bool:
    if isinstance(dtype, pl.Struct):
        return {"type", "size", "indices", "values"} == set(dtype.to_schema())
    return isinstance(dtype, pl.List | pl.Array) and (dtype.inner.is_numeric() or dtype.inner in (pl.Null, pl.Boolean))


def scalars(schema: pl.Schema) -> list[str]:
    return [name for name, dtype in schema.items() if not dtype.is_nested()]


def possible_labels(schema: pl.Schema) -> list[str]:
    """Columns of whole numbers or truth values that are not named like an id or a counter."""
    counter = re.compile(r"(^|[\W_])(id|idx|index|epoch|step|fold|seed)$|^column_\d+$|^unnamed", re.I)
    return [
        name
        for name, dtype in schema.items()
        if (dtype.is_integer() or dtype == pl.Boolean) and not counter.search(name)
    ]


def cannot_choose(problem: str, named: Named, schema: pl.Schema) -> CalframeError:
    """An error that ends with a command to paste, made of the likeliest of the table's own columns."""
    added: dict[str, Any] = {}
    taken = [name for value in named.values() for name in (value if isinstance(value, list) else [value])]
    free = pl.Schema(
        {name: dtype for name, dtype in schema.items() if name not in [t for t in taken if isinstance(t, str)]}
    )
    vectors = [name for name, dtype in free.items() if is_vector(dtype)]
    if not {"score", "probs", "logits"} & set(named):
        floats = [name for name, dtype in free.items() if dtype.is_float()]
        added |= {"score": floats[0]} if floats else {"probs": vectors[0]} if vectors else {}
    if not {"correct", "target"} & set(named):
        texts = [name for name, dtype in free.items() if is_text(dtype) and name != "model"]
        # Outcomes are Boolean or, more often than not, stand after the features.
        likely = sorted(possible_labels(free), key=lambda name: free[name] == pl.Boolean)[::-1]
        label = next(iter(named.get("label") or like("label", free) or likely or texts), None)
        has_vectors = "probs" in added or any(
            is_vector(schema.get(name, pl.Null())) for name in named.get("probs", named.get("logits", []))
        )
        if label and (has_vectors or "predicted" in named or "positive" in named):
            added["label"] = label
        elif label:
            added |= {"label": label, "positive": "VALUE" if is_text(schema[label]) else 1}
    example = f" {suggestion(added)}" if added else ""
    return CalframeError(f"{problem} The columns are {listed(schema, 30)}.{example}")

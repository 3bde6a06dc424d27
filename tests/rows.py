"""Small inputs, and a comparison tight enough for them."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from calframe.metrics.catalogue import CATALOGUE

ON_ANY_ROWS = [name for name, metric in CATALOGUE.items() if not metric.needs_iid_rows and "multiclass" not in name]
ROOT = Path(__file__).parents[1]
DIGITS = ROOT / "data" / "digits"
LOANS = ROOT / "data" / "loans.parquet"


def frame(score, correct, **more):
    return pl.DataFrame({"score": score, "correct": correct, **more}, strict=False)


def lopsided(rows=2000, seed=0, power=1.5):
    """Most scores near 1, since uniform ones hide faults in weighting."""
    rng = np.random.default_rng(seed)
    score = rng.beta(6, 0.6, rows)
    return frame(
        score,
        rng.random(rows) < score**power,
        model=rng.choice(list("abc"), rows),
        category=rng.integers(0, 4, rows),
        id=np.arange(rows),
    )


def one_model(*arguments, **options):
    return lopsided(*arguments, **options).drop("model")


def write(path, content, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pl.DataFrame):
        content.write_parquet(path, **options)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def near(value, tolerance=1e-12):
    return pytest.approx(value, abs=tolerance, rel=0)


def assert_same(left, right, tolerance=1e-12):
    assert_frame_equal(left, right, rel_tol=tolerance, abs_tol=tolerance)


def lines(text, name="d.csv"):
    """Write a file whose lines are parted by slashes."""
    return write(name, text.replace(" / ", "\n") + "\n")


def pasted(message, flag):
    """An option that a message suggests, with its value, as it would be pasted."""
    return re.search(rf"{flag}[ =]('(?:[^']|'\"'\"')*'|[\w,.-]*\w)", message)[0]

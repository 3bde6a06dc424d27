"""Scratch copies: they say nothing themselves, and they go when their file is replaced."""

import logging
from pathlib import Path

import numpy as np
import pytest

import calframe as cf
from calframe.io.storage import new_scratch_file
from tests.rows import write
from tests.values.stores import store

WRITERS = {
    "d.csv": lambda scores: write("d.csv", "Title\n\nscore,correct,k\n" + "".join(f"{p},1,a\n" for p in scores)),
    "d.jsonl": lambda scores: store("d.jsonl", {"score": scores, "correct": [1] * len(scores)}),
    "d.xlsx": lambda scores: store("d.xlsx", {"score": scores, "correct": [1] * len(scores)}),
    "d.npz": lambda scores: np.savez("d.npz", score=scores, correct=[1] * len(scores)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_replaced_file_leaves_no_copy_behind(name):
    scratch = new_scratch_file().parent
    before, made = set(scratch.iterdir()), []
    for rows in (3, 4, 5):
        WRITERS[name]([0.5] * rows)
        assert cf.summary(name)["count"].item() == rows
        made.append(set(scratch.iterdir()) - before)
    assert len(made[0]) == len(made[2]) > 0
    assert made[0].isdisjoint(made[2])


def test_every_reading_gives_the_same_notes_and_warnings(caplog):
    write("d.csv", "Title\n\nscore,correct,item\n0.5,1,café\n0.5,1".encode("cp1252"))
    for _ in range(2):
        caplog.clear()
        with caplog.at_level(logging.INFO, "calframe"), pytest.warns(cf.CalframeWarning, match="cut off"):
            cf.scan(Path("d.csv"))
        assert "Skipped 1 line above the header" in caplog.text
        assert "is not Unicode" in caplog.text


@pytest.mark.parametrize("name", WRITERS)
def test_a_scanned_frame_keeps_its_rows_when_its_file_is_replaced(name):
    results = []
    for score in (0.25, 0.625):
        WRITERS[name]([score] * 3)
        results.append(cf.summary(cf.scan(name).clone()))
        cf.summary(name)
    assert [result.collect()["confidence"].item() for result in results] == [0.25, 0.625]

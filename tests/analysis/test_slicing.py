"""`slices` and `find_slices`."""

import math
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

import calframe as cf
from tests.analysis.examples import days
from tests.rows import DIGITS, lopsided, near, one_model, write


def planted(column, bad):
    rng = np.random.default_rng(0)
    rows = lopsided(12_000, power=1).drop("model").with_columns(key=column).with_columns(bad=bad)
    chance = expit(logit(rows["score"].to_numpy()) - 2 * rows["bad"].fill_null(False).to_numpy())
    return rows.with_columns(correct=rng.random(rows.height) < chance).drop("bad").rename({"key": "odd name"})


number, key = pl.col("id"), pl.col("key")


def test_slices_cut_numbers_into_ranges_and_keep_nulls():
    rows = lopsided(3000).with_columns(
        size=pl.when(pl.col("id") > 9).then(pl.col("id") * 1e-3 + 1.7e9).when(pl.col("id") > 4).then(math.nan),
        age=pl.col("id") % 400,
        class_id=pl.col("id") % 400,
    )
    table = cf.slices(rows, on=["size", "age", "class_id", "model"], ranges=4)
    counts = {name: dict(part.select("value", "count").rows()) for (name,), part in table.group_by("column")}
    assert counts["size"].pop(None) == 5
    assert counts["size"].pop("NaN") == 5
    assert sorted(counts["size"].values()) == [747, 747, 748, 748]
    assert set(counts["age"]) == {"[0, 93]", "(93, 187]", "(187, 292]", "(292, 399]"}
    assert len(counts["class_id"]) == 400
    assert len(counts["model"]) == 3
    assert table["ece_low"].is_sorted(descending=True)


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_slices_cut_times_into_ranges(kind):
    rows = one_model().with_columns(at=datetime(2026, 1, 1) + pl.duration(minutes=pl.col("id")))
    getattr(rows, f"write_{kind}")(f"d.{kind}")
    table = cf.slices(f"d.{kind}", on="at", ranges=4)
    assert table["count"].to_list() == [500] * 4
    assert table["value"][0].replace("T", " ").startswith("[2026-01-01 00:00:00, 2026-01-01 08:19:")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "bad"),
    [
        (pl.format("it's {}", number % 7).cast(pl.Categorical), (key == "it's 3") & (pl.col("category") > 1)),
        ((number / 12_000).cast(pl.Float32), key > 0.75),
        (pl.when(number % 5 > 0).then(number * 0.1), key.is_null()),
        (number % 6 == 0, key),
        (date(2026, 1, 1) + pl.duration(days=number // 100), key < date(2026, 1, 31)),
        (pl.lit(datetime(2026, 1, 1, tzinfo=UTC)) + timedelta(seconds=1) * number, number > 9000),
    ],
)
@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_finding_gives_the_same_rows_when_pasted(column, bad, kind):
    rows = planted(column, bad)
    getattr(rows, f"write_{kind}")(path := f"d.{kind}")
    found = cf.find_slices(path)
    assert '"odd name"' in found["slice"][0]
    assert found["direction"][0] == "overconfident"
    assert found.height <= 2
    for sql, count, ece, rest in found.select("slice", "count", "ece", "ece_rest").rows():
        assert cf.summary(path, where=sql).select("count", "ece").row(0) == (count, near(ece))
        assert cf.summary(path, where=f"NOT coalesce({sql}, false)")["ece"].item() == near(rest)


def test_two_faults_are_two_findings_in_their_own_groups():
    rows = planted(number % 10, key.is_in([2, 7]) & (pl.col("category") < 3)).with_columns(
        pl.col("odd name").cast(pl.String)
    )
    found = cf.find_slices(rows, by=(pl.col("category") == 3).alias("sound"), on="odd name")
    assert sorted(found.select("sound", "slice").rows()) == [
        (False, "\"odd name\" = '2'"),
        (False, "\"odd name\" = '7'"),
    ]


def test_the_search_says_what_it_searched_and_that_it_found_nothing(run):
    wrong = (pl.col("score") - pl.col("correct")).abs()
    write(
        "d.parquet",
        lopsided(5000).with_columns(
            loss=wrong, verdict=~pl.col("correct"), true_label=pl.col("id") % 3, note=pl.format("n{}", "id")
        ),
    )
    result = run("find-slices d.parquet")
    assert "Searching 'category'. Left out" in result.err
    assert all(f"'{name}'" in result.err for name in ("loss", "verdict", "note"))
    assert "No slice was found" in result.out


def test_the_true_label_is_neither_searched_nor_flagged():
    with pytest.warns(cf.CalframeWarning, match="'label' give away"):
        assert cf.find_slices(DIGITS, by="model", on="label").is_empty()
    with pytest.warns(cf.CalframeWarning, match="'label' give away"):
        assert cf.slices(DIGITS, by="model", on="label")["flagged"].count() == 0


def test_a_few_bad_clusters_are_no_finding():
    rows = planted(number // 200 % 20, number // 200 == 3).with_columns(
        pl.col("odd name").cast(pl.String), track=number // 200
    )
    assert [cf.find_slices(rows, on="odd name", cluster=cluster).height for cluster in (None, "track")] == [1, 0]


def test_an_opposite_fault_beside_a_finding_is_no_near_copy():
    rng, rows = np.random.default_rng(1), days(rows=2000).drop("day")
    age, x = rows["age"].to_numpy(), logit(rows["score"].to_numpy())
    rows = rows.with_columns(correct=rng.random(len(x)) < expit(x + 2 * (age > 72) - 0.9 * ((age > 64) & (age <= 72))))
    assert cf.find_slices(rows)["shift"].sign().to_list() == [1, -1]


def test_a_small_fault_is_counted_and_not_listed(ask):
    rows = pl.DataFrame({"place": list("abcd"), "score": 0.5, "rate": [0.5, 0.5, 0.5, 0.52], "n": 10**6})
    line = f"find-slices {write('d.parquet', rows)} --target rate --count n"
    assert ask(line).rows == []
    assert "Left out 1 slice" in ask(line).err
    assert ask(f"{line} --tolerance 0").column("shift") == [near(np.log(52 / 48), 1e-9)]

"""`rank`: the leaderboard."""

import polars as pl

import calframe as cf
from tests.analysis.examples import GOOD, SHUFFLED, models
from tests.rows import lopsided, write


def test_a_leaderboard_in_each_group_with_ties_and_absent_models():
    rows = models(a=GOOD, b=GOOD, c=SHUFFLED.filter(category=0))
    table = cf.rank(rows.lazy(), by="category", metric="auc").filter(pl.col("category") < 2).collect()
    assert table.drop("count", "auc").rows() == [
        (0, "a", 1, 1, 2, True),
        (0, "b", 1, 1, 2, True),
        (0, "c", 3, 3, 3, False),
        (1, "a", 1, 1, 2, True),
        (1, "b", 1, 1, 2, True),
    ]
    assert cf.rank(models(a=GOOD)).select("rank", "rank_low", "rank_high", "tied_with_best").row(0) == (1, 1, 1, True)


def test_thirty_models_fit_on_a_screen(run):
    write(
        "d.parquet", models(**{f"checkpoint-{step}000": lopsided(200, seed=step).drop("model") for step in range(30)})
    )
    assert len(run("rank d.parquet --id id").out.splitlines()) <= 36

"""`trend`: periods, their verdicts, and lasting changes."""

from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import logit

import calframe as cf
from tests.analysis.examples import DAY, days
from tests.rows import LOANS, assert_same, frame, lines, near, one_model, write

CURRENT = pl.read_parquet(LOANS).filter(model="current").drop("model").rename({"defaulted": "correct", "risk": "score"})


def departure_by_formula(part, reference):
    """The test's p-value, from a least-squares line through each cell's rows."""
    s, y = (np.concatenate([each[name].to_numpy() for each in (part, reference)]) for name in ("score", "correct"))
    x, inside, cells = logit(s).clip(-40, 40), np.arange(len(s)) < part.height, []
    for cell in np.unique(np.floor(2 * x)):
        rows = np.floor(2 * x) == cell
        own, e, line = inside[rows], (y - s)[rows], np.column_stack([np.ones(rows.sum()), x[rows]])
        if own.any() and not own.all():
            contrast, f, squares = own - line @ np.linalg.lstsq(line, own)[0], own.mean(), (e - e.mean()) ** 2
            apart = ((own - f) ** 2 @ squares) * (contrast @ contrast) / (own.sum() * (1 - f))
            cells.append((contrast @ e, e.var(ddof=1) * contrast @ contrast, apart, x[rows].mean()))
    u, v, apart, c = np.array(cells).T
    c = (c - c @ v / v.sum()).clip(-8, 8)
    contrasts = (c**0, c - c @ v / v.sum())
    return np.exp(-sum((k @ u) ** 2 / (k**2 @ v + max(0, k**2 @ (apart - v)) / 2) for k in contrasts) / 2)


def statuses(table):
    return table["status"].rle().struct.unnest().select("value", "len").rows()


def test_a_periods_test_follows_the_formulas_and_its_figures_are_summarys():
    rows = one_model(3000)
    table = cf.trend(rows, over="category", reference=2)
    expected = [
        near(departure_by_formula(rows.filter(category=at), rows.filter(pl.col("category") < 2)), 1e-9) for at in (2, 3)
    ]
    assert table["p_value"].to_list() == [None, None, *expected]
    figures = cf.summary(rows, by="category", metrics="accuracy,confidence,ece,ece_low,ece_high")
    assert_same(table[:, :7], figures.rename({"category": "period"}))


@pytest.mark.parametrize(
    "spell",
    [
        lambda day: day,
        lambda day: day.cast(pl.Datetime).dt.replace_time_zone("UTC") + pl.duration(minutes=pl.col("age")),
        *(
            lambda day, form=form: day.dt.to_string(form)
            for form in ("%F", "%-m/%-d/%Y", "%d.%m.%y", "%-d %b %Y", "%B %-d, %Y", "%FT10:30:00Z", "%d/%m/%Y 3:05 PM")
        ),
    ],
)
def test_the_change_is_found_however_the_days_are_spelled(spell):
    rows = CURRENT.with_columns(day=spell(pl.col("day")))
    table = cf.trend(rows.lazy(), over="day").collect()
    assert table.height == 26
    assert str(table.filter("change_point")["period"].item())[:10] == "2026-05-04"


def test_dates_that_could_be_read_two_ways_are_asked_about(ask):
    lines("day,score,correct / 03/04/2026,0.5,1 / 04/03/2026,0.75,1")
    ask("trend d.csv --over day").refuses("--date-format %d/%m/%Y", "--date-format %m/%d/%Y")
    rows = ask("trend d.csv --over day --date-format %d/%m/%Y").rows
    assert [(row["period"], row["confidence"]) for row in rows] == [("2026-03-04", 0.75), ("2026-04-03", 0.5)]
    ask(f"trend {lines('day,score,correct / 2026-01-01,1,1 / 2026-01-02,1,1 / soon,1,1')} --over day").refuses("'soon'")


@pytest.mark.parametrize(
    ("values", "every", "periods"),
    [
        (["ckpt-1000", "ckpt-900", None], None, ["ckpt-900", "ckpt-1000", None]),
        (["10.0", "2.5", "0.25"], None, ["0.25", "2.5", "10.0"]),
        ([0.3, 0.35, 0.1], 0.1, [0.1, 0.3]),
        ([1999, 5, 1000], 1000, [0, 1000]),
        (list(range(300)), None, list(range(0, 300, 10))),
        ([date(2026, 2, 9), date(2026, 1, 31)], "1mo", [date(2026, 1, 1), date(2026, 2, 1)]),
        (["Mar 2026", "Feb 2026"], "1mo", ["2026-02-01", "2026-03-01"]),
    ],
)
def test_periods_come_in_order(values, every, periods):
    assert cf.trend(frame([0.5] * len(values), 1, at=values), over="at", every=every)["period"].to_list() == periods


def test_daily_tallies_give_the_figures_and_no_verdicts():
    for (day,), rows in CURRENT.head(5000).partition_by("day", as_dict=True).items():
        write(f"t/day={day}/sums.parquet", cf.tally(rows))
    found, expected = (cf.trend(source, over="day", every="1w") for source in ("t", CURRENT.head(5000)))
    assert_same(found[:, 1:7], expected[:, 1:7])
    assert found.select("p_value", "changed", "change_point").null_count().row(0) == (found.height,) * 3


def test_the_shift_at_one_score_is_the_log_odds_ratio():
    found = cf.trend(score=[0.3, 0.3], target=[0.3, 0.5], count=[1000, 400], over=[1, 2])
    assert found["shift"].to_list() == [None, near(np.log(7 / 3))]
    assert found["shift_high"][1] - found["shift"][1] == near(1.96 * np.sqrt(1 / 300 + 1 / 700 + 2 / 200), 0.015)


@pytest.mark.slow
@pytest.mark.parametrize(("way", "shift"), [("worse", lambda day: -1 * (day >= 12)), ("better", lambda day: day < 12)])
def test_the_table_the_sentence_the_chart_and_the_report_say_which_way_it_went(run, way, shift):
    table = cf.trend(write("d.parquet", days(shift)), over="day")
    assert statuses(table) == [("reference", 5), ("stable", 7), (way, 8)]
    assert table["shift"].tail(8).mean() == near(-1, 0.1)
    said = " ".join(run("trend d.parquet --over day").out.split())
    assert f"A lasting change began at 12, for the {way}" in said
    assert "less common" in said
    assert f'"kind": "{way.capitalize()}"' in cf.plot.trend(table).to_json()
    assert run("report d.parquet --over day -o r.html").code == 0
    assert f"began at 12, for the {way}" in Path("r.html").read_text()


def test_broken_scores_are_worse_and_sound_ones_that_moved_are_no_all_clear(run):
    broken = days().with_columns(score=pl.when(DAY >= 12).then(pl.col("score") / 100).otherwise("score"))
    assert statuses(cf.trend(broken, over="day"))[-1] == ("worse", 8)
    few = days().with_columns(
        score=pl.when(DAY >= 12, pl.col("age") < 21, ~pl.col("correct")).then(1.0).otherwise("score")
    )
    assert statuses(cf.trend(few, over="day", every=4))[-1] == ("worse", 2)
    dead = pl.DataFrame({"day": [1, 2], "score": [0.1, 0], "rate": 0.02, "n": 10_000})
    assert cf.trend(dead, over="day", target="rate", count="n")["status"][1] == "moved"
    write("d.parquet", pl.DataFrame({"day": [1, 2], "score": [0.2, 0.8], "rate": [0.2, 0.8], "n": 1000}))
    said = " ".join(run("trend d.parquet --over day --target rate --count n").out.split())
    assert "the scores have moved away" in said
    assert "No period differs" not in said


def test_the_tolerance_decides_the_status_and_not_changed(run):
    rows = days(lambda day: 0.15 * (day >= 4), count=8, rows=30_000)
    usual, strict = (cf.trend(rows, over="day", tolerance=each) for each in (0.2, 0.02))
    assert usual["changed"].to_list() == strict["changed"].to_list() == [None, None, False, False, *[True] * 4]
    assert statuses(usual)[-1] == ("stable", 6)
    assert statuses(strict)[-1] == ("worse", 4)
    run(f"trend {write('d.parquet', rows.head(100))} --over day --tolerance=-1").refuses("--tolerance")


def test_periods_with_late_labels_get_no_verdict():
    is_late = (DAY == 19) | ((DAY >= 17) & ~pl.col("correct") & (pl.col("age") > 50))
    rows = days(lambda day: day >= 10).with_columns(correct=pl.when(~is_late).then("correct"))
    with pytest.warns(cf.CalframeWarning, match="Dropped"):
        table = cf.trend(rows, over="day", invalid="drop")
    assert statuses(table)[-2:] == [("worse", 7), ("incomplete", 3)]
    assert table.tail(3).select("changed", "shift", "p_value").null_count().row(0) == (3, 3, 3)
    assert table.filter("change_point")["period"].item() == 10


@pytest.mark.slow
def test_the_reports_trend_band_is_trends(monkeypatch):
    rows = days(count=8, rows=200).with_columns(model=pl.col("age") % 3)
    drawn, draw = [], cf.plot.trend
    monkeypatch.setattr(cf.plot, "trend", lambda table, **size: drawn.append(table) or draw(table, **size))
    cf.write_report(rows, "r.html", by="model", over="day")
    expected = cf.trend(rows, by="model", over="day")["ece_high"].to_list()
    assert drawn[0].sort("model", "period")["ece_high"].to_list() == near(expected)


def test_a_trend_runs_over_the_files_of_tallies():
    for day in range(3):
        write(f"t/{day}.parquet", cf.tally(frame([0.25, 0.75], [0, 1])))
    assert cf.trend("t", over="file")["ece"].to_list() == [0.25] * 3


@pytest.mark.filterwarnings("ignore:No slice could be tested")
def test_too_few_kept_negatives_give_no_verdict():
    rows = days(count=4).filter(pl.col("correct") | (pl.col("age") < 20))
    rows = rows.with_columns(w=pl.when("correct").then(1).otherwise(31))
    with pytest.warns(cf.CalframeWarning, match="kept under 300 negatives"):
        assert cf.trend(rows, over="day", weight="w")["status"].to_list() == ["reference", None, None, None]
    with pytest.warns(cf.CalframeWarning, match="kept under 300 negatives"):
        assert cf.find_slices(rows, weight="w").is_empty()

"""Charts, by what they draw."""

import sys
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest
import vl_convert

import calframe as cf
from tests.rows import DIGITS, LOANS, ROOT, frame, lopsided, write


def drawn(chart):
    return ElementTree.fromstring(vl_convert.vegalite_to_svg(chart.to_dict()))


def texts(svg):
    return [text for element in svg.iter() if element.tag.endswith("text") for text in element.itertext()]


def marks(svg, kind):
    return [element for element in svg.iter() if element.get("aria-roledescription") == kind]


def test_a_diagram_has_a_point_an_interval_and_a_count_for_each_occupied_bin_only():
    svg = drawn(cf.plot.reliability(cf.calibration_curve(frame([0.0, 0.05, 0.75], [1, 0, 1]))))
    assert [len(marks(svg, kind)) for kind in ("point", "rule mark", "rect mark")] == [2, 2, 2]
    assert {"Accuracy", "Mean confidence", "Rows", "ECE 0.400"} <= set(texts(svg))


def test_models_are_overlaid_or_side_by_side():
    curve = cf.calibration_curve(DIGITS, by="model")
    assert [len(cf.plot.reliability(curve, side_by_side=apart).concat) for apart in (False, True)] == [1, 4]


def test_too_many_categories_give_the_worst_first():
    rows = lopsided(20_000, power=1).with_columns(category=pl.format("kind {}", pl.col("id") % 20))
    rows = rows.with_columns(correct=pl.col("correct") & ((pl.col("category") != "kind 13") | (pl.col("id") % 3 > 0)))
    chart = cf.plot.reliability(cf.calibration_curve(rows, by=["model", "category"]), max_panels=2)
    shown = texts(drawn(chart))
    assert next(text for text in shown if text.startswith("kind")) == "kind 13"
    assert "The worst 2 of 20" in shown


def test_the_heatmap_mutes_what_is_within_noise():
    rows = frame(
        [0.5, 0.5, 0.9, 0.9] * 100, [1, 0] * 200, **{"a.b": "m", "kind[0]": ["fine", "fine", "off", "off"] * 100}
    )
    cells = marks(drawn(cf.plot.heatmap(cf.summary(rows, by=["a.b", "kind[0]"]))), "rect mark")
    assert {"fine" in cell.get("aria-label"): cell.get("fill") == "#f1f1f1" for cell in cells} == {
        True: True,
        False: False,
    }


def test_long_names_are_wrapped_and_stay_distinct():
    names = pl.format("{}{}{}", pl.lit("x" * 80), "model", pl.lit("y" * 80 + "\x1b")).alias("model")
    svg = drawn(cf.plot.comparison(cf.summary(lopsided(), by=names)))
    assert len({rule.get("transform") for rule in marks(svg, "rule mark")}) == 3
    assert max(map(len, texts(svg))) <= 30


@pytest.mark.parametrize(
    ("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<svg"), ("pdf", b"%PDF"), ("html", b"<!doctype")]
)
def test_the_command_writes_each_format(run, suffix, start):
    assert run(f"plot {DIGITS} --by model --kind comparison -o chart.{suffix}").code == 0
    assert Path(f"chart.{suffix}").read_bytes().startswith(start)


def test_the_wrong_table_is_refused(run):
    with pytest.raises(cf.CalframeError, match=r"cf\.calibration_curve"):
        cf.plot.reliability(cf.summary(DIGITS))
    run(f"plot {DIGITS} --by model --kind heatmap -o chart.png").refuses("two keys")


@pytest.mark.parametrize("command", ["plot -o chart.png", "report -o review.html"])
def test_without_the_extra_the_error_gives_the_install_command(run, monkeypatch, command):
    for name in [name for name in sys.modules if name.startswith(("calframe.plot", "calframe.report.html"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delitem(vars(cf), "plot", raising=False)
    monkeypatch.setitem(sys.modules, "altair", None)
    run(f"{command} {DIGITS} --by model").refuses('pip install ".[plot]"')


def test_rare_events_get_logit_axes_and_a_risks_words(run):
    assert "Bins even in the logit" in run(f"plot {LOANS} --label defaulted --by model -o auto.svg").err
    assert {"Predicted risk", "Event rate", "0.1%", "1%", "10%"} <= set(texts(ElementTree.parse("auto.svg")))
    assert run(f"plot {LOANS} --label defaulted --by model --scale linear -o linear.svg").code == 0
    assert "1%" not in texts(ElementTree.parse("linear.svg"))


def test_a_trend_has_its_band_and_marks_the_change(run):
    assert run(f"plot {LOANS} --label defaulted --where \"model = 'current'\" --over day -o t.svg").code == 0
    svg = ElementTree.parse("t.svg")
    assert "Change from 2026-05-04" in texts(svg)
    assert len(marks(svg, "point")) == 26
    assert len(marks(svg, "area mark")) == 1


@pytest.mark.parametrize("kind", ["reliability", "comparison"])
def test_a_key_that_xml_cannot_hold_is_spelled_out(run, kind):
    write("d.parquet", lopsided().with_columns(pl.col("model") + "\uffff"))
    assert run(f"plot d.parquet --by model --kind {kind} -o chart.svg").code == 0
    assert "a\\uffff" in "".join(ElementTree.parse("chart.svg").getroot().itertext())


def test_a_panel_names_each_ece_and_the_legend_takes_one_line():
    svg = drawn(cf.plot.reliability(cf.calibration_curve(DIGITS)))
    heights = {mark.text: mark.get("transform").split(",")[1] for mark in marks(svg, "text mark")}
    assert heights["logistic"] == heights["ECE 0.015"] != heights["naive_bayes"] == heights["ECE 0.137"]
    (legend,) = marks(svg, "legend")
    entries = [entry for entry in legend.iter() if "role-scope" in entry.get("class", "")]
    assert [round(float(entry.get("transform").split(",")[1][:-1]) / 10) for entry in entries[0]] == [0] * 4


def test_a_heatmap_tells_small_errors_apart():
    table = pl.DataFrame(
        {"model": list("aabb"), "kind": list("xyxy"), "count": 9, "ece": [0.2, 0.0041, 0.0043, 0.0044]}
    )
    assert {"0.2000", "0.0041", "0.0043", "0.0044"} <= set(
        texts(drawn(cf.plot.heatmap(table.with_columns(ece_low="ece"))))
    )


def test_a_comparison_draws_any_metric_best_first_in_a_panel_for_each_group():
    table = cf.summary(ROOT / "data/sweep", by="dataset", metrics="brier,accuracy,accuracy_low,accuracy_high")
    svg = drawn(cf.plot.comparison(table))
    assert {"Accuracy", "cancer", "digits", "wine"} <= set(texts(svg))
    assert [text for text in texts(svg) if text in table["model"]] == ["network", "forest", "short_network"] * 3
    assert len(marks(svg, "point")) == 9
    with pytest.raises(cf.CalframeError, match="brier,brier_low,brier_high"):
        cf.plot.comparison(table, metric="brier")


def test_a_comparison_draws_differences_with_their_verdicts(run):
    assert run(f"plot {DIGITS} --kind differences --baseline logistic --metric brier --width 200 -o d.svg").code == 0
    svg = ElementTree.parse("d.svg")
    assert "Difference in Brier score from logistic" in texts(svg)
    assert ["kind: worse" in point.get("aria-label") for point in marks(svg, "point")] == [True, False, True]
    run(f"plot {DIGITS} --baseline logistic -o d.svg").refuses("--baseline goes with --kind differences")


def test_a_long_name_keeps_the_part_that_tells_it_apart():
    rows = lopsided().with_columns(model=pl.format("Llama-3.1-8B-Instruct-lr_{}-cosine-bs32-final-run", "model"))
    for chart in (cf.plot.reliability(cf.calibration_curve(rows)), cf.plot.comparison(cf.compare(rows))):
        shown = " ".join(texts(drawn(chart)))
        assert all(f"lr_{name}" in shown.replace(" ", "") for name in "abc")
        assert "[1]" not in shown

"""The report, in a real browser."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

import calframe as cf
from tests.conftest import absent
from tests.rows import DIGITS, LOANS, ROOT, frame, lopsided, write

pytestmark = pytest.mark.slow

HOSTILE = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or absent("chromium is not on PATH")
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture
def visit(browser):
    """Open a file and wait for every chart. Any error, dialog or request fails the test."""
    troubles, page = [], browser.new_page()
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on("pageerror", troubles.append)
    page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request.url))

    def visit(path, charts):
        page.goto(Path(path).absolute().as_uri())
        expect(page.locator(".chart")).to_have_count(charts)
        expect(page.locator(".chart:has(svg .role-mark path)")).to_have_count(charts, timeout=20_000)
        return page

    yield visit
    page.close()
    assert troubles == []


def test_the_report_says_what_the_figures_show(run, visit):
    assert run(f"report {DIGITS} --probs probs --by model --on predicted --id example_id -o r.html").code == 0
    page = visit("r.html", charts=7)
    text = page.inner_text("main")
    for sentence in (
        "logistic is the best calibrated of the 4, with an expected calibration error (ECE) of 0.015",
        "Its lead over each of the others is beyond noise.",
        "random_forest has the highest ECE, 0.201; it is underconfident",
        "naive_bayes is worse where predicted = 8",
        "Many scores sit on bin edges",
        "15 quantile bins",
    ):
        assert sentence in text
    assert [heading.get_attribute("id") for heading in page.locator("h2").all()] == [
        "leaderboard",
        "next",
        "findings",
        "diagrams",
        "slices",
        "comparison",
        "binning",
        "inputs",
    ]
    page.locator(".diagrams [aria-roledescription=point]").first.hover()
    expect(page.locator("#vg-tooltip-element")).to_contain_text("Mean confidence")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_hostile_name_shows_as_text(run, visit):
    rows = lopsided().with_columns(pl.col("model").replace("a", HOSTILE), pl.lit(HOSTILE).alias(HOSTILE))
    cf.write_report(rows, "r.html", by="model", on=HOSTILE)
    page = visit("r.html", charts=6)
    assert HOSTILE in page.locator("figure h3").all_inner_texts()
    page.locator(".wide [aria-roledescription=point][aria-label*=onerror]").last.hover(force=True)
    expect(page.locator("#vg-tooltip-element")).to_contain_text(HOSTILE)
    assert page.locator("img").count() == 0
    write("d.parquet", rows)
    assert run("plot d.parquet --by model -o p.html").code == 0
    assert "</script><img" in visit("p.html", charts=1).text_content("svg")


def test_one_model_alone_with_dropped_rows(visit):
    cf.write_report(frame([0.95] * 99 + [None], [1, 0] * 50), "r.html", invalid="drop")
    text = visit("r.html", charts=1).inner_text("main")
    assert all(
        part in text for part in ("judged on 99 rows", "overconfident", "claims 95.0% and achieves 50.5%", "1 bad row")
    )
    assert "Which differences" not in text
    assert "bin edges" not in text


def test_the_page_stays_small_and_holds_its_script_once():
    rng, rows = np.random.default_rng(0), 200_000
    score = rng.random(rows)
    many = frame(
        score, rng.random(rows) < score**2, model=rng.integers(0, 8, rows), category=rng.integers(0, 1000, rows)
    )
    cf.write_report(many, "r.html", by="model", on="category")
    assert Path("r.html").stat().st_size < 1_500_000
    with pytest.raises(cf.CalframeError, match="on="):
        cf.write_report(many, "r.html", by="category")


def test_a_calibrated_model_has_no_weak_spot(visit):
    cf.write_report(lopsided(20_000, power=1), "r.html", by="model", on="category")
    page = visit("r.html", charts=6)
    assert "None was found: no slice" in page.inner_text("main")
    assert {cell.get_attribute("fill") for cell in page.locator(".whole [aria-roledescription='rect mark']").all()} == {
        "#f1f1f1"
    }
    cf.write_report(frame([0.99], [0]), "one.html")
    assert "None was found" in visit("one.html", charts=1).inner_text("main")


def test_a_risk_model_gets_its_own_words_figures_and_trend(run, visit):
    assert run(f"report {LOANS} --label defaulted --by model --id loan_id --over day -o r.html").code == 0
    page = visit("r.html", charts=6)
    text = page.inner_text("main")
    for words in (
        "Predicted risk",
        "Event rate",
        "underestimates",
        "Risk figures",
        "logit bins",
        "0.1%",
        "current: a lasting change began at 2026-05-04",
        "current is worse where region = 'south' AND age > 55",
    ):
        assert words in text
    assert [word for word in ("onfiden", "ccuracy") if word in text] == []
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_detectors_are_ranked_within_a_threshold_with_recall_beside(visit):
    folder = ROOT / "data/detection"
    matches = cf.match_detections(
        folder / "truth.json", [folder / "careful.json", folder / "eager.json"], iou=[0.5, 0.75]
    )
    cf.write_report(matches, "r.html", by=["model", "iou_threshold"])
    page = visit("r.html", charts=8)
    assert page.locator("h1.part").all_inner_texts() == ["iou_threshold 0.5", "iou_threshold 0.75"]
    first = matches.filter(model="careful", iou_threshold=0.5)
    recall = first["correct"].sum() / first["all_objects"][0]
    text = page.inner_text("main")
    assert f"a recall of {recall:.1%}" in text
    assert "Precision" in text
    assert "Lowest score" in text
    assert "Accuracy" not in text


def test_each_label_of_a_multilabel_model_has_its_own_part(visit):
    rows = lopsided(500).select(
        probs=pl.concat_list("score", 1 - pl.col("score")), cat="correct", dog=~pl.col("correct")
    )
    cf.write_report(rows, "r.html", multilabel=True)
    assert visit("r.html", charts=2).locator("h1.part").all_inner_texts() == ["class cat", "class dog"]


def test_a_null_model_stays_apart_from_one_named_null(visit):
    cf.write_report(lopsided().with_columns(pl.col("model").replace({"a": None, "b": "null"})), "r.html", by="model")
    assert set(visit("r.html", charts=5).locator("figure h3").all_inner_texts()) == {"null", '"null"', "c"}


def test_the_leaderboard_fits_and_names_break_only_between_words(visit):
    names = ["Nearestneighboursclassifier", "HistGradientBoosting/depth=12_trees=400_seed=7_balanced", "lr"]
    rows = lopsided().with_columns(pl.col("model").replace(["a", "b", "c"], names), y_true=pl.col("correct").cast(int))
    cf.write_report(rows, "r.html", by="model", score="score", label="y_true", metric="log_loss")
    page = visit("r.html", charts=5)
    page.set_viewport_size({"width": 1100, "height": 700})
    assert set(page.locator(".scroll").evaluate_all("all => all.map(each => each.scrollWidth - each.clientWidth)")) == {
        0
    }
    page.set_viewport_size({"width": 360, "height": 700})
    lines = (
        "cell => { const range = new Range(); range.selectNodeContents(cell); return range.getClientRects().length }"
    )
    assert page.locator("td.name", has_text=names[0]).first.evaluate(lines) == 1

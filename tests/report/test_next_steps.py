"""Which model the report recommends, and that its commands run as printed."""

import html
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import calframe as cf
from tests.rows import LOANS, ROOT, write

pytestmark = pytest.mark.slow

AWKWARD = 'it\'s $HOME `x` "y"  z'
ROWS = 3000


def risks(**logits):
    """Each model's logit, as a function of the true one."""
    rng = np.random.default_rng(0)
    truth = rng.normal(-1, 1.5, ROWS)
    shared = {"id": range(ROWS), "y_true": (rng.random(ROWS) < expit(truth)).astype(int)}
    return pl.concat(pl.DataFrame({"model": name, **shared, "y_prob": expit(of(truth))}) for name, of in logits.items())


def base_rate(truth):
    return 0 * truth - 0.72


def text_of(path):
    return html.unescape(re.sub("<[^>]*>", "", Path(path).read_text().partition("<main>")[2].partition("</main>")[0]))


def commands_in(path):
    steps = Path(path).read_text().partition("<ol>")[2].partition("</ol>")[0]
    return [html.unescape(each) for each in re.findall("<code>(.*?)</code>", steps)]


def follow(run, path):
    """Run each command on the words that a real shell makes of it, and give the commands' names."""
    names = []
    for command in commands_in(path):
        split = subprocess.run(["bash", "-c", f"printf '%s\\0' {command}"], capture_output=True, text=True, check=True)
        _, *words = split.stdout.split("\0")[:-1]
        result = run(shlex.join(words))
        assert result.code == 0, result.err
        assert "no rows" not in result.err
        names.append(words[0])
    return names


@pytest.mark.parametrize("pairing", [{}, {"id": "id"}])
def test_a_constant_is_the_best_calibrated_and_is_not_recommended(pairing):
    rows = risks(constant=base_rate, sharp=lambda truth: 1.5 * truth)
    cf.write_report(rows, "brier.html", by="model", **pairing)
    cf.write_report(rows, "ece.html", by="model", metric="ece", **pairing)
    assert "sharp is the one to choose: it has the best Brier score" in text_of("brier.html")
    assert "constant is the best calibrated" in text_of("brier.html")
    assert "constant comes first by ECE, but its AUC is worse beyond noise" in text_of("ece.html")
    assert "sharp is the one to choose" in text_of("ece.html")
    assert "A gate would catch a regression" not in text_of("ece.html")


def test_a_constant_is_not_recommended_even_with_the_best_brier_score():
    cf.write_report(risks(constant=base_rate, weighted=lambda truth: truth + 3), "r.html", by="model", id="id")
    assert "No model can be recommended as it stands" in text_of("r.html")
    assert commands_in("r.html") == ['cf.fit(data, by="model", method="auto").save("r-maps.json")']


def test_a_lone_constant_gets_no_gate():
    cf.write_report(risks(constant=base_rate), "r.html")
    assert "its AUC is not clearly above 0.5" in text_of("r.html")
    assert commands_in("r.html") == []


def test_a_guesser_that_knows_it_is_not_recommended_over_an_accurate_model():
    rng = np.random.default_rng(0)
    guesser = pl.DataFrame({"model": "guesser", "score": 0.1, "correct": np.arange(ROWS) % 10 == 0})
    accurate = pl.DataFrame({"model": "accurate", "score": 0.8, "correct": rng.random(ROWS) < 0.7})
    cf.write_report(pl.concat([guesser, accurate]), "r.html", by="model")
    assert "accurate is the one to choose" in text_of("r.html")
    assert "guesser comes first by ECE, but its accuracy is worse beyond noise" in text_of("r.html")


@pytest.mark.parametrize(
    ("keys", "more"), [("--by model", ""), ("--by model --by run", "--strategy quantile --level 0.9")]
)
def test_commands_keep_awkward_paths_names_and_filters(run, keys, more):
    rows = risks(
        **{AWKWARD: lambda truth: truth, "twin": lambda truth: truth + 0.01 * np.sin(99 * truth), "b": base_rate}
    )
    write(f"{AWKWARD}.csv", rows.with_columns(run=1.5, y_prob=pl.col("y_prob") * 100))
    options = f"""{keys} {more} --derive 'y_prob = y_prob / 100' --where "id > 5 OR model = 'b'" --metric auc"""
    assert run(f"report {shlex.quote(AWKWARD)}.csv {options} -o r.html").code == 0
    assert follow(run, "r.html") == ["report", "gate", "threshold"]


def test_commands_follow_a_change_and_late_labels(run):
    late = (pl.col("day") >= pl.date(2026, 6, 15)) & (pl.col("age") % 2 == 0)
    write("d.parquet", pl.read_parquet(LOANS).with_columns(pl.when(~late).then("defaulted")))
    flags = "--label defaulted --by model --over day --on region --invalid drop --strategy quantile"
    assert run(f"report d.parquet {flags} -o r.html").code == 0
    assert follow(run, "r.html") == ["report", "find-slices", "curve", "fit", "threshold"]
    assert "incomplete" not in text_of("r-complete.html")


def test_the_threshold_command_is_for_the_recommended_models_rows(run, ask):
    rows = risks(good=lambda truth: truth, constant=base_rate)
    write("d.parquet", rows)
    write("good.parquet", rows.filter(model="good"))
    assert run("report d.parquet --by model -o r.html").code == 0
    command = commands_in("r.html")[-1].removeprefix("calframe ")
    assert ask(command).column("f1") == ask("threshold good.parquet --curve").column("f1")


def test_commands_for_a_column_a_model(run):
    write("d.parquet", risks(a=lambda truth: truth, b=base_rate).pivot("model", values="y_prob"))
    cf.write_report("d.parquet", "r.html", score=["a", "b"], label="y_true", bins=[0, 0.2, 1])
    assert follow(run, "r.html")[-1] == "threshold"


def test_commands_for_detectors(run):
    folder = ROOT / "data/detection"
    write("m.parquet", cf.match_detections(folder / "truth.json", [folder / "careful.json", folder / "eager.json"]))
    assert run("report m.parquet --by model --cluster image_id --strategy quantile -o r.html").code == 0
    assert follow(run, "r.html") == ["gate", "fit", "threshold"]
    assert "careful shows no need of recalibrating" in text_of("r.html")
    assert "eager needs recalibrating" in text_of("r.html")


def test_a_report_on_arrays_gives_python_calls():
    rows = risks(a=lambda truth: truth - 1)
    variables = {"score": rows["y_prob"].to_numpy(), "label": rows["y_true"].to_numpy()}
    cf.write_report(path="r.html", **variables)
    _, threshold = (eval(each, {"cf": cf, **variables}) for each in commands_in("r.html"))
    assert cf.load_recalibrator("r-maps.json").report["method"].item() == "platt"
    assert "net_benefit" in threshold.columns


def test_equals_by_the_metric_go_by_their_brier_scores():
    rows = risks(a=lambda truth: truth + 0.3, b=lambda truth: truth)
    rows = rows.with_columns(y_prob=pl.when(pl.col("id") < 20).then(0.0).otherwise("y_prob"))
    with pytest.warns(cf.CalframeWarning, match="infinite"):
        cf.write_report(rows, "r.html", by="model", metric="log_loss")
    assert "b is the one to choose: its log loss, inf, is no different from that of a." in text_of("r.html")

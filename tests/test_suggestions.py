"""Every suggestion is a whole call, holds only its own options, and leads to the right figure.

The `run` fixture also runs each command that any other test provokes.
"""

import logging
import math
import re

import numpy as np
import polars as pl
import pytest

import calframe as cf
from tests.recognition.test_recognition import risks
from tests.rows import DIGITS, LOANS, frame, lines, near, write

PROBS = [[0.85, 0.1, 0.05], [0.02, 0.95, 0.03], [0.15, 0.1, 0.75]]
LOGS = [[math.log(p) for p in row] for row in PROBS]
STRAY = "score,correct / " + ".75,1 / " * 20 + "7,1"
WRONG_WAY = "prob,y_true / " + ".25,1 / .25,1 / .25,1 / .25,0 / .75,0 / .75,0 / .75,0 / .75,1 / " * 10 + ".5,1 / .5,0"

CASES = [
    ("p,label / .85,1 / .25,0 / .65,1 / .95,-100", "--score p --label label --positive 1", [[0.25], [0.425]]),
    ("prob,y_true / .85,1 / .25,0 / .65,1 / .95,-100", "", [[0.25], [0.425]]),
    ("conf,label,pred / .85,1,1 / .75,0,0 / .65,1,1 / .95,-100,0", "", [[0.25], [0.425]]),
    ("logprob,correct / -0.1,1 / -0.5,0 / -1.2,1", "", [[0.4668]]),
    ("logprob,correct / -0.1,1 / -0.5,0 / -1.2,1", "--logits logprob", [[0.4668]]),
    ("confidence,correct / 95,1 / 85,0", "", [[0.45]]),
    ("confidence,correct,k / 95,1,1 / 85,0,1 / 5,0,0", "--where 'k > 0' --derive 'twice = 2 * correct'", [[0.45]]),
    ("p_a,p_b,correct / 95,75,1 / 85,75,0", "--score 'p_*'", [[0.45, 0.25]]),
    ("score,label / 95,1 / 15,0", "", [[0.1]]),
    (
        "old,new,y / .75,.875,1 / .25,.125,0 / .75,.875,0 / .25,.125,0 / .25,.125,1" + " / .75,.875,1 / .25,.125,0" * 2,
        "",
        [[7 / 72, 1 / 36]],
    ),
    ("my score,correct / 4,1 / 5,0", "--score 'my score'", [[0.6]]),
    ("score,correct / 1.0000001,1 / 0.75,1", "", [[0.125]]),
    ("score,correct / -0.01,1 / 0.75,1 / -0.01,1", "", [[0.25]]),
    (STRAY, "", [[0.25]]),
    (f"score,correct / {math.log(3)},1 / {-math.log(3)},0", "", [[0.25]]),
    (f"z,correct / {math.log(3)},1 / {-math.log(3)},0", "--score=z", [[0.25]]),
    ("z,correct / 0.75,1 / 0.75,1 / 0.75,1", "--logits z", [[0.25]]),
    ("score,correct / 0.75,0.5 / 0.75,0.5", "", [[0.25]]),
    ("score,correct / 75,0.5 / 75,0.5", "", [[0.25]]),
    ("score,correct / 0.75,1 / 0.25,-1", "", [[0.25]]),
    ("prob,label / .15,ham / .25,ham", "--positive spam", [[0.2]]),
    ("prob,label / .15,ham / .75,spam", "", [[0.2]]),
    ("score,grade / .75,C / .25,I / .85,C", "--label grade", [[0.65 / 3]]),
    ("y_prob,y_true,y_pred / .1,0,0 / .9,1,1", "--predicted y_pred", [[0.1]]),
    ("p_hat,won / .85,1 / .25,0", "", [[0.2]]),
    ("p_hat,won / .85,1 / .25,0 / NA,1", "", [[0.2]]),
    ("conf,prob,correct / .85,.75,1 / .25,.25,0", "", [[0.2], [0.25]]),
    ("outcome,p_win,p_draw,p_loss / W,.75,.15,.1 / D,.15,.75,.1 / L,.1,.15,.75", "", [[0.25]]),
    ("iou_threshold,score,correct / .5,.05,0 / .5,.05,0 / .5,.75,1", "", [[0.25]]),
    ("score,calibrated_score,correct / .95,.75,1", "", [[0.25]]),
    (WRONG_WAY, "", [[0], [20 / 41]]),
    ({"logits": PROBS, "label": [0, 1, 2]}, "", [[0.15], [0.4797]]),
    ({"probs": PROBS, "label": [1, 2, 3]}, "", [[0.15]]),
    ({"probs": PROBS, "label": [0, 1, -100]}, "", [[0.1]]),
    ({"probs": PROBS, "label": ["a", "b", "c"]}, "", [[0.15]]),
    ({"probs": LOGS, "label": [0, 1, 2]}, "", [[0.15]]),
    ({"probs": [[p * 100 for p in row] for row in PROBS], "label": [0, 1, 2]}, "", [[0.15]]),
    ({"probs": [[0.75, 0.25], [0.75, 0.125, 0.125]], "label": [0, 0]}, "", [[0.25]]),
    ({"probs": [[0.75, 0.75], [0.25, 0.25]], "label": [[1, 1], [0, 0]]}, "", [[0.25, 0.25]]),
    ({"out": PROBS, "correct": [1, 1, 1]}, "--score out", [[0.15]]),
]


def table(content):
    return lines(content) if isinstance(content, str) else write("d.parquet", pl.DataFrame(content))


@pytest.mark.slow
@pytest.mark.parametrize(("content", "flags", "figures"), CASES, ids=lambda value: str(value)[:40])
def test_each_suggestion_gives_the_right_figure(ask, run, content, flags, figures):
    suggestions = ask(f"summary {table(content)} {flags}").suggestions
    assert [run(each).column("ece") for each in suggestions] == [near(each, 1e-4) for each in figures]


def pasted(message):
    return re.findall(r"^  (cf\..*)", str(message), re.M)


@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame])
def test_in_python_it_is_a_whole_call(kind):
    data, mine = kind({"pct": [95, 85], "correct": [1, 0], "k": 1}), pl.col("k") + 1
    with pytest.raises(cf.CalframeError) as error:
        cf.summary(data, score="pct", by=mine, metrics=["ece"]).lazy().collect()
    (call,) = pasted(error.value)
    assert eval(call, {"cf": cf, "data": data, "by": mine}).lazy().collect().rows() == [(2, 2, near(0.45))]


def test_a_call_on_arrays_gets_a_suggestion_on_those_arrays():
    arrays = {"score": np.log([3, 1 / 3]), "label": [1, 0]}
    with pytest.raises(cf.CalframeError) as error:
        cf.summary(**arrays)
    assert pasted(error.value) == ["cf.summary(label=label, logits=score)"]
    assert eval(pasted(error.value)[0], {"cf": cf, **arrays})["ece"].item() == near(0.25)


def test_the_users_text_stays_text_in_a_command(ask, run):
    write("it's $(here).csv", '"a b; rm",correct\n95,1\n85,0\n')
    (suggestion,) = ask("""summary "it's $(here).csv" --score 'a b; rm'""").suggestions
    assert run(suggestion).column("ece") == near([0.45])


def test_a_fix_that_would_only_lead_to_another_error_is_no_command(ask):
    result = ask(f"summary {lines('score,correct / 95,1 / 85,2 / 75,3')}")
    result.refuses("divide them by 100")
    assert result.suggestions == []


def test_no_formula_is_offered_that_would_change_a_condition_or_a_sound_dump(ask):
    lines("score,correct / 95,1 / 85,0")
    lines("score,correct / .95,1 / .85,0", "old.csv")
    for line in ("summary d.csv --where 'score > 90'", "gate d.csv --against old.csv --margin 0.01"):
        result = ask(line)
        result.refuses("divide them by 100")
        assert result.suggestions == []


def test_a_call_on_arrays_keeps_every_array():
    with pytest.raises(cf.CalframeError, match="never occurs") as error:
        cf.summary(score=[0.25, 0.75], label=[0, 1], positive=2)
    assert pasted(error.value) == []


def test_a_key_is_offered_as_the_models(ask, run):
    write("d.parquet", frame([0.75, 0.75], [1, 0], run=["a", "b"], model=["a", "b"]))
    for line in ("rank d.parquet --by model", "rank e.parquet --by run"):
        write("e.parquet", pl.read_parquet("d.parquet").drop("model"))
        assert run(ask(line).suggestions[0]).column("ece") == near([0.25, 0.75])


def test_a_call_suggests_only_its_own_options(ask, run, caplog):
    write("many.parquet", frame(0.5, True, model=range(101)))
    assert "baseline" not in ask("rank many.parquet").err
    assert "--baseline" in ask("compare many.parquet").suggestions[0]
    assert "--target" not in ask(f"threshold {lines('score,correct / .75,.5')} --accuracy 0.9").err
    assert "--metrics" not in run(f"plot {LOANS} --label defaulted --by model --kind comparison -o c.svg").err
    for call in (
        lambda: cf.check_scores(pl.DataFrame({"score": [95.0, 80.0]})),
        lambda: cf.check_scores(pl.DataFrame({"score": [-2.0, 3.0]})),
        lambda: cf.top_label(pl.DataFrame({"p": [[0.7, 0.7]], "label": 0}), probs="p"),
    ):
        with pytest.raises(cf.CalframeError) as error:
            call()
        assert "=" not in str(error.value)
    with caplog.at_level(logging.INFO, "calframe"):
        cf.write_report(DIGITS, "r.html", where="model = 'logistic'", on=(pl.col("example_id") / 2).alias("half"))
    assert "Cut 'half'" in caplog.text
    assert "ranges=" not in caplog.text


def test_a_key_that_means_something_else_in_the_joined_table(ask, run):
    p, y = risks()
    rows = pl.DataFrame({"id": range(len(p)), "prob": p, "y_true": y})
    write("preds/dt=1/a.parquet", rows.select("id", "prob"))
    for (event,), labels in rows.partition_by("y_true", as_dict=True).items():
        write(f"labels/dt={2 - event}/a.parquet", labels.select("id", "y_true"))
    result = ask("summary preds --join labels")
    result.refuses(f"{(y == 0).sum():,} of 2,000 rows have no partner", "--join-on id")
    assert [run(each).column("ece") for each in result.suggestions] == [near([cf.summary(rows)["ece"].item()])]
    assert "--join-on id" in ask("summary preds --join labels --invalid drop").suggestions[0]
    assert "dt_joined" not in ask("find-slices preds --join labels --join-on id").err.partition("Joining")[2]

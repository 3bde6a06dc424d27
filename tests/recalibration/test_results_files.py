"""`apply` on the files that `match` read."""

import shutil
from pathlib import Path

import polars as pl
import pytest

import calframe as cf
from tests.rows import ROOT, near, one_model, write

pytestmark = pytest.mark.filterwarnings("ignore:On held-out rows")


def test_a_results_file_is_the_model_that_it_was_in_the_match(run):
    truth, folder = ROOT / "data/detection/truth.json", ROOT / "data/detection"
    names = [path.stem for path in sorted(folder.glob("*.json")) if path != truth]
    matches = cf.match_detections(truth, [folder / f"{name}.json" for name in names])
    fitted = cf.fit(matches, by="model", method="platt")
    fitted.save("maps.json")
    for name in names:
        given = pl.read_json(folder / f"{name}.json")
        assert run(f"apply maps.json {folder / name}.json --replace -o out.json").code == 0
        found = pl.read_json("out.json")
        assert found.columns == given.columns
        assert found["score"].to_numpy() == near(fitted.predict(given["score"], model=name))
    shutil.copy(folder / f"{names[0]}.json", "other.json")
    run("apply maps.json other.json --replace -o out.json").refuses("no column 'model'", "--derive")


@pytest.mark.parametrize(("separator", "ending"), [(",", "\n"), (" ", "\r\n"), (", ", "\n")])
def test_mot_text_changes_only_in_its_scores(run, separator, ending):
    fitted = cf.fit(one_model(), method="platt")
    fitted.save("maps.json")

    def text(first, second):
        rows = [["1", "7", "0.50", "1e1", "10", "10.0", first, "-1", "-1"], ["2", "7", "1", "1", "10", "10", second]]
        return ending.join(["# a comment", separator.join(rows[0]), "", separator.join(rows[1]), ""]).encode()

    write("seq.txt", text("0.50", ".9"))
    assert run("apply maps.json seq.txt --replace -o out.txt").code == 0
    scores = fitted.apply("seq.txt")["calibrated_score"]
    assert scores.to_numpy() == near(fitted.predict([0.5, 0.9]))
    assert Path("out.txt").read_bytes() == text(*map(repr, scores))
    run("apply maps.json seq.txt --replace -o seq.txt").refuses("one of the inputs")
    write("seq.txt", text("0.5", "-1"))
    run("apply maps.json seq.txt --replace -o bad.txt").refuses("1 of 2")
    assert not Path("bad.txt").exists()


def test_a_tracker_is_matched_fitted_rewritten_and_matched_again(run):
    folder = ROOT / "data/tracking"
    scored = cf.match_tracks(folder / "truth", folder / "tracker", scores_from=folder / "detections")
    for path in (folder / "tracker").glob("*.txt"):
        rows = pl.read_csv(path, has_header=False)
        own = scored.filter(sequence=path.stem).select(column_1="frame", column_2="track_id", new="score")
        frame, track, *_, score = rows.columns[:7]
        rows = rows.join(own, left_on=[frame, track], right_on=own.columns[:2]).with_columns(pl.col("new").alias(score))
        for name in ("bold", "shy"):
            write(f"{name}/data/{path.name}", rows.drop("new").write_csv(include_header=False))
    before = cf.match_tracks(folder / "truth", ["bold", "shy"])
    fitted = cf.fit(before, by=["model", "sequence"], correct="same_identity", method="platt")
    fitted.save("maps.json")
    assert run("apply maps.json bold --replace -o better").code == 0
    after, own = cf.match_tracks(folder / "truth", "better"), before.filter(model="bold")
    assert after["score"].to_numpy() == near(fitted.apply(own)["calibrated_score"].to_numpy())
    assert after.drop("model", "track_key", "score").equals(own.drop("model", "track_key", "score"))
    run("apply maps.json bold --replace -o better").refuses("new folder")


@pytest.mark.parametrize(
    ("text", "output", "words"),
    [
        ("1,1,0,0,9,9,1,-1\n2,1,0,0,9,9,1,-1\n", "out.txt", "placeholders"),
        ("1,1,0,0,9,9,0.5,-1\n2,1,0,0,9,9,0.", "out.txt", "cut off"),
        ("1,1,0,0,9,9,0.5,-1\n", "out.csv", "'.txt'"),
    ],
)
def test_mot_text_that_cannot_be_rewritten_is_refused(run, text, output, words):
    cf.fit(one_model(), method="platt").save("maps.json")
    write("seq.txt", text)
    run(f"apply maps.json seq.txt --replace -o {output}").refuses(words)

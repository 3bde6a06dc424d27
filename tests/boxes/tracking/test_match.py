"""Matching tracks by TrackEval's rules."""

import json
from pathlib import Path

import polars as pl
import pytest

import calframe as cf
from tests.rows import ROOT, assert_same, write
from tests.scenes import write_mot_scene

CASES = json.loads((ROOT / "tests/stored/trackeval.json").read_text())
TRUTH = "1,1,0,0,10,10,1,1,1\n2,1,0,0,10,10,1,1,1\n"
TRACKS = "1,5,0,0,10,10,0.9,-1,-1,-1\n2,5,0,0,10,8,0.8,-1,-1,-1\n"


def folders(truth=TRUTH, tracks=TRACKS, sequence="A"):
    write(f"truth/{sequence}/gt/gt.txt", truth)
    write(f"sort/{sequence}.txt", tracks)
    return "truth", "sort"


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case["seed"]))
def test_counts_agree_with_trackeval(run, case):
    write_mot_scene(case["seed"], Path())
    assert f" {case['identity_switches']} identity switches" in run("match mot truth tracks -o t.parquet").err
    rows = pl.read_parquet("t.parquet")
    assert rows.height == case["count"]
    assert rows["correct"].sum() == case["correct"]
    assert rows["same_identity"].sum() == case["same_identity"]


@pytest.mark.parametrize(
    "spell", [str, lambda text: text.replace(",", " "), lambda text: text.replace(",", ", ").replace("\n", "\r\n\r\n")]
)
def test_matched_tracks_have_their_documented_columns(spell):
    assert cf.match_tracks(*folders(spell(TRUTH), spell(TRACKS))).rows() == [
        ("sort", "A", 1, 5, "sort/A/5", 0.9, True, True, 1.0, 0),
        ("sort", "A", 2, 5, "sort/A/5", 0.8, True, True, 0.8, 1),
    ]


@pytest.mark.parametrize(
    ("tail", "sequence", "outcomes"),
    [
        ("-1,1,1", "A", [True]),
        ("0,1,1", "A", [False]),
        ("1,-1,-1,-1", "A", [True]),
        ("1,4.5,2.1,0", "A", [True]),
        ("0,7,1", "A", []),
        ("0,6,1", "MOT17-02", [False]),
        ("0,6,1", "MOT20-01", []),
    ],
)
def test_the_truths_flags_and_classes_decide_what_counts(tail, sequence, outcomes):
    matches = cf.match_tracks(*folders(f"1,1,0,0,10,10,{tail}", TRACKS.split("\n")[0], sequence))
    assert matches["correct"].to_list() == outcomes


@pytest.mark.parametrize("constant", ["-1", "1"])
def test_constant_scores_are_recovered_from_the_detections(run, constant):
    folders(tracks=TRACKS.replace("0.9", constant).replace("0.8", constant))
    run("match mot truth sort -o t.parquet").refuses("wrote no confidences", "--scores-from")
    write("found/A.txt", "1,-1,0,0,10,10,0.4\n1,-1,0.0,0,10,10,0.7\n")
    assert "1 of 2 rows" in run("match mot truth sort --scores-from found -o t.parquet").err
    assert pl.read_parquet("t.parquet")["score"].to_list() == [0.7, None]


def test_bad_tracks_are_refused_with_their_cause(run):
    line = "match mot truth sort -o t.parquet"
    folders(tracks=TRACKS + "2,5,3,3,10,10,0.5\n")
    run(line).refuses("id 5", "frame 2", "sequence 'A'")
    folders(tracks=TRACKS + "3,5,3,3\n")
    run(line).refuses("A.txt", "line 3")
    folders(truth=TRUTH + "3,5,3,3,-1,4,1,1,1\n")
    run(line).refuses("negative size", "gt.txt")
    folders()
    write("sort/B.txt", TRACKS)
    run(line).refuses("'B'", "which has 'A'")


def test_a_lone_sequence_of_another_name_in_a_folder_is_refused():
    write("truth/A/gt/gt.txt", TRUTH)
    write("sort/B.txt", TRACKS)
    with pytest.raises(cf.CalframeError, match=r"'B'.*'A'"):
        cf.match_tracks("truth", "sort")


def test_several_trackers_and_single_files():
    folders()
    write("byte/data/A.txt", TRACKS)
    write("byte/pedestrian_summary.txt", "HOTA\n1")
    assert cf.match_tracks("truth", ["sort", "byte"])["model"].to_list() == ["sort"] * 2 + ["byte"] * 2
    assert cf.match_tracks("truth/A/gt/gt.txt", write("mine.txt", TRACKS)).row(0)[:2] == ("mine", "A")
    assert cf.match_tracks("truth", ["sort/A.txt"]).row(0)[:2] == ("sort", "A")


def test_an_empty_tracker_gives_no_rows_and_a_warning():
    with pytest.warns(cf.CalframeWarning, match="no rows"):
        assert cf.match_tracks(*folders(tracks="")).shape == (0, 10)


def test_tables_match_class_by_class():
    truth = pl.DataFrame({"frame": 1, "id": [1, 2], "class": ["car", "bus"], "x": [0, 50], "y": 0, "w": 10, "h": 10})
    tracks = truth.with_columns(pl.lit("car").alias("class"), score=0.5)
    matches = cf.match_tracks(write("truth.parquet", truth), tracks)
    assert matches.select("category", "correct").rows() == [("car", True), ("car", False)]
    assert_same(cf.match_tracks(truth.lazy(), tracks.lazy()).collect(), matches)


def test_classes_that_cannot_meet_are_refused_and_class_0_is_no_mot_class():
    truth = pl.DataFrame({"frame": [1], "id": 1, "class": 0, "bbox": [[0, 0, 5, 5]], "score": 0.5})
    assert cf.match_tracks(truth, truth.drop("class"))["correct"].to_list() == [True]
    with pytest.raises(cf.CalframeError, match="no row can be correct"):
        cf.match_tracks(truth, truth.with_columns(pl.lit("person").alias("class")))


def test_per_track_gives_each_tracks_purity():
    truth = pl.DataFrame({"frame": [1, 2, 3, 4, 5], "id": [1, 1, 2, 3, 4], "bbox": [[0, 0, 10, 10]] * 5})
    tracks = pl.concat(
        [truth.with_columns(id=7, score=0.5), truth.head(2).with_columns(id=8, score=0.75, bbox=[50, 50, 5, 5])],
        how="diagonal_relaxed",
    )
    table = cf.match_tracks(truth, tracks, per_track=True)
    assert table.drop("model", "sequence").rows() == [(7, 5, 0.5, 0.4, False), (8, 2, 0.75, 0, False)]
    assert cf.match_tracks(truth.lazy(), tracks.head(4), per_track=True).collect().select("purity", "correct").row(
        0
    ) == (0.5, True)


def test_tracks_are_the_default_cluster(run, ask):
    sample = ROOT / "data/tracking"
    assert run(f"match mot {sample}/truth {sample}/tracker --scores-from {sample}/detections -o t.parquet").code == 0
    for command in ("summary", "slices --on sequence --", "trend --over track_age", "threshold --accuracy 0.6"):
        bare, named = (
            ask(f"{command.removesuffix(' --')} {more} --by model t.parquet") for more in ("", "--cluster track_key")
        )
        assert "Cluster: track_key" in bare.err
        assert_same(pl.DataFrame(bare.rows), pl.DataFrame(named.rows), 1e-9)
    apart = ask("summary t.parquet --cluster '' --correct same_identity")
    assert apart.column("ece_high") < ask("summary t.parquet --correct same_identity").column("ece_high")


def test_what_trackeval_refuses_is_refused(run):
    line = "match mot truth sort -o t.parquet"
    folders(tracks=TRACKS + "0,5,0,0,10,10,0.5,-1,-1,-1\n")
    run(line).refuses("count from 0")
    write("truth/A/seqinfo.ini", "[Sequence]\nseqLength=2\n")
    folders(tracks=TRACKS + "3,5,0,0,10,10,0.5,3,-1,-1\n")
    run(line).refuses("another class than pedestrians (3)")
    folders(tracks=TRACKS + "3,5,0,0,10,10,0.5,-1,-1,-1\n")
    run(line).refuses("first frame 3")
    folders(truth=TRUTH + "2,9,50,50,10,10,1,-1,1\n")
    run(line).refuses("1 row with none")


def test_tracks_on_a_crowd_are_left_out():
    truth = pl.DataFrame({"frame": 1, "id": [1, 2], "bbox": [[0, 0, 5, 5], [20, 20, 5, 5]], "iscrowd": [0, 1]})
    assert cf.match_tracks(truth, truth.drop("iscrowd").with_columns(score=0.5))["track_id"].to_list() == [1]


@pytest.mark.slow
def test_identities_are_assigned_without_a_dense_matrix():
    """A dense one of these 60,000 identities by as many tracks would take 29 GB."""
    truth = pl.DataFrame({"id": range(60_000)}).with_columns(
        frame=pl.col("id") // 20 + 1, x=pl.col("id") % 20 * 20, y=0, w=10, h=10
    )
    assert cf.match_tracks(truth, truth.with_columns(score=pl.col("x") / 400))["same_identity"].all()

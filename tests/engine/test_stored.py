"""Stored sums, shards and shares."""

import polars as pl
import pytest

import calframe as cf
from calframe.analysis import curve
from calframe.core.stored import CONTENTS_COLUMNS, STORED_SUMS
from calframe.engine import budget, scan
from calframe.io.runner import Runner
from calframe.metrics.catalogue import CATALOGUE
from calframe.prepare.inputs import as_dataset
from tests.rows import ROOT, assert_same, frame, lopsided, near, write

ROWS = lopsided(3000).with_columns(w=pl.col("id") % 3 + 0.5)
FROM_SUMS = [
    name
    for name, metric in CATALOGUE.items()
    if metric.grid in ("bin", "any") and set(metric.sums) <= set(STORED_SUMS) and not metric.needs_iid_rows
]


@pytest.mark.parametrize("options", [{}, {"bins": 15, "edge_rule": "right", "weight": "w"}, {"bins": [0, 0.7, 1]}])
@pytest.mark.parametrize("by", [None, "model", ["category", "model"]])
def test_daily_tallies_answer_as_the_rows_do(options, by):
    for day, rows in enumerate(ROWS.iter_slices(1000)):
        write(f"t/day={day}/sums.parquet", cf.tally(rows, by=["model", "category"], **options))
    assert_same(cf.summary("t", by=by, metrics=FROM_SUMS), cf.summary(ROWS, by=by, metrics=FROM_SUMS, **options))
    assert_same(cf.calibration_curve("t", by=by), cf.calibration_curve(ROWS, by=by, **options))
    assert_same(cf.merge_tallies("t", by=by or []), cf.tally(ROWS, by=by, **options))


def test_the_commands_take_tallies(run, ask):
    write("rows.parquet", ROWS)
    for name in "ab":
        assert run(f"tally rows.parquet --by model --by category --bins 15 -o {name}.parquet").code == 0
    assert run("tally a.parquet b.parquet -o both.parquet").code == 0
    result = ask("summary both.parquet --by category --where \"model = 'a'\"")
    assert result.column("ece") == near(cf.summary(ROWS.filter(model="a"), by="category", bins=15)["ece"].to_list())
    assert "15 uniform bins" in result.err
    assert ask("compare both.parquet").column("verdict") == ["undecided"] * 3
    assert run("plot both.parquet --by model -o p.svg").code == 0


def test_counts_pass_four_billion():
    huge = cf.tally(frame([0.75], [1])).with_columns(pl.col("count", "weight", "^sum_.*$") * 3_000_000_000)
    assert cf.summary(cf.merge_tallies([huge, huge])).select("count", "ece").row(0) == (6_000_000_000, 0.25)


@pytest.mark.filterwarnings("ignore:Dropped")
def test_dropped_rows_are_remembered():
    sums = cf.tally(frame([0.75, None], [1, 1]), invalid="drop")
    with pytest.warns(cf.CalframeWarning, match="1 bad row"):
        cf.summary(sums)
    assert cf.summary(cf.merge_tallies([sums, sums]), invalid="drop").select("count", "dropped").row(0) == (2, 2)


@pytest.mark.filterwarnings("ignore:Dropped")
def test_the_stored_file_of_version_1_opens():
    table = cf.summary(
        ROOT / "tests/stored/tally_v1.parquet", by="model", invalid="drop", metrics="accuracy,ece,mce,brier"
    )
    assert table.rows() == [
        ("a", 3, near(2 / 3), near(0.4), near(0.475), near(0.355), 0),
        ("b", 2, 0.5, near(0.35), near(0.35), near(0.3725), 1),
    ]


@pytest.mark.parametrize(
    ("other", "flags", "words"),
    [
        (cf.tally(ROWS, bins=20), "", "binned differently"),
        (cf.tally(ROWS, edge_rule="left"), "", "binned differently"),
        (cf.tally(ROWS).with_columns(tally_version=3).drop("weight"), "", "upgrade"),
        (cf.tally(ROWS).with_columns(binning=pl.lit("?")), "", "damaged"),
        (cf.tally(ROWS).with_columns(sum_score=None), "", "damaged"),
        (cf.tally(ROWS).with_columns(pl.col("bin") + 5), "", "damaged"),
        (ROWS, "", "cannot be mixed"),
        (cf.tally(ROWS), "--metrics kuiper", "needs the rows"),
        (cf.tally(ROWS), "--cluster id", "needs the rows"),
        (cf.tally(ROWS), "--bins 5", "cannot be cut again"),
        (cf.tally(ROWS, by="category"), "--by category", "a.parquet"),
    ],
)
def test_what_tallies_cannot_answer(ask, other, flags, words):
    write("t/a.parquet", cf.tally(ROWS))
    write("t/b.parquet", other)
    ask(f"summary t {flags}").refuses(words)


def test_what_cannot_be_tallied_or_merged():
    with pytest.raises(cf.CalframeError, match="uniform"):
        cf.tally(ROWS, strategy="quantile")
    with pytest.raises(cf.CalframeError, match="holds rows"):
        cf.merge_tallies([cf.tally(ROWS), ROWS])
    with pytest.raises(cf.CalframeError, match="no column 'category'"):
        cf.merge_tallies([cf.tally(ROWS), cf.tally(ROWS, by="category")])


@pytest.fixture
def tiny_partitions(monkeypatch):
    monkeypatch.setattr(Runner, "partitions", lambda self, dataset, rows=0: dataset.split_readers().partitions(500))


@pytest.mark.usefixtures("tiny_partitions")
def test_constant_keys_come_from_statistics_only_where_they_hold():
    long = "x" * 300
    rows = ROWS.sort("model").with_columns(model=pl.when(pl.col("id") != 77).then(long + pl.col("model")))
    write("d.parquet", rows, row_group_size=100)
    write("short.parquet", ROWS.sort("model"), row_group_size=100)
    expected = rows.group_by("model").agg(cf.ece()).sort("model")
    assert_same(cf.summary("d.parquet", by="model").select("model", "ece"), expected)
    shards = Runner().partitions(as_dataset("short.parquet").prepare_columns(["model"], ["model"]))
    assert {shard.constants.get("model") for shard in shards} == {"a", "b", "c", None}


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"strategy": "quantile"}, {"metrics": "kuiper,ece"}])
def test_many_groups_are_tallied_a_share_at_a_time(request, monkeypatch, options):
    rows = ROWS.with_columns(
        key=pl.when(pl.col("id") > 3).then(pl.col("id") % 600).cast(pl.String).cast(pl.Categorical)
    )
    expected = cf.summary(rows, by=["key", "model"], **options)
    write("d.parquet", rows, row_group_size=100)
    request.getfixturevalue("tiny_partitions")
    monkeypatch.setattr(budget, "CELL_BUDGET", 240)
    shard, shares = budget.Shard, []
    monkeypatch.setattr(budget, "Shard", lambda *arguments: shares.append(arguments) or shard(*arguments))
    assert_same(cf.summary("d.parquet", by=["key", "model"], **options), expected)
    assert len(shares) > 3
    monkeypatch.setattr(curve, "MAX_CURVE_ROWS", curve.MAX_CURVE_ROWS // 10_000)
    shares.clear()
    with pytest.raises(cf.CalframeError, match="Is an id among"):
        cf.calibration_curve("d.parquet", by="id")
    assert len(shares) == 1


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("bins", [1, 15, 16])
def test_packed_keys_group_as_plain_ones_do(monkeypatch, lazy, bins):
    """Nulls, bad rows and a key with a value for every row take each key's bits to their ends."""
    monkeypatch.setattr(scan, "PACKED_ROWS", 0)
    number = pl.col("id")
    rows = lopsided(1000).with_columns(
        first=pl.when(number % 7 > 0).then("model").cast(pl.Enum(list("cab"))),
        second=pl.when(number % 5 > 0).then(number).cast(pl.String),
        third=(number % 2).cast(pl.String).cast(pl.Categorical),
        score=pl.when(number % 11 > 0).then("score"),
    )
    keys, good = ["first", "second", "third", "category"], pl.col("score").is_not_null()
    found = cf.summary(
        rows.lazy() if lazy else rows, by=keys, bins=bins, metrics="confidence", invalid="drop", pool="model"
    )
    expected = rows.group_by(keys).agg(
        count=good.sum().cast(int), confidence=pl.mean("score"), dropped=(~good).sum().cast(int)
    )
    in_natural_order = expected.sort("first", pl.col("second").cast(int), "third", "category")
    assert_same(found.lazy().collect(), in_natural_order)


def test_the_stored_file_of_version_2_opens_and_merges_with_version_1():
    old, new = (ROOT / f"tests/stored/tally_v{version}.parquet" for version in (1, 2))
    assert cf.summary(new, metrics="ece").rows() == [("a", 4, 2, near(0.25)), ("b", 2, 1, near(0.25))]
    assert cf.tally(new).select("tally_kind", "tally_classwise", "tally_clustered", "tally_repeats").row(0) == (
        "risk",
        False,
        False,
        '["model", "seed"]',
    )
    for sources in ([old, new], [pl.read_parquet(old), pl.read_parquet(new)]):
        merged = cf.merge_tallies(sources, pool="seed")
        assert merged.select("tally_version", "tally_kind").unique().rows() == [(2, "risk")]
        assert merged["count"].sum() == 11
        with pytest.raises(cf.CalframeError, match="no column 'seed'"):
            cf.merge_tallies(sources, by="model")


def test_tallies_of_different_kinds_are_refused(ask):
    write("t/a.parquet", cf.tally(frame([0.75], [1])))
    write("t/b.parquet", cf.tally(score=[0.75, 0.25], label=[1, 0]))
    ask("summary t").refuses("confidence scores and of risk scores")
    with pytest.raises(cf.CalframeError, match="cannot be added"):
        cf.merge_tallies([pl.read_parquet(f"t/{name}.parquet").lazy() for name in "ab"]).collect()


@pytest.mark.parametrize("option", ["classwise", "multilabel"])
@pytest.mark.parametrize("version", [1, 2])
def test_a_tally_of_classes_gives_a_row_for_each(option, version):
    label = [0, 0] if option == "classwise" else [[1, 0], [1, 0]]
    stored = cf.tally(pl.DataFrame({"probs": [[0.75, 0.25], [0.25, 0.75]], "label": label}), **{option: True})
    stored = stored if version == 2 else stored.drop(CONTENTS_COLUMNS).with_columns(tally_version=1)
    assert cf.summary(stored, metrics="ece").rows() == [(0, 2, 0.5), (1, 2, 0.5)]
    assert cf.summary(cf.tally(stored, by=[]), average="class", metrics="ece")["ece"].item() == 0.5
    assert cf.summary(stored, pool="class", metrics="ece")["ece"].item() == near(0.25)


def test_a_tally_of_dependent_rows_gives_no_interval():
    rows = ROWS.drop("model").head(500)
    repeated, prompts = pl.concat([rows] * 2), pl.concat(rows.with_columns(prompt=at) for at in range(2))
    for stored in (cf.tally(repeated), cf.tally(rows, cluster="category"), cf.tally(prompts, by="prompt")):
        with pytest.warns(cf.CalframeWarning, match="there are no intervals"):
            found, curve = cf.summary(stored), cf.calibration_curve(stored)
        assert found.select("ece_low", "ece_high", "noise_floor").row(0) == (None,) * 3
        assert curve["accuracy_low"].count() == 0
        assert cf.summary(stored, cluster="")["ece_high"].item() > found["ece"].item()
    assert cf.summary(stored, by="prompt")["ece_high"].count() == 2


def test_a_tally_keeps_files_that_were_models_apart():
    for name, correct in (("a", True), ("b", False)):
        write(f"d/{name}.parquet", frame(0.5, correct, id=range(50)))
    assert cf.summary(cf.merge_tallies([cf.tally("d")], by=[]), metrics="ece")["ece"].to_list() == [0.5, 0.5]


@pytest.mark.parametrize("column", ["model", "seed", "method"])
def test_tallies_that_were_made_one_at_a_time_keep_their_models_and_runs(run, column):
    parts = [frame(0.5, bool(at), id=range(50), **{column: at}) for at in (0, 1)]
    for at, rows in enumerate(parts):
        write(f"t/{at}.parquet", cf.tally(rows))
    assert_same(cf.summary("t"), cf.summary(pl.concat(parts)))
    write("t/old.parquet", cf.tally(parts[0], pool=column))
    for command in ("summary t", "tally t -o all.parquet"):
        result = run(command)
        result.refuses(f"told apart by '{column}'")
        assert len(result.suggestions) == 1


def test_tallies_of_the_same_examples_are_models_and_others_are_shards():
    for name, correct, first in (("t/a", True, 0), ("t/b", False, 0), ("u/a", True, 0), ("u/b", False, 50)):
        write(f"{name}.parquet", cf.tally(frame(0.5, correct, id=range(first, first + 50))))
    assert [cf.summary(data, metrics="ece")["ece"].to_list() for data in ("t", cf.tally("t", by="file"), "u")] == [
        [0.5, 0.5],
        [0.5, 0.5],
        [0],
    ]
    with pytest.warns(cf.CalframeWarning, match="no intervals"):
        assert cf.summary("t", pool="file")["ece_high"].item() is None


@pytest.mark.parametrize(("first", "second"), [(1, "1.0"), (1.0, "1"), (True, "True"), ("1", "1.0"), (7, "007")])
def test_keys_merge_alike_as_frames_and_as_paths(first, second):
    tallies = [cf.tally(pl.DataFrame({"k": [key], "score": 0.5, "correct": 1}), by="k") for key in (first, second)]
    paths = [write(f"{at}.parquet", tally) for at, tally in enumerate(tallies)]
    assert_same(cf.merge_tallies(paths), cf.merge_tallies(tallies))
    assert cf.merge_tallies(paths).height == (2 if first in ("1", 7) else 1)

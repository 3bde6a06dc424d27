"""What is timed. A job imports only what it needs, and returns a figure that its rivals must match."""

import sys
import tempfile
from pathlib import Path

KEYS = ["model", "category"]
BINS = 15


def main_job(folder, **options):
    import calframe as cf

    return cf.summary(folder, by=KEYS, bins=BINS, metrics=["ece", "mce"], **options)["ece"].sum()


def call(name, source, *arguments, **options):
    import calframe as cf

    getattr(cf, name)(source, *arguments, **options)


def forget():
    """calframe keeps parsed JSON and the report's script within a process, which would flatter later rounds."""
    if copies := sys.modules.get("calframe.io.copies"):
        for path in list(copies._COPIES):
            copies.discard_copies(path)
    if html := sys.modules.get("calframe.report.html"):
        for each in vars(html).values():
            if hasattr(each, "cache_clear") and each.__module__ == html.__name__:
                each.cache_clear()


def command(*arguments):
    from calframe.cli import main

    forget()
    with tempfile.TemporaryDirectory() as folder:
        assert main([str(argument).replace("{out}", folder) for argument in arguments]) == 0


def duckdb_sql(folder):
    import duckdb

    query = f"""
        SELECT model, category, sum(abs(gap)) / sum(n) AS ece, max(abs(gap) / n) AS mce
        FROM (
            SELECT model, category, least(floor(score::DOUBLE * {BINS}), {BINS - 1})::INT AS bin,
                   count(*) AS n, sum(correct::INT - score::DOUBLE) AS gap
            FROM read_parquet('{folder}/*.parquet') GROUP BY ALL
        ) GROUP BY ALL
    """
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        return connection.sql(query).to_arrow_table()["ece"].to_numpy().sum()


def duckdb_quantiles(folder):
    import duckdb

    query = f"""
        WITH scores AS NOT MATERIALIZED (
            SELECT model, category, score::DOUBLE AS score, correct FROM read_parquet('{folder}/*.parquet')
        ), edges AS (
            SELECT model, category, quantile_cont(score, {[at / BINS for at in range(1, BINS)]}::DOUBLE[]) AS edges
            FROM scores GROUP BY ALL
        )
        SELECT model, category, sum(abs(gap)) / sum(n) AS ece
        FROM (
            SELECT model, category, {" + ".join(f"(score > edges[{at}])::INT" for at in range(1, BINS))} AS bin,
                   count(*) AS n, sum(correct::INT - score) AS gap
            FROM scores JOIN edges USING (model, category) GROUP BY ALL
        ) GROUP BY ALL
    """
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        return connection.sql(query).to_arrow_table()["ece"].to_numpy().sum()


def polarbearings_expressions(folder):
    import polarbearings
    import polars as pl

    ece = polarbearings.expected_calibration_error("correct", "score", n_bins=BINS).alias("ece")
    mce = polarbearings.maximum_calibration_error("correct", "score", n_bins=BINS).alias("mce")
    pl.scan_parquet(folder).group_by(KEYS).agg(ece, mce).collect()


def hotcoco_per_group(folder):
    import polars as pl
    from hotcoco import metrics

    groups = pl.read_parquet(folder, columns=[*KEYS, "score", "correct"]).partition_by(KEYS)
    return sum(
        metrics.calibration_error(rows["score"].cast(pl.Float64).to_numpy(), rows["correct"].to_numpy(), BINS)[0]
        for rows in groups
    )


def decoding(folder):
    import polars as pl

    touch = pl.col(KEYS).str.len_bytes().sum(), pl.col("score", "correct").sum()
    pl.scan_parquet(folder).select(*touch).collect()


def bare_csv(folder):
    import polars as pl

    score = pl.col("score")
    cells = (
        pl.scan_csv(folder / "all.csv")
        .group_by(*KEYS, (score * BINS).cast(pl.Int32).clip(0, BINS - 1).alias("bin"))
        .agg(pl.len(), gap=(pl.col("correct") - score).sum().abs())
    )
    gap = pl.col("gap")
    return (
        cells.group_by(KEYS)
        .agg(ece=gap.sum() / pl.col("len").sum(), mce=(gap / pl.col("len")).max())
        .collect()["ece"]
        .sum()
    )


def top_label(folder):
    import calframe as cf

    return (
        cf.summary(cf.top_label(cf.scan(folder), logits="logits"), bins=BINS, metrics=["ece"]).collect()["ece"].item()
    )


def classwise(folder):
    import calframe as cf

    cf.summary(cf.one_vs_rest(cf.scan(folder), logits="logits"), by="class", bins=BINS, metrics=["ece"]).collect()


def scipy_softmax(folder, dtype):
    import numpy as np
    import pyarrow.parquet as pq
    from scipy.special import softmax

    table = pq.read_table(folder)
    values = table["logits"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    probs = softmax(values.astype(dtype, copy=False), axis=1)
    score, correct = probs.max(axis=1).astype(float), probs.argmax(axis=1) == table["label"].to_numpy()
    return np.abs(np.bincount(np.minimum(score * BINS, BINS - 1).astype(int), correct - score)).sum() / len(score)


def category_errors(folder, results):
    import calframe as cf

    forget()
    matches = cf.match_detections(folder / "truth.json", folder / results)
    return cf.summary(matches, by="category", metrics=["ece"])["ece"].sum()


def category_errors_by_command(folder, results):
    with tempfile.TemporaryDirectory() as scratch:
        matches = Path(scratch) / "matches.parquet"
        command("match", "coco", folder / "truth.json", folder / results, "-o", matches)
        command("summary", matches, "--by", "category", "--metrics", "ece")


def hotcoco_categories(folder):
    from hotcoco import COCO, COCOeval

    truth = COCO(str(folder / "truth.json"))
    evaluation = COCOeval(truth, truth.load_res(str(folder / "results.json")), "bbox")
    evaluation.evaluate()
    return sum(evaluation.calibration(n_bins=10, iou_threshold=0.5)["per_category"].values())


def matched_tracks(folder):
    import calframe as cf

    matches = cf.match_tracks(folder / "truth", folder / "tracks", scores_from=folder / "detections")
    return matches["correct"].sum() + matches["same_identity"].sum()


def trackeval_tracks(folder):
    from tests.stored.make_trackeval_cases import trackeval_counts

    counts = trackeval_counts(folder / "truth", folder / "tracks")
    return counts["correct"] + counts["same_identity"]


def scikit_learn_fits(folder, method):
    import numpy as np
    import polars as pl
    from scipy.special import logit
    from sklearn.isotonic import IsotonicRegression
    from sklearn.linear_model import LogisticRegression

    for file in sorted(folder.iterdir()):
        rows = pl.read_parquet(file, columns=["score", "correct"])
        score, correct = rows["score"].to_numpy().astype(float), rows["correct"].to_numpy()
        if method == "isotonic":
            IsotonicRegression(out_of_bounds="clip").fit(score, correct)
        else:
            LogisticRegression(C=np.inf).fit(logit(score.clip(1e-12, 1 - 1e-12))[:, None], correct)


def npy_logits(folder):
    import calframe as cf

    return cf.summary(folder, bins=BINS, metrics=["ece"])["ece"].item()


def joined(folder):
    import calframe as cf

    return cf.summary(folder / "scores.parquet", join=folder / "labels.parquet", bins=BINS, metrics="ece")["ece"].item()


def duckdb_joined(folder):
    import duckdb

    query = f"""
        SELECT sum(abs(gap)) / sum(n) FROM (
            SELECT least(floor(score * {BINS}), {BINS - 1}), count(*) AS n, sum(correct::INT - score) AS gap
            FROM '{folder}/scores.parquet' JOIN '{folder}/labels.parquet' USING (id) GROUP BY ALL
        )
    """
    return duckdb.sql(query).fetchall()[0][0]


def matched_masks(folder):
    import calframe as cf

    forget()
    return cf.match_detections(folder / "truth.json", folder / "results.json", iou_type="segm")["correct"].sum()


def pycocotools_masks(folder):
    """At one threshold and for all areas together, as calframe matches."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO(folder / "truth.json")
    evaluation = COCOeval(truth, truth.loadRes(str(folder / "results.json")), "segm")
    evaluation.params.iouThrs, evaluation.params.areaRng = [0.5], [[0, 1e10]]
    evaluation.evaluate()
    return sum(((each["dtMatches"] > 0) & ~each["dtIgnore"]).sum() for each in filter(None, evaluation.evalImgs))


def filtered(folder, model):
    import polars as pl

    import calframe as cf

    figures = cf.summary(cf.scan(folder), by=KEYS, bins=BINS, metrics=["ece", "mce"])
    (figures.filter(pl.col("model") == model) if model else figures).collect()


def scanned(folder):
    import calframe as cf

    return cf.summary(cf.scan(folder), by=KEYS, bins=BINS, metrics=["ece", "mce"]).collect()["ece"].sum()


def quietly(job):
    """For jobs on different data, whose figures need not agree."""
    job()


def own_lazy_frame(folder):
    import polars as pl

    import calframe as cf

    return cf.summary(pl.scan_parquet(folder), by=KEYS, bins=BINS, metrics=["ece", "mce"]).collect()["ece"].sum()


def expression(folder):
    import polars as pl

    import calframe as cf

    return pl.scan_parquet(folder).group_by(KEYS).agg(cf.ece(bins=BINS)).collect()["ece"].sum()

"""Seeded input files, written once into a folder and then reused."""

import json
import os
import shutil
import tempfile
from functools import wraps
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

FOLDER = Path(os.environ.get("CALFRAME_BENCHMARK_DATA") or Path(tempfile.gettempdir()) / "calframe-benchmarks")
MILLION = 1_000_000


def workload(write):
    @wraps(write)
    def path(*arguments):
        folder = FOLDER / "_".join(map(str, (write.__name__, *arguments)))
        if not folder.exists():
            draft = folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            write(draft, np.random.default_rng(0), *arguments)
            draft.rename(folder)
        return folder

    return path


def predictions(rng, rows=MILLION, model=None, categories=80, zipf=True, first_id=0):
    chances = 1 / np.arange(1, categories + 1) if zipf else np.ones(categories)
    models = rng.integers(0, 8, rows) if model is None else np.full(rows, model)
    score = rng.beta(0.6, 0.4, rows).astype(np.float32)
    names = pa.array([f"category_{number:02}" for number in range(categories)])
    return pa.table(
        {
            "model": pa.array([f"model_{number}" for number in range(8)]).take(models),
            "category": names.take(rng.choice(categories, rows, p=chances / chances.sum())),
            "score": score,
            "correct": rng.random(rows) < score ** (1 + models / 20),
            "example_id": np.arange(first_id, first_id + rows),
        }
    )


def write(path, tables):
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


@workload
def per_model(folder, rng):
    for model in range(8):
        write(
            folder / f"model_{model}.parquet", (predictions(rng, model=model, first_id=n * MILLION) for n in range(6))
        )


@workload
def mixed(folder, rng):
    write(folder / "all.parquet", (predictions(rng).drop_columns("example_id") for _ in range(48)))


@workload
def tenfold(folder, rng):
    """Hard links, so that the files stay in the page cache as the smaller workload's do."""
    for copy in range(10):
        for file in per_model().iterdir():
            os.link(file, folder / f"part-{copy}-{file.name}")


@workload
def small_files(folder, rng):
    for number in range(2000):
        pq.write_table(predictions(rng, 5000).drop_columns("example_id"), folder / f"{number:04}.parquet")


@workload
def many_groups(folder, rng, groups, millions):
    tables = (predictions(rng, categories=groups // 8, zipf=False).drop_columns("example_id") for _ in range(millions))
    write(folder / "all.parquet", tables)


@workload
def crowded(folder, rng):
    def table():
        rows, score = predictions(rng), 1 / (1 + np.exp(-rng.normal(14, 6, MILLION)))
        return rows.select(["model", "category", "correct"]).append_column("score", pa.array(score))

    write(folder / "all.parquet", (table() for _ in range(48)))


@workload
def csv(folder, rng):
    table = predictions(rng, 10 * MILLION).drop_columns("example_id")
    pyarrow.csv.write_csv(table, folder / "all.csv", pyarrow.csv.WriteOptions(quoting_style="none"))


@workload
def logits(folder, rng):
    def table(rows=10_000, classes=1000):
        values, label = rng.standard_normal((rows, classes), np.float32) * 2, rng.integers(0, classes, rows)
        values[np.arange(rows), label] += 8
        offsets = np.arange(rows + 1, dtype=np.int32) * classes
        return pa.table({"logits": pa.ListArray.from_arrays(offsets, values.ravel()), "label": label})

    write(folder / "all.parquet", (table() for _ in range(20)))


@workload
def coco(folder, rng, detections):
    """5,000 images of 7 objects. Half the detections are near an object, and of its category."""
    images, objects = 5000, 35_000
    boxes = np.hstack([rng.uniform(0, 400, (objects, 2)), rng.uniform(20, 200, (objects, 2))]).round(2)
    image, category = np.arange(objects) // 7, rng.integers(1, 81, objects)
    annotations = [
        {
            "id": n + 1,
            "image_id": int(image[n]),
            "category_id": int(category[n]),
            "bbox": box,
            "area": box[2] * box[3],
            "iscrowd": int(n % 97 == 0),
        }
        for n, box in enumerate(boxes.tolist())
    ]
    truth = {
        "images": [{"id": n, "width": 640, "height": 640, "file_name": f"{n}.jpg"} for n in range(images)],
        "categories": [{"id": n, "name": f"category_{n}"} for n in range(1, 81)],
        "annotations": annotations,
    }
    (folder / "truth.json").write_text(json.dumps(truth))
    source = np.sort(rng.integers(0, objects, detections))
    found = np.abs(boxes[source] + rng.normal(0, 0.2, (detections, 4)) * np.tile(boxes[source, 2:], 2)).round(2)
    table = pa.table(
        {
            "image_id": image[source],
            "category_id": np.where(rng.random(detections) < 0.5, category[source], rng.integers(1, 81, detections)),
            "bbox": pa.ListArray.from_arrays(np.arange(detections + 1, dtype=np.int32) * 4, found.ravel()),
            "score": rng.beta(0.6, 2, detections).round(5),
        }
    )
    pq.write_table(table, folder / "results.parquet")
    import polars as pl

    pl.from_arrow(table).write_json(folder / "results.json")


@workload
def small_csv(folder, rng, kind):
    for number in range(3000):
        table, path = predictions(rng, 300).drop_columns("example_id"), folder / f"{number:04}.{kind}"
        if kind == "csv":
            pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
        else:
            pq.write_table(table, path)


@workload
def distinct(folder, rng, millions):
    """Calibrated scores, which leave the most cells to be split."""
    scores = (rng.beta(0.6, 0.4, MILLION) for _ in range(millions))
    write(folder / "all.parquet", (pa.table({"score": s, "correct": rng.random(MILLION) < s}) for s in scores))


@workload
def features(folder, rng, millions):
    """Six columns to search, a weak slice in two of them, and an id."""

    def table(first):
        score, region, age = rng.beta(2, 2, MILLION), rng.integers(0, 6, MILLION), rng.integers(18, 80, MILLION)
        return pa.table(
            {
                "id": np.arange(first, first + MILLION),
                "region": pa.array(list("abcdef")).take(region),
                "device": pa.array(["phone", "tablet", "desk"]).take(rng.integers(0, 3, MILLION)),
                "age": age,
                "income": rng.lognormal(10, 1, MILLION),
                "day": pa.array(rng.integers(20_000, 20_360, MILLION, np.int32), pa.date32()),
                "new": rng.random(MILLION) < 0.2,
                "score": score,
                "correct": rng.random(MILLION) < score ** (1 + 0.3 * ((region == 2) & (age > 60))),
            }
        )

    write(folder / "all.parquet", (table(n * MILLION) for n in range(millions)))


@workload
def periods(folder, rng):
    score = rng.beta(2, 2, MILLION)
    others = {"step": rng.integers(0, 2000, MILLION), "user": rng.integers(0, 50_000, MILLION)}
    pq.write_table(pa.table({"score": score, "correct": rng.random(MILLION) < score, **others}), folder / "all.parquet")


@workload
def separate_labels(folder, rng):
    table = pq.read_table(features(10), columns=["id", "region", "score", "correct"])
    pq.write_table(table.drop_columns("correct"), folder / "scores.parquet")
    pq.write_table(table.select(["id", "correct"]).take(rng.permutation(len(table))), folder / "labels.parquet")


@workload
def arrays(folder, rng):
    table = pq.read_table(logits())
    np.save(folder / "logits.npy", table["logits"].combine_chunks().flatten().to_numpy().reshape(len(table), -1))
    np.save(folder / "label.npy", table["label"].to_numpy())


@workload
def masks(folder, rng, detections):
    """The boxes of `coco` as masks: polygons in the truth, and run lengths in the results."""
    from hotcoco import mask

    def diamond(x, y, w, h):
        return [x + w / 2, y, x + w, y + h / 2, x + w / 2, y + h, x, y + h / 2]

    truth, results = (json.loads((coco(detections) / f"{name}.json").read_text()) for name in ("truth", "results"))
    for each in truth["annotations"]:
        each["segmentation"] = [diamond(*each["bbox"])]
    for each in results:
        (runs,) = mask.frPyObjects([diamond(*each.pop("bbox"))], 640, 640)
        counts = runs["counts"]
        each["segmentation"] = {"size": [640, 640], "counts": counts if isinstance(counts, str) else counts.decode()}
    (folder / "truth.json").write_text(json.dumps(truth | {"info": {}}))
    (folder / "results.json").write_text(json.dumps(results))


@workload
def hive(folder, rng):
    for file in per_model().iterdir():
        (own := folder / f"model={file.stem}").mkdir()
        pq.write_table(pq.read_table(file).drop_columns("model"), own / "part.parquet")


@workload
def sweep(folder, rng):
    """As many rows as `per_model`: each model has three seeds, on the same two million examples."""
    categories = [predictions(rng)["category"] for _ in range(2)]
    for model, seed in product(range(8), range(3)):
        tables = (
            predictions(rng, model=model, first_id=n * MILLION)
            .set_column(1, "category", category)
            .append_column("seed", pa.array(np.full(MILLION, seed)))
            for n, category in enumerate(categories)
        )
        write(folder / f"model_{model}_{seed}.parquet", tables)


@workload
def one_model(folder, rng, rows):
    pq.write_table(predictions(rng, rows).select(["score", "correct"]), folder / "all.parquet")

"""COCO's matching: the best-scored detections choose first."""

from collections.abc import Sequence

import polars as pl

from calframe.detection.boxes import overlap

_SCENE = ("model", "image", "own_category")


def beyond_cap(detections: pl.DataFrame, cap: int) -> pl.Series:
    """The `row`s past the `cap` highest scores of their image and category. Ties keep their input order."""
    crowded = detections.select("row", "score", *_SCENE).filter(pl.len().over(_SCENE) > cap)
    ranked = crowded.sort("score", "row", descending=[True, False])
    return ranked.filter(pl.int_range(pl.len()).over(_SCENE) >= cap)["row"]


def match_greedily(detections: pl.DataFrame, truth: pl.DataFrame, thresholds: Sequence[float]) -> list[pl.DataFrame]:
    """For each threshold, `row` and `iou` of the detections that hit; `iou` is null where a crowd absorbed one."""
    # As pycocotools does, so that a threshold of 1 survives rounding.
    thresholds = [min(threshold, 1 - 1e-10) for threshold in thresholds]
    iou, crowd = pl.col("iou"), pl.col("crowd")
    pairs = (
        detections.lazy()
        .join(truth.lazy().with_row_index("box"), on=["image", "category"])
        .select(
            "row",
            "score",
            "crowd",
            iou=overlap(crowd),
            box=pl.col("model").cast(pl.Int64) * truth.height + pl.col("box"),
        )
        .filter(iou >= min(thresholds))
        # Each detection's first choice comes first: the highest IoU, and the later box on a tie.
        .sort("score", "row", "iou", "box", descending=[True, False, True, True])
        .collect()
    )
    results = []
    for threshold in thresholds:
        ordinary = pairs.filter(iou >= threshold, ~crowd)
        hits = ordinary.select("row", "iou")[_first_come(ordinary["row"].to_list(), ordinary["box"].to_list())]
        absorbed = pairs.filter(iou >= threshold, crowd).select("row").unique().join(hits, on="row", how="anti")
        results.append(pl.concat([hits, absorbed], how="diagonal"))
    return results


def _first_come(rows: list[int], boxes: list[int]) -> list[int]:
    """The positions of the pairs that are taken. Each choice depends on those before, so this is a loop."""
    taken: set[int] = set()
    chosen, served = [], -1
    for position, (row, box) in enumerate(zip(rows, boxes, strict=True)):
        if row != served and box not in taken:
            taken.add(box)
            chosen.append(position)
            served = row
    return chosen

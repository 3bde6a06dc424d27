"""COCO's matching: the best-scored detections choose first."""

from collections.abc import Sequence

import polars as pl

from calframe.boxes.detection.boxes import BOX
from calframe.boxes.detection.shapes import IouKind


def find_rows_beyond_cap(detections: pl.DataFrame, scene: Sequence[str], cap: int) -> pl.Series:
    """The `row`s beyond the `cap` highest scores in each group of the `scene` columns. Ties keep their input order."""
    crowded = detections.select("row", "score", *scene).filter(pl.len().over(scene) > cap)
    ranked = crowded.sort("score", "row", descending=[True, False])
    return ranked.filter(pl.int_range(pl.len()).over(scene) >= cap)["row"]


def match_greedily(
    detections: pl.DataFrame, truth: pl.DataFrame, thresholds: Sequence[float], shape: IouKind, sigmas: Sequence[float]
) -> list[pl.DataFrame]:
    """For each threshold: the `row`, `box` and `iou` of each match, and whether that box is `ignored`."""
    # As pycocotools does, so that a threshold of 1 survives rounding.
    thresholds = [min(threshold, 1 - 1e-10) for threshold in thresholds]
    iou, ignored = pl.col("iou"), pl.col("ignored")
    found = detections.lazy().with_row_index("at").select("at", "row", "model", "image", "category", "score", *BOX)
    known = truth.lazy().with_row_index("box").select("box", "image", "category", "crowd", "ignored", *BOX)
    # A claim is a pair of a model and a truth box, which can be matched once. It is null for a crowd, which absorbs any
    # number of detections.
    claim = pl.when(~pl.col("crowd")).then(pl.col("model").cast(pl.Int64) * truth.height + pl.col("box"))
    pairs = (
        shape.overlaps(found.join(known, on=["image", "category"]), detections, truth, sigmas)
        .filter(iou >= min(thresholds))
        .select("row", "score", "ignored", "iou", "box", claim=claim)
        # Each detection's first choice comes first: a box that counts, the highest IoU, and the later box on a tie.
        .sort("score", "row", "ignored", "iou", "box", descending=[True, False, False, True, True])
        .collect()
    )
    eligible = (pairs.filter(iou >= threshold) for threshold in thresholds)
    return [
        each.select("row", "box", iou, ignored)[_take_in_order(each["row"].to_list(), each["claim"].to_list())]
        for each in eligible
    ]


def _take_in_order(rows: list[int], claims: list[int | None]) -> list[int]:
    """The positions of the pairs that are matched: each row's first whose claim is free.

    Each depends on those before, so this is a loop.
    """
    taken: set[int | None] = set()
    chosen, last_matched = [], -1
    for position, (row, claim) in enumerate(zip(rows, claims, strict=True)):
        if row != last_matched and (claim is None or claim not in taken):
            taken.add(claim)
            chosen.append(position)
            last_matched = row
    return chosen

"""Each counted detection's object and overlap, from pycocotools and from calframe."""

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import calframe as cf

THRESHOLDS = [0.3, 0.5, 0.75]


def theirs(truth, results, kind, sigmas=None):
    known = COCO(truth)
    known.dataset.setdefault("info", {})
    evaluation = COCOeval(known, known.loadRes(str(results)), kind)
    evaluation.params.iouThrs, evaluation.params.areaRng = THRESHOLDS, [[0, 1e10]]
    if sigmas is not None:
        evaluation.params.kpt_oks_sigmas = sigmas
    evaluation.evaluate()
    found = {}
    for image in filter(None, evaluation.evalImgs):
        scene = image["image_id"], image["category_id"]
        order = [each["id"] for each in evaluation._gts[scene]]
        for at, threshold in enumerate(THRESHOLDS):
            for row, (number, match) in enumerate(zip(image["dtIds"], image["dtMatches"][at], strict=True)):
                if not image["dtIgnore"][at][row]:
                    found[threshold, number - 1, int(match) or None] = (
                        evaluation.ious[scene][row, order.index(match)] if match else 0
                    )
    return found


def ours(truth, results, kind, sigmas=None):
    matches = cf.match_detections(truth, results, iou=THRESHOLDS, iou_type=kind, sigmas=sigmas)
    return {
        tuple(row[:3]): row[3] for row in matches.select("iou_threshold", "detection_row", "truth_id", "iou").rows()
    }

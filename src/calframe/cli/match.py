"""`calframe match coco` and `calframe match mot`."""

import shlex
from typing import Annotated

from cyclopts import App, Parameter

import calframe as cf
from calframe.cli.options import TableFile, option
from calframe.cli.results import save
from calframe.detection.boxes import BoxFormat
from calframe.detection.match import detection_matches, input_files
from calframe.detection.settings import Settings
from calframe.detection.shapes import IouType
from calframe.errors import CalframeError, note, shown
from calframe.io.writing.output import check_output
from calframe.io.writing.tables import WRITERS
from calframe.tracking.match import track_files

match = App(name="match", help="Turn boxes into a table of scores and outcomes.")

_Format = Annotated[BoxFormat, option("How boxes in a list column are written.")]


@match.command
def coco(
    truth: Annotated[str, Parameter(help="A COCO or LVIS JSON file, a folder of YOLO labels, or a table.")],
    detections: Annotated[list[str], Parameter(help="COCO result files, YOLO folders or tables; each is a model.")],
    /,
    *,
    output: TableFile,
    iou: Annotated[list[float] | None, option("The overlap that a match needs (default 0.5); repeatable.")] = None,
    iou_type: Annotated[IouType | None, option("Match boxes (the default), masks or poses.")] = None,
    sigmas: Annotated[str | None, option("For poses other than COCO's: a sigma a keypoint, as a,b,c.")] = None,
    max_detections: Annotated[int | None, option("How many count in an image and category (100; 20 poses).")] = None,
    min_score: Annotated[float | None, option("Leave out lower scores.")] = None,
    box_format: _Format = "xywh",
    class_offset: Annotated[int, option("Add this to the detections' class numbers, such as -1.")] = 0,
    image_size: Annotated[str | None, option("WxH, for images whose size the truth does not give.")] = None,
    drop_unknown_images: Annotated[bool, option("Leave out detections on images that the truth lacks.")] = False,
) -> None:
    """Match detections to the truth, by COCO's or LVIS's rules.

    **Examples**

    ```
    calframe match coco truth.json small.json large.json -o matches.parquet
    calframe match coco truth.json masks.json --iou-type segm -o matches.parquet
    calframe match coco val/labels predictions.json --image-size 640x640 -o matches.parquet
    ```
    """
    try:
        spreads = None if sigmas is None else [float(each) for each in sigmas.strip("[] ").split(",")]
    except ValueError:
        raise CalframeError(f"--sigmas takes numbers such as 0.026,0.025; got {shown(sigmas)}.") from None
    settings = Settings.of(
        {
            "iou": iou or 0.5,
            "iou_type": iou_type,
            "sigmas": spreads,
            "max_detections": max_detections,
            "min_score": min_score,
            "box_format": box_format,
            "class_offset": class_offset,
            "image_size": image_size,
            "drop_unknown_images": drop_unknown_images,
        }
    )
    path = check_output(output, WRITERS, [file for source in (truth, *detections) for file in input_files(source)])
    save(detection_matches(truth, detections, settings), path)
    by = " --by iou_threshold" if len(settings.thresholds) > 1 else ""
    note(f"Next: calframe summary {shlex.quote(output)} --by model{by} --cluster image_id")


@match.command
def mot(
    truth: Annotated[str, Parameter(help="A MOTChallenge folder or file, or a table of boxes.")],
    tracks: Annotated[list[str], Parameter(help="Folders, files or tables; each is a tracker.")],
    /,
    *,
    output: TableFile,
    scores_from: Annotated[str | None, option("The detections to take scores from, if the tracker wrote none.")] = None,
    per_track: Annotated[bool, option("Give a row a track, not a row a box.")] = False,
    iou: Annotated[float, option("The overlap that a match needs.")] = 0.5,
    box_format: _Format = "xywh",
) -> None:
    """Match tracks to the truth, by TrackEval's MOTChallenge rules.

    **Examples**

    ```
    calframe match mot MOT17/train tracker/ --scores-from dets/ -o tracks.parquet
    calframe summary tracks.parquet --correct same_identity
    ```
    """
    path = check_output(output, WRITERS, track_files(truth, tracks, scores_from))
    table = cf.match_tracks(truth, tracks, iou=iou, scores_from=scores_from, box_format=box_format, per_track=per_track)
    save(table.lazy(), path)
    note(f"Next: calframe summary {shlex.quote(output)} --by model")

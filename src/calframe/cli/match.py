"""`calframe match coco` and `calframe match mot`."""

from typing import Annotated

from cyclopts import App

import calframe as cf
from calframe.cli.options import TableFile, option
from calframe.cli.results import save
from calframe.detection.boxes import BoxFormat
from calframe.detection.match import detection_matches, detection_settings
from calframe.io.listing import list_files
from calframe.io.output import check_output
from calframe.io.tables import WRITERS
from calframe.tracking.match import track_files

match = App(name="match", help="Turn boxes into a table of scores and outcomes.")

_Format = Annotated[BoxFormat, option("How boxes in a list column are written.")]


@match.command
def coco(
    truth: Annotated[str, option("A COCO data set's JSON, or a table of boxes.")],
    detections: Annotated[list[str], option("COCO result files or tables; each is a model.")],
    /,
    *,
    output: TableFile,
    iou: Annotated[list[float] | None, option("The overlap that a match needs (default 0.5); repeatable.")] = None,
    max_detections: Annotated[int, option("How many count in each image and category.")] = 100,
    min_score: Annotated[float | None, option("Leave out lower scores.")] = None,
    box_format: _Format = "xywh",
    drop_unknown_images: Annotated[bool, option("Leave out detections on images that the truth lacks.")] = False,
) -> None:
    """Match detections to the truth, by COCO's rules.

    **Examples**

    ```
    calframe match coco truth.json small.json large.json -o matches.parquet
    calframe summary matches.parquet --by model --cluster image_id
    ```
    """
    settings = detection_settings(iou or 0.5, max_detections, min_score, box_format, drop_unknown_images)
    files = [file for source in (truth, *detections) if source != "-" for file in list_files([source])]
    path = check_output(output, WRITERS, files)
    save(detection_matches(truth, detections, settings), path)


@match.command
def mot(
    truth: Annotated[str, option("A MOTChallenge folder or file, or a table of boxes.")],
    tracks: Annotated[list[str], option("Folders, files or tables; each is a tracker.")],
    /,
    *,
    output: TableFile,
    scores_from: Annotated[str | None, option("The detections to take scores from, if the tracker wrote none.")] = None,
    iou: Annotated[float, option("The overlap that a match needs.")] = 0.5,
    box_format: _Format = "xywh",
) -> None:
    """Match tracks to the truth, by TrackEval's MOTChallenge rules.

    **Examples**

    ```
    calframe match mot MOT17/train tracker/ --scores-from dets/ -o tracks.parquet
    calframe summary tracks.parquet --correct same_identity --cluster track_key
    ```
    """
    path = check_output(output, WRITERS, track_files(truth, tracks, scores_from))
    table = cf.match_tracks(truth, tracks, iou=iou, scores_from=scores_from, box_format=box_format)
    save(table.lazy(), path)

"""`calframe match`, `laece` and `d-ece`."""

import shlex
from typing import Annotated, Any

from cyclopts import App, Parameter

import calframe as cf
from calframe.analysis.detection_ece import ask_d_ece, ask_laece
from calframe.boxes.detection.boxes import BoxFormat
from calframe.boxes.detection.match import list_input_files, stream_matches
from calframe.boxes.detection.settings import MatchSettings
from calframe.boxes.detection.shapes import IouType
from calframe.boxes.formats.yolo import YoloShape
from calframe.boxes.tracking.match import list_track_files
from calframe.cli.options import DEFAULT_OUTPUT, Output, Sources, TableFile, flag, with_flags
from calframe.cli.results import describe_reading, run_question, save_and_note
from calframe.core.binning import EdgeRule
from calframe.io.writing.output import check_output
from calframe.io.writing.tables import WRITERS
from calframe.messages.errors import CalframeError, note, quote
from calframe.prepare.spec import GroupOptions

match = App(name="match", help="Turn boxes into a table of scores and outcomes.")

_BOX_FORMAT = flag(BoxFormat, "How boxes in a list column are written (default xywh).")
_Objects = Annotated[str, Parameter(help="A COCO or LVIS JSON file, a folder of YOLO labels, or a table.")]
_Detections = Annotated[list[str], Parameter(help="COCO result files, YOLO folders or tables; each is a model.")]
_TrueTracks = Annotated[str, Parameter(help="A MOTChallenge folder or file, or a table of boxes.")]
_Tracks = Annotated[list[str], Parameter(help="Folders, files or tables; each is a tracker.")]


@match.command
@with_flags(
    iou=flag(list[float], "The overlap that a match needs (default 0.5); repeatable."),
    iou_type=flag(IouType, "Match boxes (the default), masks or poses."),
    sigmas=flag(str, "For poses other than COCO's: one sigma per keypoint, as a,b,c."),
    max_detections=flag(int, "The most to keep per image and category (default 100, or 20 for poses)."),
    min_score=flag(float, "Leave out lower scores."),
    box_format=_BOX_FORMAT,
    class_offset=flag(int, "Add this to the detections' class numbers, such as -1."),
    image_size=flag(str, "WxH, for images whose size the truth does not give."),
    drop_unknown_images=flag(bool, "Leave out detections on images that the truth lacks."),
    yolo_shape=flag(YoloShape, "What YOLO's longer lines hold, where no YAML says."),
)
def coco(truth: _Objects, detections: _Detections, /, *, output: TableFile, **options: Any) -> None:
    """Match detections to the truth, by COCO's or LVIS's rules.

    **Examples**

    ```
    calframe match coco truth.json small.json large.json -o matches.parquet
    calframe match coco truth.json masks.json --iou-type segm -o matches.parquet
    calframe match coco val/labels predictions.json --image-size 640x640 -o matches.parquet
    ```
    """
    sigmas = options.get("sigmas")
    try:
        options["sigmas"] = None if sigmas is None else [float(each) for each in sigmas.strip("[] ").split(",")]
    except ValueError:
        raise CalframeError(f"--sigmas takes numbers such as 0.026,0.025; got {quote(sigmas)}.") from None
    settings = MatchSettings.of(options)
    path = check_output(output, WRITERS, [file for source in (truth, *detections) for file in list_input_files(source)])
    save_and_note(stream_matches(truth, detections, settings), path)
    by = " --by iou_threshold" if len(settings.thresholds) > 1 else ""
    note(f"Next: calframe summary {shlex.quote(output)} --by model{by} --cluster image_id")


@match.command
@with_flags(
    scores_from=flag(str, "The detections to take scores from, if the tracker wrote none."),
    per_track=flag(bool, "Write one row per track instead of one per box."),
    iou=flag(float, "The overlap that a match needs (default 0.5)."),
    box_format=_BOX_FORMAT,
    frame_offset=flag(int, "Add this to the tracks' frame numbers: 1 if they count from 0."),
)
def mot(truth: _TrueTracks, tracks: _Tracks, /, *, output: TableFile, **options: Any) -> None:
    """Match tracks to the truth, by TrackEval's MOTChallenge rules.

    **Examples**

    ```
    calframe match mot MOT17/train tracker/ --scores-from dets/ -o tracks.parquet
    calframe summary tracks.parquet --correct same_identity
    ```
    """
    path = check_output(output, WRITERS, list_track_files(truth, tracks, options.get("scores_from")))
    save_and_note(cf.match_tracks(truth, tracks, **options).lazy(), path)
    note(f"Next: calframe summary {shlex.quote(output)} --by model")


@with_flags(
    GroupOptions, bins=flag(int, "How many right-closed bins (default 25)."), score=flag(str, "The confidence.")
)
def laece(sources: Sources, /, *, output: Output = DEFAULT_OUTPUT, **options: Any) -> None:
    """Localisation-aware ECE of matched detections.

    **Examples**

    ```
    calframe laece matches.parquet --by model
    ```
    """
    result = run_question(ask_laece(sources, **options), output)
    heading, binning = describe_reading(result.evaluation, bins=False), result.evaluation.spec.binning
    result.send(f"{heading} {binning.count} right-closed bins in each category.")


@with_flags(
    GroupOptions,
    features=flag(str, "Columns in [0, 1], each with its number of bins (default cx=3,cy=3)."),
    bins=flag(int, "How many bins of score (default 10)."),
    edge_rule=flag(EdgeRule, "Where a value on an edge goes (default floor)."),
    score=flag(str, "The confidence."),
    correct=flag(str, "The outcome."),
)
def d_ece(sources: Sources, /, *, output: Output = DEFAULT_OUTPUT, **options: Any) -> None:
    """ECE over joint cells of score and box position or size.

    **Examples**

    ```
    calframe d-ece matches.parquet --by model --features width=3,height=3
    ```
    """
    features = options.pop("features", "cx=3,cy=3")
    try:
        counts = {name.strip(): int(count) for name, count in (pair.split("=") for pair in features.split(","))}
    except ValueError:
        raise CalframeError(f"--features takes pairs such as cx=3,cy=3; got {quote(features)}.") from None
    result = run_question(ask_d_ece(sources, features=counts, **options), output)
    heading, binning = describe_reading(result.evaluation, bins=False), result.evaluation.spec.binning
    result.send(f"{heading} Bins: score={binning.count},{features}; edge rule {binning.edge_rule}.")

"""What a table's scores are. That decides the words, the defaults and what must not be pooled."""

from collections.abc import Collection
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Kind:
    """What a score is, and the words that people use for it.

    Output for programs does not change with the kind: it always says accuracy, confidence and overconfident.
    """

    name: str = "confidence"
    """What a stored tally calls it."""
    outcome: str = "accuracy"
    score: str = "confidence"
    too_high: str = "overconfident"
    too_low: str = "underconfident"
    calibrated_when: str = "its predictions made with 80% confidence are right 80% of the time"
    is_event: bool = False
    """Whether the outcome is an event in the world, and not a model's being right."""
    is_matched: bool = False
    """Whether the rows are boxes that were matched to the truth, so that each model has rows of its own."""
    cluster: str | None = None
    """The column that makes rows dependent, unless the user names another."""
    threshold_key: str | None = None
    """The column of the IoU threshold. A detection has a row for each, so they must not be pooled."""
    objects: str | None = None
    """The column that holds how many objects there were to find, which recall needs."""

    @property
    def directions(self) -> dict[str, str]:
        """The words for those values of the metric `direction` that depend on the kind."""
        return {"overconfident": self.too_high, "underconfident": self.too_low}

    @property
    def an_outcome(self) -> str:
        return f"{'an' if self.outcome[0] in 'aeiou' else 'a'} {self.outcome}"

    def for_rare_outcomes(self) -> "Kind":
        """The kind to use if the outcome hardly ever happens. That makes it an event, whatever its column is called."""
        return self if self.is_matched else RISK


CONFIDENCE = Kind()
RISK = Kind(
    name="risk",
    outcome="event rate",
    score="predicted risk",
    too_high="overestimates",
    too_low="underestimates",
    calibrated_when="the event happens in 5% of the cases that it gives a risk of 5%",
    is_event=True,
)
DETECTION = Kind(
    name="detection",
    outcome="precision",
    calibrated_when="80% of its detections with a score of 0.8 are correct",
    is_matched=True,
    cluster="image_id",
    threshold_key="iou_threshold",
    objects="all_objects",
)
TRACKING = replace(DETECTION, name="track", cluster="track_key")
KINDS = {kind.name: kind for kind in (CONFIDENCE, RISK, DETECTION, TRACKING)}

_MATCH_FIELDS = ("model", "image_id", "category", "category_has_truth", "iou_threshold", "score", "correct", "iou")
_BOX_FIELDS = ("size", "cx", "cy", "width", "height")
_INPUT_FIELDS = ("category_id", "detection_row", "truth_id", "category_objects", "all_objects")
MATCH_COLUMNS = (*_MATCH_FIELDS, *_BOX_FIELDS, *_INPUT_FIELDS)
"""The columns of a table of matched detections."""


def detect_matched_kind(columns: Collection[str]) -> Kind | None:
    """The kind of a table that `match` wrote, without any columns that the user has since dropped.

    None for other tables.
    """
    declared = (TRACKING.cluster, DETECTION.cluster, DETECTION.threshold_key, DETECTION.objects)
    track, image, threshold_key, objects = (name if name in columns else None for name in declared)
    if not (track or threshold_key or objects):
        return None
    kind = TRACKING if track else DETECTION
    return replace(kind, cluster=track or image, threshold_key=threshold_key, objects=objects)

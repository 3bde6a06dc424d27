"""Tell whether a model's confidence can be believed. Start with `summary`."""

import importlib
import typing

from calframe import arrays
from calframe.api.check_scores import check_scores
from calframe.api.compare import compare
from calframe.api.curve import calibration_curve, calibration_error
from calframe.api.detection_errors import d_ece, laece
from calframe.api.fit import fit
from calframe.api.gate import gate
from calframe.api.layouts import one_vs_rest, stack_models, top_label
from calframe.api.match_detections import match_detections
from calframe.api.match_tracks import match_tracks
from calframe.api.recalibrator import Recalibrator, load_recalibrator
from calframe.api.report import write_report
from calframe.api.scan import scan
from calframe.api.slices import slices
from calframe.api.summary import summary
from calframe.api.tally import merge_tallies, tally
from calframe.api.threshold import threshold
from calframe.core.expressions import bin_index, ece, mce
from calframe.errors import CalframeError, CalframeWarning

__all__ = [
    "CalframeError",
    "CalframeWarning",
    "Recalibrator",
    "arrays",
    "bin_index",
    "calibration_curve",
    "calibration_error",
    "check_scores",
    "compare",
    "d_ece",
    "ece",
    "fit",
    "gate",
    "laece",
    "load_recalibrator",
    "match_detections",
    "match_tracks",
    "mce",
    "merge_tallies",
    "one_vs_rest",
    "scan",
    "slices",
    "stack_models",
    "summary",
    "tally",
    "threshold",
    "top_label",
    "write_report",
]

if typing.TYPE_CHECKING:
    from calframe import plot as plot

    __version__: str
else:

    def __getattr__(name: str) -> object:
        # Both are slow to import, and Altair is optional.
        if name == "plot":
            return importlib.import_module("calframe.plot")
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("calframe")
        raise AttributeError(f"module 'calframe' has no attribute {name!r}")

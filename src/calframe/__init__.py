"""Tell whether a model's confidence can be believed. Start with `summary`."""

import importlib
import typing

from calframe.messages.errors import CalframeError, CalframeWarning

_HOMES = {
    "analysis.summary": ["summary"],
    "analysis.curve": ["calibration_curve", "calibration_error"],
    "analysis.comparison.compare": ["compare"],
    "analysis.comparison.rank": ["rank"],
    "analysis.comparison.gate": ["gate"],
    "analysis.slicing.slices": ["slices"],
    "analysis.slicing.find_slices": ["find_slices"],
    "analysis.trend.trend": ["trend"],
    "analysis.thresholds.threshold": ["threshold"],
    "analysis.tally": ["tally", "merge_tallies"],
    "analysis.adapters": ["top_label", "one_vs_rest", "stack_models", "check_scores"],
    "analysis.expressions": ["bin_index", "ece", "mce", "metric"],
    "analysis.scorer": ["scorer"],
    "analysis.detection_ece": ["laece", "d_ece"],
    "boxes.detection.match": ["match_detections"],
    "prepare.inputs": ["scan"],
    "prepare.spec": ["Options"],
    "recalibration.fit": ["fit"],
    "recalibration.recalibrator": ["Recalibrator", "load_recalibrator"],
    "report.write": ["write_report"],
    "boxes.tracking.match": ["match_tracks"],
}
"""Where each public name lives. A module is imported when first used, so that a command starts sooner."""

__all__ = [
    "CalframeError", "CalframeWarning", "Options", "Recalibrator", "arrays", "bin_index", "calibration_curve",
    "calibration_error", "check_scores", "compare", "d_ece", "ece", "find_slices", "fit", "gate", "laece",
    "load_recalibrator", "match_detections", "match_tracks", "mce", "merge_tallies", "metric", "one_vs_rest", "rank",
    "scan", "scorer", "slices", "stack_models", "summary", "tally", "threshold", "top_label", "trend", "write_report",
]  # fmt: skip

if typing.TYPE_CHECKING:
    from calframe import arrays
    from calframe import plot as plot
    from calframe.analysis.adapters import check_scores, one_vs_rest, stack_models, top_label
    from calframe.analysis.comparison.compare import compare
    from calframe.analysis.comparison.gate import gate
    from calframe.analysis.comparison.rank import rank
    from calframe.analysis.curve import calibration_curve, calibration_error
    from calframe.analysis.detection_ece import d_ece, laece
    from calframe.analysis.expressions import bin_index, ece, mce, metric
    from calframe.analysis.scorer import scorer
    from calframe.analysis.slicing.find_slices import find_slices
    from calframe.analysis.slicing.slices import slices
    from calframe.analysis.summary import summary
    from calframe.analysis.tally import merge_tallies, tally
    from calframe.analysis.thresholds.threshold import threshold
    from calframe.analysis.trend.trend import trend
    from calframe.boxes.detection.match import match_detections
    from calframe.boxes.tracking.match import match_tracks
    from calframe.prepare.inputs import scan
    from calframe.prepare.spec import Options
    from calframe.recalibration.fit import fit
    from calframe.recalibration.recalibrator import Recalibrator, load_recalibrator
    from calframe.report.write import write_report

    __version__: str
else:

    def __getattr__(name: str) -> object:
        if name in ("arrays", "plot"):
            return importlib.import_module(f"calframe.{name}")
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("calframe")
        for home, names in _HOMES.items():
            if name in names:
                return globals().setdefault(name, getattr(importlib.import_module(f"calframe.{home}"), name))
        raise AttributeError(f"module 'calframe' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

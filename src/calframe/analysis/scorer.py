"""`cf.scorer`."""

import math
from dataclasses import dataclass
from typing import Any, Self, TypedDict, Unpack

import numpy as np
import polars as pl

from calframe.analysis.summary import summary
from calframe.calls.public import public_call
from calframe.core.binning import Binning, Bins, EdgeRule, Strategy
from calframe.core.reduce import Metric
from calframe.core.rules import STRAY_SHARE
from calframe.messages.errors import CalframeError, check_choice, hide_own_frames, quote, quote_list
from calframe.messages.suggestions import PythonCall, use_call
from calframe.metrics.catalogue import CATALOGUE
from calframe.values.missing_labels import find_missing_marks

_OF_ANSWERS = ("accuracy", "aurc")
"""These ask whether the predicted class was right, which a risk does not say."""


class ScorerOptions(TypedDict, total=False):
    positive: object
    classwise: bool
    bins: Bins | None
    edge_rule: EdgeRule | None
    strategy: Strategy


@public_call
def scorer(metric: str = "ece", **options: Unpack[ScorerOptions]) -> "Scorer":
    """A scorer for scikit-learn's ``scoring=``. Greater is better, so errors such as ECE are negated.

    It judges ``predict_proba``: of two classes as a risk, and of more by the top label. ``accuracy`` and
    ``aurc`` always go by the top label. Sample weights reach it as they reach scikit-learn's own scorers.

    Parameters
    ----------
    metric
        Any metric that is better when it is lower, or when it is higher.
    positive
        The class whose probability to judge as a risk. Of two classes, it is the second by default.
    classwise
        Judge each class against the rest, and take the mean over the classes.
    **options
        ``bins``, ``edge_rule`` and ``strategy``, as in `summary`.

    Returns
    -------
    callable
        It takes a fitted classifier, ``X``, ``y`` and perhaps ``sample_weight``. An undefined figure is NaN.

    Examples
    --------
    >>> import calframe as cf
    >>> from sklearn.dummy import DummyClassifier
    >>> model = DummyClassifier().fit([[0]] * 4, ["ham", "ham", "ham", "spam"])
    >>> cf.scorer("ece")(model, [[0], [0]], ["ham", "spam"])
    -0.25
    """
    check_choice("A scorer's metric", metric, [name for name, each in CATALOGUE.items() if each.better])
    Binning.of(options.get("bins"), options.get("edge_rule"), options.get("strategy") or "uniform")
    wants_classes, wants_risk = bool(options.get("classwise")), options.get("positive") is not None
    if wants_classes and wants_risk:
        raise CalframeError("positive= judges one class, and classwise= each class. Give only one of them.")
    if (wants_classes or wants_risk) and _needs_whole_vectors(CATALOGUE[metric]):
        raise CalframeError(f"{metric} judges all the classes together. Leave out positive= and classwise=.")
    return Scorer(metric, options)


def _needs_whole_vectors(metric: Metric) -> bool:
    return metric.needs_vectors or metric.name in _OF_ANSWERS


@dataclass(eq=False)
class Scorer:
    """What `scorer` gives. Its methods are those that scikit-learn looks for."""

    metric: str
    options: ScorerOptions
    weight_request: bool | str | None = None

    def __repr__(self) -> str:
        return PythonCall(
            name="cf.scorer", positional=[f'"{self.metric}"'], given=self.options, accepted=(), arrays={}
        ).spell({})

    @hide_own_frames
    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        columns = self._choose_columns(*_predict_known_and_new_classes(estimator, X, y))
        binning = {name: value for name, value in self.options.items() if name not in ("positive", "classwise")}
        # No call of `summary` is the user's, so none is suggested.
        with use_call(PythonCall(name="", positional=(), given={}, accepted=(), arrays={})):
            table = summary(metrics=self.metric, weight=sample_weight, cluster="", **columns, **binning)  # type: ignore[arg-type]
        sign, figure = 1 if CATALOGUE[self.metric].better == "higher" else -1, table[self.metric].item()
        return math.nan if figure is None else float(sign * figure)

    def _choose_columns(self, classes: list[Any], probs: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        """The options of `summary` that hold the scores and the outcomes. `truth` holds positions in `classes`."""
        positive, classwise = self.options.get("positive"), self.options.get("classwise")
        if positive is None and (len(classes) != 2 or classwise or _needs_whole_vectors(CATALOGUE[self.metric])):
            vectors = {"probs": probs, "label": truth, "classes": list(range(len(classes)))}
            return vectors | ({"average": "class"} if classwise else {})
        if positive is not None and positive not in classes:
            raise CalframeError(f"positive={quote(positive)} is not one of the classes, {quote_list(classes)}.")
        position = 1 if positive is None else classes.index(positive)
        return {"score": probs[:, position], "label": truth == position, "positive": True}

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """With scikit-learn's metadata routing, say whether to take ``sample_weight``, or under which name."""
        self.weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> Any:
        # Only scikit-learn calls this, so it is installed.
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=self.weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        return True


def _predict_known_and_new_classes(estimator: Any, X: Any, y: Any) -> tuple[list[Any], np.ndarray, np.ndarray]:
    """The classes, each row's probabilities, and the position of its true class.

    A rare class may be missing from a training fold. The model then gives it a probability of 0.
    """
    probs, labels = estimator.predict_proba(X), np.asarray(y)
    if labels.size != len(labels):
        raise CalframeError("A scorer takes one class for each row. For several, use cf.summary with multilabel=True.")
    known, (seen, truth) = np.asarray(estimator.classes_).tolist(), np.unique(labels.ravel(), return_inverse=True)
    new = [label for label in seen.tolist() if label not in known]
    contrast = f"y holds {quote_list(seen.tolist())}, and the model's classes are {quote_list(known)}."
    classes = [*known, *new]
    if new and _marks_no_label(new, classes):
        raise CalframeError(f"{contrast} Leave out the rows with no label. If that value is a class, rename it.")
    if np.isin(seen, new)[truth].mean() > STRAY_SHARE:
        raise CalframeError(
            f"{contrast} Spell the classes as in training; or if training lacked some, stratify the folds."
        )
    positions = np.array([classes.index(label) for label in seen.tolist()])
    return classes, np.pad(np.asarray(probs), [(0, 0), (0, len(classes) - len(known))]), positions[truth]


def _marks_no_label(new: list[Any], classes: list[Any]) -> bool:
    """Whether any of the `new` classes, such as NaN or -1, stands for a missing label."""
    labels = pl.LazyFrame({"label": classes}, strict=False)
    marks = find_missing_marks(lambda query: query(labels).collect(), labels.collect_schema(), "label", (), ())
    return any(label in marks or (isinstance(label, float) and math.isnan(label)) for label in new)

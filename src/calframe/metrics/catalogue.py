"""Every metric, by name."""

from collections.abc import Sequence

import polars as pl

from calframe.core.reduce import Metric
from calframe.messages.errors import CalframeError, check_choice, quote, quote_list
from calframe.metrics import auc, aurc, binned, corp, ici, interval, kuiper, means, regression, smooth

CATALOGUE = {
    metric.name: metric
    for metric in (
        *means.ACCURACY,
        *means.EVENT_RATE,
        means.CONFIDENCE,
        binned.ECE,
        interval.ECE_LOW,
        interval.ECE_HIGH,
        *interval.ECE_BOUNDS,
        interval.NOISE_FLOOR,
        interval.DIRECTION,
        binned.MCE,
        binned.MCE_COUNT,
        binned.L2,
        binned.DEBIASED_L2,
        smooth.SMOOTH_ECE,
        kuiper.KUIPER,
        kuiper.KUIPER_P,
        *means.BRIER,
        *means.LOG_LOSS,
        *means.MULTICLASS,
        corp.MCB,
        corp.DSC,
        corp.UNC,
        *means.OE_RATIO,
        *regression.INTERCEPT,
        *regression.SLOPE,
        regression.SATURATED,
        *auc.AUC,
        aurc.AURC,
        ici.ICI,
        *means.SPIEGELHALTER,
    )
}

SPREADS = {
    f"{name}_sd": Metric(f"{name}_sd", pl.lit(None), (), grid="any", spread_of=metric)
    for name, metric in CATALOGUE.items()
    if metric.in_a_mean == "mean" and not name.endswith(("_low", "_high"))
}
"""Each figure's standard deviation between runs. One run has none."""

DEFAULT_METRICS = ("accuracy", "confidence", "ece", "ece_low", "ece_high", "noise_floor", "mce", "brier")
_TITLES = {
    "ece": "ECE",
    "auc": "AUC",
    "oe_ratio": "O/E ratio",
    "brier": "Brier score",
    "multiclass_brier": "multiclass Brier score",
}
WITH_INTERVALS = [name for name in CATALOGUE if f"{name}_low" in CATALOGUE]
COMPARABLE = [name for name, metric in CATALOGUE.items() if metric.comparison]


def metric_title(name: str) -> str:
    """A metric's name within a sentence."""
    return _TITLES.get(name, name.replace("_", " "))


def with_interval_names(name: str) -> list[str]:
    return [name, f"{name}_low", f"{name}_high"]


_RISK = [each for name in ("oe_ratio", "intercept", "slope", "auc") for each in with_interval_names(name)]
SETS = {"risk": [*_RISK, "ici", "brier"]}


def find_metrics(names: str | Sequence[str] | None) -> list[Metric]:
    """The metrics for some names, which may be one comma-separated string and may include a set such as "risk"."""
    asked = DEFAULT_METRICS if names is None else map(str.strip, names.split(",")) if isinstance(names, str) else names
    chosen = [name for each in asked for name in SETS.get(each, [each])]
    if not chosen:
        raise CalframeError(f"Name at least one metric of {quote_list(CATALOGUE, 60)}.")
    for name in chosen:
        if name not in CATALOGUE and name not in SPREADS:
            raise CalframeError(f"A metric must be one of {quote_list([*CATALOGUE, *SETS], 60)}, not {quote(name)}.")
    return [(CATALOGUE | SPREADS)[name] for name in dict.fromkeys(chosen)]


def find_comparable_metric(name: str) -> Metric:
    check_choice("The metric to compare on", name, COMPARABLE)
    return CATALOGUE[name]

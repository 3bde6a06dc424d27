"""Every metric, by name."""

from collections.abc import Sequence

from calframe.errors import CalframeError, check_choice, listed
from calframe.metrics import binned, corp, interval, kuiper, means, smooth
from calframe.metrics.metric import Metric

CATALOGUE = {
    metric.name: metric
    for metric in (
        means.ACCURACY,
        means.CONFIDENCE,
        binned.ECE,
        interval.ECE_LOW,
        interval.ECE_HIGH,
        interval.NOISE_FLOOR,
        interval.DIRECTION,
        binned.MCE,
        binned.MCE_COUNT,
        binned.L2,
        binned.DEBIASED_L2,
        smooth.SMOOTH_ECE,
        kuiper.KUIPER,
        kuiper.KUIPER_P,
        means.BRIER,
        means.LOG_LOSS,
        corp.MCB,
        corp.DSC,
        corp.UNC,
    )
}

DEFAULT_METRICS = ("accuracy", "confidence", "ece", "ece_low", "ece_high", "noise_floor", "mce", "brier")


def metrics_named(names: str | Sequence[str] | None) -> list[Metric]:
    chosen = (
        DEFAULT_METRICS
        if names is None
        else [name.strip() for name in names.split(",")]
        if isinstance(names, str)
        else names
    )
    if not chosen:
        raise CalframeError(f"Name at least one metric of {listed(CATALOGUE, 30)}.")
    for name in chosen:
        check_choice("A metric", name, list(CATALOGUE))
    return [CATALOGUE[name] for name in dict.fromkeys(chosen)]

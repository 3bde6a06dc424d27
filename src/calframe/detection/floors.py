"""A detector's ECE depends on the lowest score that was exported, so models must share it."""

from collections.abc import Mapping

from calframe.errors import option, shown, warn

_NOTICEABLE = 0.02


def warn_of_different_floors(lowest: Mapping[object, float]) -> None:
    if lowest and (highest := max(lowest.values())) - min(lowest.values()) > _NOTICEABLE:
        floors = ", ".join(f"{shown(name)} {score:.3g}" for name, score in list(lowest.items())[:6])
        warn(
            f"The models' lowest scores differ ({floors}), and many low scores make an ECE small. "
            f"To compare like with like, evaluate with {option('where', f'score >= {highest:.3g}')}."
        )

"""Does a part of the rows differ from its reference? Trends and the slice search share this test.

A difference of ECEs would not do: it moves whenever the mix of scores does. docs/departures.md gives the formulas.
"""

from calframe.metrics.departure.cells import DEPARTURE_SUMS, logit_dimension
from calframe.metrics.departure.departures import (
    CHI_SQUARED,
    P_BEYOND_TOLERANCE,
    P_VALUE,
    SHIFT_COLUMNS,
    TOLERANCE,
    check_tolerance,
    measure_departures,
    shift_with_interval,
)

__all__ = [
    "CHI_SQUARED",
    "DEPARTURE_SUMS",
    "P_BEYOND_TOLERANCE",
    "P_VALUE",
    "SHIFT_COLUMNS",
    "TOLERANCE",
    "check_tolerance",
    "logit_dimension",
    "measure_departures",
    "shift_with_interval",
]

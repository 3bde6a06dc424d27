"""Every recalibration method, by name."""

from calframe.recalibration.isotonic import ISOTONIC
from calframe.recalibration.platt import PLATT
from calframe.recalibration.temperature import TEMPERATURE

METHODS = {method.name: method for method in (TEMPERATURE, PLATT, ISOTONIC)}

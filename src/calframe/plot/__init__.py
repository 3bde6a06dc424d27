"""Altair charts of result tables. They need the ``plot`` extra."""

from calframe.messages.errors import missing_extra_error

try:
    from calframe.plot._comparison import comparison
    from calframe.plot._heatmap import heatmap
    from calframe.plot._reliability import reliability
    from calframe.plot._trend import trend
except ModuleNotFoundError as error:
    raise missing_extra_error("Drawing", "plot") from error

__all__ = ["comparison", "heatmap", "reliability", "trend"]

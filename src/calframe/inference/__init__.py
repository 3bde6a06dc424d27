"""Decisions drawn from figures: comparisons, gates, slices and thresholds."""

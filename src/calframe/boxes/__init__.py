"""Matching the boxes of detectors and trackers to the truth."""

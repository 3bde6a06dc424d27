"""The files of detectors and trackers."""

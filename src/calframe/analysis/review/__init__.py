"""The figures behind a report: `build.py` computes a `Review`."""

"""Since when calibration fails: `trend`."""

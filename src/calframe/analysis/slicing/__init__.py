"""Where calibration fails: `slices` and `find_slices`."""

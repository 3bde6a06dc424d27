"""Bin index, row checks, tally and curve, as lazy polars expressions."""

"""An evaluation and requests in, checked tallies out."""

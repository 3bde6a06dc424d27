"""Bins, row rules, the tally and its reduction: pure functions from LazyFrame to LazyFrame."""

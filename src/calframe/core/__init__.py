"""Bins, row rules, `tally` and `reduce`: pure functions from LazyFrame to LazyFrame."""

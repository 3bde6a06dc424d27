"""The design of the experiment behind a dump: which columns are its models, splits, runs, examples and clusters."""

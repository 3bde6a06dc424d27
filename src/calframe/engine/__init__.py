"""A Spec and a Dataset in, an Evaluation out: partitions, passes, progress, Dask, and explaining bad rows."""

"""Cut a dump into shards, tally each here or on Dask, and merge."""

"""A question a file: its public call, and the statistics that answer it."""

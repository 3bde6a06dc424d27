"""Reading files and frames as one table, and writing results safely."""

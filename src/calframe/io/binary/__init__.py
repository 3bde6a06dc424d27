"""Formats that store their types: Parquet, Arrow, NumPy, and the table formats built on them."""

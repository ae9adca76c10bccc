"""Parquet files, read a row group at a time."""

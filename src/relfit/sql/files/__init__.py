"""Bare paths, as in `FROM 'sales.csv'`, which relfit's reader reads in DuckDB's place."""

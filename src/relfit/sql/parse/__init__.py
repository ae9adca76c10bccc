"""What relfit adds to SQL's grammar. The queries inside are left for DuckDB to parse."""

"""The bridge to DuckDB: its connection, its syntax trees, its types and tables in memory."""

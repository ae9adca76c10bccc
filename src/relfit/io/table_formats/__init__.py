"""Delta Lake and Iceberg: folders with a log that says which of their rows are live."""

"""Delta Lake and Iceberg. Each format's library reads the log, and relfit reads the Parquet."""

"""Linear algebra on a model matrix that exists only as blocks of rows."""

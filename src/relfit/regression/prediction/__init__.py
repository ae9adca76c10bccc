"""A fit applied to new rows, in Python or as SQL."""

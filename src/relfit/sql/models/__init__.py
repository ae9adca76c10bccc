"""Models in SQL. They are fitted and asked by the same code as in Python."""

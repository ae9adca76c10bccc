"""The array engine: a rule as a graph of NumPy operations, with fusion and replay.

It takes selections, equality joins, common aggregates and UNION ALL. It gives DuckDB's answer or
raises `UnsupportedError`, and then DuckDB runs the rule.
"""

"""The array engine: runs a rule's plan on a back end, and replays what stays the same.

It gives DuckDB's answer or raises `UnsupportedError`, and then DuckDB runs the rule.
"""

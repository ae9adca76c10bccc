"""Sums over partitions that do not wait for stragglers.

`tolerant` places the copies and chooses each round's kind: `replicas`, or `coded` for a gradient
code of `relfit.coding`.
"""

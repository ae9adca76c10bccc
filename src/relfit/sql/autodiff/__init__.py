"""Reverse-mode differentiation of plans: from a rule's plan to the plan of its backward rule.

The gradient of a column is a column with the same rows, in which NULL stands for zero. So the
gradient of a gather is a sum by the rows that it took, and that of a sum is a gather. See Tang et
al., "Auto-Differentiation of Relational Computations for Very Large Scale Machine
Learning" (2023).
"""

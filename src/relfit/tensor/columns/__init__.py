"""Columns of numbers and of tensors, and choices of their rows."""

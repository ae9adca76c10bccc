"""Compiled kernels and matrix products for the processor."""

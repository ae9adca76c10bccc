"""Compiled kernels and matrix products for the processor."""

WORTH_COMPILING = 1 << 15
"""Below this many elements, loading Numba would cost more than it saves."""

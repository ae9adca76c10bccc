"""Compiled kernels and matrix products for the processor."""

WORTH_COMPILING = 1 << 15
"""Below this many elements, to compile a loop would cost more than it saves."""

"""Tools for Numba kernels: `jit` compiles them, and `simd` has vector instructions."""

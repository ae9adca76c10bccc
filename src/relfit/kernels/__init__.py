"""What Numba kernels are written with: `jit` compiles them, and `simd` has vector instructions."""

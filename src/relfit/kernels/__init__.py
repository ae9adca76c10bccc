"""Tools for Numba kernels: compiling them, keeping them on disk, and vector instructions."""

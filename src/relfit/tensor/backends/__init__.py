"""What runs tensor operations on whole columns: NumPy with Numba, or a trace to be replayed."""

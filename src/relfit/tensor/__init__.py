"""Vectors and matrices: their functions, and kernels over whole columns of them."""

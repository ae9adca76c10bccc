"""The tensor functions: their types, shapes, kernels and derivatives."""

"""Timing kernels against each other and against cuBLAS."""

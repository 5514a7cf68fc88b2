"""Numba kernels for CPU training and inference."""

"""Triton kernels for GPU training and inference."""

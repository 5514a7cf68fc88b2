"""Custom compute kernels: Numba for CPUs and Triton for GPUs."""

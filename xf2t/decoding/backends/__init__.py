"""Implementations of the decoder, beam search and sampler: reference PyTorch, Numba and Triton."""

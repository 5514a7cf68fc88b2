"""Process-level support for running models: devices, threads, CUDA graphs and sequence packing."""

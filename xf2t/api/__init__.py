"""The Python API that `xf2t` exports, which imports PyTorch and Ray only in the calls that need them."""

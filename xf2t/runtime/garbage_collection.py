"""Tuning of Python's cyclic garbage collector, for processes that xf2t starts itself."""

import gc


def raise_gc_threshold() -> None:
    """Make the cyclic garbage collector run less often in this process."""
    # At the default threshold, repeated traversals of PyTorch's objects take a sixth of a command's startup.
    gc.set_threshold(10_000)

"""The private PyTorch APIs that have no public equivalent in torch 2.11. No other module may use one.

`pyproject.toml` bounds the version of torch for them.
"""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

# `torch.foreach` replaces these once the minimum version of torch has it.
foreach_add_ = torch._foreach_add_
foreach_copy_ = torch._foreach_copy_
foreach_mul = torch._foreach_mul
foreach_mul_ = torch._foreach_mul_


def mark_rows_dynamic(tensor: Tensor) -> None:
    """Ask `torch.compile` not to specialize on the size of dimension 0 of `tensor`."""
    torch._dynamo.maybe_mark_dynamic(tensor, 0)


def configure_compiler(recompile_limit: int) -> AbstractContextManager[Any]:
    """Return a context that compiles floats as constants, in up to `recompile_limit` graphs a function."""
    return torch._dynamo.config.patch(recompile_limit=recompile_limit, specialize_float=True)

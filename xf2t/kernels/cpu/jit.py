"""The Numba compilation decorators and the scalar math that all CPU kernels use.

Each kernel makes one pass over memory where PyTorch makes several, and releases the GIL. Kernels process
rows independently, so a row's result is bitwise identical in any batch.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from xf2t.kernels.cpu.simd import maximum


def jit_compile(function: Callable[..., Any], fastmath: bool = True) -> Callable[..., Any]:
    """Return `function`, which takes contiguous arrays, compiled by Numba and cached on disk.

    `fastmath` assumes finite values, and allows sums to be reordered and vectorized.
    """
    # Without inlining, Numba keeps two builds of a callee that round differently: one runs in the process
    # that compiles, and the other in the processes that load the cache.
    dispatcher = numba.njit(function, nogil=True, fastmath=fastmath, error_model="numpy", forceinline=True)
    with suppress(RuntimeError):  # No cache directory is writable, so each process compiles for itself.
        dispatcher.enable_caching()
    return dispatcher


def jit_tensor_kernel(function: Callable[..., Any], fastmath: bool = True) -> Callable[..., Any]:
    """Return `jit_compile(function, fastmath)`, wrapped to accept CPU tensors for its array arguments."""
    dispatcher = jit_compile(function, fastmath)
    return lambda *args: dispatcher(
        *[_view_as_array(arg) if isinstance(arg, Tensor) else arg for arg in args]
    )


def _view_as_array(tensor: Tensor) -> ndarray:
    """Return a NumPy view of `tensor`. NumPy has no bf16, so bf16 bits are viewed as int16."""
    return (tensor.view(torch.int16) if tensor.dtype is torch.bfloat16 else tensor).numpy()


@numba.njit(inline="always")
def upcast_to_fp32(value: Any) -> float32:
    """Return `value` as fp32. An int16 is interpreted as the bits of a bf16."""
    if isinstance(value, np.int16):
        return np.int32(np.int32(value) << 16).view(float32)
    return float32(value)


@numba.njit(inline="always")
def downcast_like(value: float32, array: ndarray) -> Any:
    """Return `value` rounded to bf16 bits if `array` has dtype int16, and otherwise unchanged."""
    if isinstance(array.dtype.type(0), np.int16):
        return np.int16((float32(value).view(np.int32) + 0x8000) >> 16)
    return value


@numba.njit(fastmath=True, inline="always")
def exp(exponent: float32) -> float32:
    """Return e to the `exponent`, which is clamped to [-60, 60]. Unlike the C library's, it vectorizes."""
    # e^x = 2^n * e^r, with a Taylor polynomial for the small remainder r.
    exponent = -maximum(-maximum(exponent, float32(-60)), float32(-60))
    binary_exponent = np.floor(exponent * float32(1 / math.log(2)) + float32(0.5))
    remainder = exponent - binary_exponent * float32(math.log(2))
    series = float32(1 / 24) + remainder * (float32(1 / 120) + remainder * float32(1 / 720))
    series = float32(1) + remainder * (
        float32(1) + remainder * (float32(1 / 2) + remainder * (float32(1 / 6) + remainder * series))
    )
    return series * np.int32((np.int32(binary_exponent) + 127) << 23).view(float32)


@jit_compile
def reduce_max(values: ndarray) -> float32:
    """Return the maximum of the non-empty 1-D array `values`."""
    max_value = values[0]
    for index in range(len(values)):
        max_value = maximum(max_value, values[index])
    return max_value


@jit_compile
def log_sum_exp(values: ndarray, max_value: float32) -> float32:
    """Return log(sum(exp(values))), given the maximum `max_value` of the 1-D array `values`."""
    total = float32(0)
    for index in range(len(values)):
        total += exp(values[index] - max_value)
    return max_value + np.log(total)

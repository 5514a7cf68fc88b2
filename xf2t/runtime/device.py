"""Device capabilities, and the choice of precision and compilation that follows from them."""

import ctypes
import os
import platform
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from importlib.util import find_spec
from typing import Literal

import torch

from xf2t.errors import UserError
from xf2t.runtime.torch_internals import configure_compiler, mark_rows_dynamic

GPU_FRACTION_ENV_VAR = "XF2T_GPU_SHARE"
"""The environment variable that holds the fraction of a GPU allocated to an actor."""
_MIN_FLOPS_TO_COMPILE = 2e15
"""A workload of this size takes several times longer than its compilation."""
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
"""The `mallopt` parameters of glibc's malloc.h."""
_MAX_MMAP_THRESHOLD_BYTES = 32 << 20
"""The largest allocation that glibc can be configured to retain for reuse."""

_compilation_enabled = ContextVar("compilation_enabled", default=False)


def select_dtype(precision: Literal["auto", "fp32", "bf16"], device: torch.device) -> torch.dtype:
    """Return the floating-point dtype for `precision`. "auto" is bf16 if `device` supports it natively."""
    # fp16 is not an option, because T5's activations overflow it.
    if precision != "auto":
        return torch.bfloat16 if precision == "bf16" else torch.float32
    if device.type == "cuda":
        has_native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_native_bf16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if has_native_bf16 else torch.float32


def select_inference_dtype(
    precision: Literal["auto", "fp32", "bf16", "int8"], device: torch.device
) -> torch.dtype:
    """Return the decoding dtype for `precision`. "auto" is int8 if `device` is an x86 CPU with AVX2.

    Raise `UserError` if `precision` is "int8" and `device` does not support it.
    """
    supports_int8 = (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    )
    if precision != "int8":
        return torch.int8 if precision == "auto" and supports_int8 else select_dtype(precision, device)
    if not supports_int8:
        raise UserError(
            f"precision=int8 requires an x86 CPU with AVX2, and device '{device}' is not one. "
            "Use auto, fp32 or bf16."
        )
    return torch.int8


def can_train_in_int8(precision: Literal["auto", "fp32", "bf16"], device: torch.device) -> bool:
    """Return whether int8 may replace fp32 in training: `precision` is "auto" on an x86 CPU without bf16."""
    dtypes = select_dtype(precision, device), select_inference_dtype(precision, device)
    return dtypes == (torch.float32, torch.int8)


@cache
def retain_freed_memory() -> None:
    """Configure glibc's allocator to retain freed memory for reuse. Do nothing under another C library."""
    # By default, a large tensor's pages return to the OS, and the next step has to fault them in again.
    if platform.libc_ver()[0] == "glibc":
        sizes = {
            _M_TRIM_THRESHOLD: 1 << 30,
            _M_TOP_PAD: 64 << 20,
            _M_MMAP_THRESHOLD: _MAX_MMAP_THRESHOLD_BYTES,
        }
        for parameter, size in sizes.items():
            ctypes.CDLL(None).mallopt(parameter, size)


def get_gpu_fraction() -> float:
    """Return the fraction of its GPU that this process may use (1 by default)."""
    return float(os.environ.get(GPU_FRACTION_ENV_VAR, 1))


@cache
def has_compiler() -> bool:
    """Return whether a C++ compiler (`$CXX` or g++) is on the path."""
    return shutil.which(os.environ.get("CXX", "g++")) is not None


@cache
def supports_triton(device: torch.device) -> bool:
    """Return whether Triton kernels can run on `device`."""
    return (
        device.type == "cuda"
        and torch.cuda.get_device_capability(device) >= (8, 0)
        and find_spec("triton") is not None
        and has_compiler()  # Triton builds its launcher with the system compiler.
    )


def should_compile(flops: float, device: torch.device) -> bool:
    """Return whether a workload of `flops` operations on `device` amortizes the cost of `torch.compile`."""
    # On a CPU, Numba kernels replace the functions that would be compiled.
    return device.type == "cuda" and has_compiler() and flops > _MIN_FLOPS_TO_COMPILE


@contextmanager
def preserve_num_threads() -> Iterator[int]:
    """Yield PyTorch's intra-op thread count, and restore it on exit."""
    num_threads = torch.get_num_threads()
    try:
        yield num_threads
    finally:
        torch.set_num_threads(num_threads)


@contextmanager
def enable_compilation(enabled: bool) -> Iterator[None]:
    """Run `maybe_compile` functions through `torch.compile` inside this context, if `enabled`."""
    token = _compilation_enabled.set(enabled)
    try:
        yield
    finally:
        _compilation_enabled.reset(token)


def maybe_compile[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Wrap `function` so that it runs compiled inside `enable_compilation(True)`, and eagerly elsewhere.

    Dimension 0 is dynamic in each tensor argument that has as many rows as the first one.
    """
    # Matmuls gain nothing from compilation, so only the small functions between them are compiled.
    # That takes seconds, independent of the model's depth.
    get_compiled = cache(lambda: torch.compile(function, fullgraph=True))

    @wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not _compilation_enabled.get():
            return function(*args, **kwargs)
        tensors = [argument for argument in args if isinstance(argument, torch.Tensor)]
        for tensor in tensors:
            if tensor.shape[:1] == tensors[0].shape[:1]:
                mark_rows_dynamic(tensor)
        with configure_compiler(recompile_limit=64):
            return get_compiled()(*args, **kwargs)

    return wrapper

"""Int8 matrix multiplication, in two implementations whose results are bitwise identical.

oneDNN's setup takes longer than a small matmul, and with only AVX2 it also repacks the weight on every call.
It is therefore used only with AMX and for irregular output sizes, and a Numba kernel handles the rest.
"""

from collections.abc import Callable
from functools import partial

import numba
import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from xf2t.kernels.cpu.jit import jit_compile
from xf2t.kernels.cpu.simd import (
    HAS_AMX,
    HAS_VNNI,
    add_int8_dot_products,
    dequantize,
    hadamard_transform,
    load,
    maximum,
    prefetch,
    store,
)

Int8Matmul = Callable[[Tensor], Tensor]
"""Maps fp32 inputs [rows, in_features] to `inputs @ weight.T`, [rows, out_features], for a fixed weight."""

_MAX_LEVEL, _ZERO_POINT = 63, 64
"""Values use seven bits, because AVX2 accumulates products in 16 bits, and 4 * 127 * 63 just fits."""
_HADAMARD_SIZE = 64
"""Features are rotated in groups of this size, which preserves dot products and spreads the outliers of a
pretrained T5."""
_TILE_ROWS, _PANEL_COLUMNS = 4, 64 if HAS_VNNI else 16
"""The output tile whose accumulators fit in the registers."""
_CACHE_BLOCK_ROWS, _CACHE_BLOCK_COLUMNS = 64, 4096
_TRANSPOSE_TILE_ROWS = 64
"""The rows of a transposed matrix that are gathered at once, so that full cache lines are read."""


def quantize_matrix(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return the int8 values and the per-row scales of `weight` [out_features, in_features].

    The values are Hadamard-rotated, and the scales cancel the gain of that rotation on both operands.
    """
    quantized, scales = map(torch.from_numpy, _quantize_rows(weight.detach().numpy(), 1))
    return quantized.view(torch.int8) - _ZERO_POINT, scales / _HADAMARD_SIZE


def allocate_large_matrix(row_count: int, column_count: int) -> Tensor:
    """Return an uninitialized fp32 tensor of shape [row_count, column_count]."""
    # NumPy requests huge pages, which avoids most of the page faults of a large matrix.
    return torch.from_numpy(np.empty((row_count, column_count), float32))


def create_int8_matmul(quantized_weight: Tensor, scales: Tensor) -> Int8Matmul:
    """Return the fastest matmul on this CPU for a `quantized_weight` and `scales` from `quantize_matrix`."""
    use_onednn = HAS_AMX or len(quantized_weight) % _PANEL_COLUMNS
    return (OneDnnInt8Matmul if use_onednn else NumbaInt8Matmul)(quantized_weight, scales)


class OneDnnInt8Matmul:
    """An `Int8Matmul` that calls oneDNN, for any number of output features."""

    def __init__(self, quantized_weight: Tensor, scales: Tensor) -> None:
        self._out_features = len(quantized_weight)
        self._weight_blocks = [
            (
                torch.ops.onednn.qlinear_prepack(block, None),
                block_scales,
                torch.zeros_like(block_scales, dtype=torch.long),
            )
            for block, block_scales in zip(
                quantized_weight.split(_CACHE_BLOCK_COLUMNS), scales.split(_CACHE_BLOCK_COLUMNS), strict=True
            )
        ]

    def __call__(self, inputs: Tensor) -> Tensor:
        # oneDNN creates a primitive for each row count, which takes longer than multiplying padding rows.
        quantized, row_scales = map(torch.from_numpy, _quantize_rows(inputs.numpy(), 16))
        output = torch.empty(len(quantized), self._out_features)
        for block, output_block in zip(
            self._weight_blocks, output.split(_CACHE_BLOCK_COLUMNS, 1), strict=True
        ):
            unscaled = torch.ops.onednn.qlinear_pointwise.default(
                quantized, 1.0, _ZERO_POINT, *block, None, 1.0, 0, torch.float32, "none", [], ""
            )
            torch.mul(unscaled, row_scales[:, None], out=output_block)
        return output[: len(inputs)]


class NumbaInt8Matmul:
    """An `Int8Matmul` that calls the Numba kernel. `out_features` must be a multiple of `_PANEL_COLUMNS`."""

    def __init__(self, quantized_weight: Tensor, scales: Tensor) -> None:
        self._packed_weight = *_pack_panels(quantized_weight.numpy()), scales.numpy()
        self._out_features = len(quantized_weight)

    def __call__(self, inputs: Tensor) -> Tensor:
        output = allocate_large_matrix(len(inputs) + -len(inputs) % _TILE_ROWS, self._out_features)
        _multiply_panels(inputs.numpy(), *self._packed_weight, output.numpy())
        return output[: len(inputs)]


@partial(jit_compile, fastmath=False)  # Every inlined copy must round identically.
def _quantize_rows(matrix: ndarray, row_multiple: int) -> tuple[ndarray, ndarray]:
    """Return the Hadamard-rotated rows of `matrix` as uint8 around `_ZERO_POINT`, and each row's scale.

    The row count is padded to a multiple of `row_multiple`, with undefined values and a scale of 0.
    """
    row_count = len(matrix) + -len(matrix) % row_multiple
    column_count = matrix.shape[1] + -matrix.shape[1] % _HADAMARD_SIZE
    quantized, scales = np.empty((row_count, column_count), np.uint8), np.zeros(row_count, float32)
    is_transposed = matrix.strides[0] < matrix.strides[1]
    # The 16 extra columns keep the rows of the tile from mapping to the same cache sets.
    tile = np.zeros((_TRANSPOSE_TILE_ROWS if is_transposed else 1, column_count + 16), float32)
    rotated = np.empty(column_count, float32)
    for row in range(len(matrix)):
        padded_row = tile[row % len(tile)]
        if not is_transposed:
            for column in range(matrix.shape[1]):
                padded_row[column] = matrix[row, column]
        elif row % _TRANSPOSE_TILE_ROWS == 0:
            _copy_transposed_rows(matrix[row : row + _TRANSPOSE_TILE_ROWS], tile)
        for group in range(column_count // _HADAMARD_SIZE):
            store(rotated, group, hadamard_transform(load(padded_row, group, _HADAMARD_SIZE)))
        abs_max = float32(1e-15)
        for column in range(column_count):
            abs_max = maximum(abs_max, abs(rotated[column]))
        scales[row], inverse_scale = abs_max / float32(_MAX_LEVEL), float32(_MAX_LEVEL) / abs_max
        for column in range(column_count):
            quantized[row, column] = np.int32(rotated[column] * inverse_scale + float32(_ZERO_POINT + 0.5))
    return quantized, scales


@numba.njit(inline="always")
def _copy_transposed_rows(rows: ndarray, tile: ndarray) -> None:
    """Copy the column-major `rows` into the row-major `tile`."""
    for column in range(rows.shape[1]):
        for row in range(0, _TRANSPOSE_TILE_ROWS, 16):
            prefetch(rows, (column + 16) * (rows.strides[1] // rows.itemsize) + row, 1)
        for row in range(len(rows)):
            tile[row, column] = rows[row, column]


@jit_compile
def _pack_panels(quantized_weight: ndarray) -> tuple[ndarray, ndarray]:
    """Return `quantized_weight` as int32 [panels, in_features / 4, _PANEL_COLUMNS], with 4 bytes per word.

    Also return the offset of each output feature that cancels the `_ZERO_POINT` of the inputs.
    """
    words, offsets = quantized_weight.view(np.int32), np.empty(len(quantized_weight), np.int32)
    panels = np.empty((len(quantized_weight) // _PANEL_COLUMNS, words.shape[1], _PANEL_COLUMNS), np.int32)
    for panel in range(len(panels)):
        panel_words = words[panel * _PANEL_COLUMNS :]
        for word in range(words.shape[1]):
            for column in range(_PANEL_COLUMNS):
                panels[panel, word, column] = panel_words[column, word]
    for column in range(len(quantized_weight)):
        total = np.int32(0)
        for index in range(quantized_weight.shape[1]):
            total = np.int32(total + quantized_weight[column, index])
        offsets[column] = -_ZERO_POINT * total
    return panels, offsets


@partial(jit_compile, fastmath=False)
def _multiply_panels(
    inputs: ndarray, panels: ndarray, offsets: ndarray, scales: ndarray, output: ndarray
) -> None:
    """Quantize `inputs` and multiply them by `panels` into `output`, four rows by one panel at a time."""
    panel_count, word_count, _ = panels.shape
    quantized, row_scales = _quantize_rows(inputs, _TILE_ROWS)
    words = quantized.view(np.int32)
    for block_start in range(0, len(words), _CACHE_BLOCK_ROWS):
        for panel in range(panel_count):
            for tile_start in range(
                block_start, min(block_start + _CACHE_BLOCK_ROWS, len(words)), _TILE_ROWS
            ):
                tile = words[tile_start:]
                sums0 = sums1 = sums2 = sums3 = load(offsets, panel, _PANEL_COLUMNS)
                for word_pair in range(word_count // 2):
                    low, high, panel_start = 2 * word_pair, 2 * word_pair + 1, panel * word_count
                    weights = (
                        load(panels, panel_start + low, _PANEL_COLUMNS),
                        load(panels, panel_start + high, _PANEL_COLUMNS),
                    )
                    sums0 = add_int8_dot_products(sums0, (tile[0, low], tile[0, high]), weights)
                    sums1 = add_int8_dot_products(sums1, (tile[1, low], tile[1, high]), weights)
                    sums2 = add_int8_dot_products(sums2, (tile[2, low], tile[2, high]), weights)
                    sums3 = add_int8_dot_products(sums3, (tile[3, low], tile[3, high]), weights)
                for row, sums in enumerate((sums0, sums1, sums2, sums3), tile_start):
                    values = dequantize(sums, load(scales, panel, _PANEL_COLUMNS), row_scales[row])
                    store(output, row * panel_count + panel, values)

"""Int8 linear layers, for decoding and policy-gradient training on x86 CPUs.

Integer matmuls are exact and each token has its own quantization scale, so an output does not depend on its
batch. Without that, a difference in the last bit could flip a rounding and change the generated text.
"""

from typing import Any

import torch
from torch import Tensor, nn

from xf2t.kernels.cpu.int8_gemm import Int8Matmul, allocate_large_matrix, create_int8_matmul, quantize_matrix
from xf2t.models.layers import Linear
from xf2t.runtime.thread_pool import parallel_map

_GRADIENT_CHUNK_SIZE = 2048
"""The output features per matmul in the backward pass. More would not fit in the CPU cache."""


def convert_to_int8(model: nn.Module) -> None:
    """Replace each `Linear` of `model` by an int8 layer, which is trainable if its weight requires grad."""
    names = [name for name, module in model.named_modules() if isinstance(module, Linear)]
    weights = [model.get_parameter(f"{name}.weight") for name in names]
    for name, layer in zip(names, parallel_map(_create_int8_linear, weights), strict=True):
        model.set_submodule(name, layer)


def _create_int8_linear(weight: Tensor) -> nn.Module:
    return _TrainableInt8Linear(weight) if weight.requires_grad else _Int8Linear(weight)


def _create_matmul(matrix: Tensor) -> Int8Matmul:
    """Quantize `matrix`, and return the function that maps `inputs` to `inputs @ matrix.T`."""
    return create_int8_matmul(*quantize_matrix(matrix))


class _Int8Linear(nn.Module):
    """An inference-only linear layer that stores `weight` quantized."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.matmul = _create_matmul(weight)

    def forward(self, hidden_states: Tensor) -> Tensor:
        return self.matmul(hidden_states)


class _TrainableInt8Linear(_Int8Linear):
    """An int8 linear layer that passes its gradient straight through to the fp32 `weight`."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__(weight)
        self.weight = weight
        self.transposed_matmuls = [_create_matmul(chunk.T) for chunk in weight.split(_GRADIENT_CHUNK_SIZE)]

    def forward(self, hidden_states: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return _Int8LinearFunction.apply(hidden_states, self.weight, self)
        return self.matmul(hidden_states)


class _Int8LinearFunction(torch.autograd.Function):
    """A linear projection whose forward and backward matmuls all run in int8."""

    @staticmethod
    def forward(ctx: Any, hidden_states: Tensor, _weight: Tensor, layer: _TrainableInt8Linear) -> Tensor:
        ctx.save_for_backward(hidden_states)
        ctx.transposed_matmuls = layer.transposed_matmuls
        return layer.matmul(hidden_states)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        [hidden_states], [grad_output] = ctx.saved_tensors, grad_outputs
        multiply_by_input, grad_input = _create_matmul(hidden_states.T), torch.zeros_like(hidden_states)
        grad_weight = allocate_large_matrix(grad_output.shape[1], hidden_states.shape[1])
        for multiply_by_weight, grad_output_chunk, grad_weight_chunk in zip(
            ctx.transposed_matmuls,
            grad_output.split(_GRADIENT_CHUNK_SIZE, 1),
            grad_weight.split(_GRADIENT_CHUNK_SIZE),
            strict=True,
        ):
            # The chunk is read twice, the second time transposed, so copy it into the CPU cache first.
            grad_output_chunk = grad_output_chunk.contiguous()
            grad_input += multiply_by_weight(grad_output_chunk)
            grad_weight_chunk.copy_(multiply_by_input(grad_output_chunk.T))
        return grad_input, grad_weight, None

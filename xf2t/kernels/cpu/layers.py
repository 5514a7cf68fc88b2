"""CPU implementations of T5's non-matmul layers: RMSNorm, gated GELU, dropout and cross-entropy."""

import math
from collections.abc import Callable, Sequence
from contextvars import Context, ContextVar
from typing import Any

import numba
import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from xf2t.kernels.cpu.jit import (
    downcast_like,
    exp,
    jit_tensor_kernel,
    log_sum_exp,
    reduce_max,
    upcast_to_fp32,
)
from xf2t.runtime.thread_pool import parallel_map

_GELU_LINEAR = math.sqrt(8 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR
"""The tanh approximation of GELU equals x * sigmoid(linear * x + cubic * x^3), which is several times
faster to compute."""

_dropout_generator: ContextVar[torch.Generator | None] = ContextVar("dropout_generator", default=None)


class _FusedFunction(torch.autograd.Function):
    @classmethod
    def run(cls, *inputs: Any) -> Any:
        """Return `apply(*inputs)`, bypassing the overhead of autograd if gradients are disabled."""
        return (cls.apply if torch.is_grad_enabled() else cls.forward)(*inputs)


class FusedAddRMSNorm(_FusedFunction):
    """Residual addition and RMS normalization in one pass."""

    @staticmethod
    def forward(
        residual: Tensor, hidden_states: Tensor, weight: Tensor, epsilon: float
    ) -> tuple[Tensor, Tensor]:
        """Return `residual + hidden_states` in fp32, and its RMSNorm in the dtype of `hidden_states`."""
        new_residual, output = torch.empty_like(residual), torch.empty_like(hidden_states)
        _add_rms_norm_forward(residual, hidden_states, weight, epsilon, new_residual, output)
        return new_residual, output

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        _, _, weight, ctx.epsilon = inputs
        ctx.save_for_backward(output[0], weight)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        new_residual, weight = ctx.saved_tensors
        grad_new_residual, grad_output = (grad.contiguous() for grad in grad_outputs)
        grad_inputs = torch.empty_like(new_residual), torch.empty_like(grad_output), torch.zeros_like(weight)
        _add_rms_norm_backward(
            new_residual, weight, ctx.epsilon, grad_new_residual, grad_output, *grad_inputs
        )
        return *grad_inputs, None


class FusedGatedGelu(_FusedFunction):
    """Gated GELU in one pass."""

    @staticmethod
    def forward(hidden_states: Tensor) -> Tensor:
        """Return `gelu(gates) * values`. `hidden_states` [tokens, 2 * d_ff] holds gates, then values."""
        output = hidden_states.new_empty(hidden_states.shape[0], hidden_states.shape[1] // 2)
        _gated_gelu_forward(hidden_states, output)
        return output

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> Tensor:
        [hidden_states] = ctx.saved_tensors
        grad_input = torch.empty_like(hidden_states)
        _gated_gelu_backward(hidden_states, grad_outputs[0].contiguous(), grad_input)
        return grad_input


class FusedCrossEntropy(torch.autograd.Function):
    """Cross-entropy that allocates no tensor of the size of the logits, where PyTorch allocates six.

    The backward pass overwrites the logits with their gradient.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, label_smoothing: float) -> Tensor:
        """Return the fp32 loss of each row of `logits` [tokens, vocab_size] against `labels` [tokens]."""
        assert labels.max() < logits.shape[1], "labels must be below vocab_size: the kernels check no bounds."
        losses, log_normalizers = torch.empty(len(labels)), torch.empty(len(labels))
        _cross_entropy_forward(logits, labels, float32(label_smoothing), losses, log_normalizers)
        ctx.save_for_backward(logits, labels, log_normalizers)
        ctx.label_smoothing = float32(label_smoothing)
        return losses

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        logits, labels, log_normalizers = ctx.saved_tensors
        _cross_entropy_backward(
            logits, labels, ctx.label_smoothing, log_normalizers, grad_outputs[0].contiguous()
        )
        return logits, None, None


def apply_dropout(values: Tensor, probability: float) -> Tensor:
    """Return `values` with inverted dropout. Inside `parallel_map_seeded`, use the batch's generator."""
    if not probability:
        return values
    mask = torch.empty_like(values).bernoulli_(1 - probability, generator=_dropout_generator.get())
    return values * mask.div_(1 - probability)


def parallel_map_seeded[Batch, Result](
    function: Callable[[Batch], Result], batches: Sequence[Batch]
) -> list[Result]:
    """Return `parallel_map(function, batches)`, with a separate dropout generator for each batch."""
    # Threads that shared PyTorch's global generator would draw from it in a nondeterministic order.
    seeds = torch.randint(1 << 32, [len(batches)]).tolist()

    def process_batch(index: int) -> Result:
        _dropout_generator.set(torch.Generator().manual_seed(seeds[index]))
        return function(batches[index])

    return parallel_map(lambda index: Context().run(process_batch, index), range(len(batches)))


@numba.njit(fastmath=True, inline="always")
def _compute_inverse_rms(matrix: ndarray, row: int, epsilon: float) -> float32:
    sum_of_squares = float32(0)
    for index in range(matrix.shape[1]):
        sum_of_squares += matrix[row, index] * matrix[row, index]
    return float32(1 / math.sqrt(sum_of_squares / matrix.shape[1] + epsilon))


@jit_tensor_kernel
def _add_rms_norm_forward(
    residual: ndarray, hidden_states: ndarray, weight: ndarray, epsilon: float,
    new_residual: ndarray, output: ndarray,
) -> None:  # fmt: skip
    for row in range(len(residual)):
        for index in range(len(weight)):
            new_residual[row, index] = residual[row, index] + upcast_to_fp32(hidden_states[row, index])
        inverse_rms = _compute_inverse_rms(new_residual, row, epsilon)
        for index in range(len(weight)):
            output[row, index] = downcast_like(new_residual[row, index] * inverse_rms * weight[index], output)


@jit_tensor_kernel
def _add_rms_norm_backward(
    new_residual: ndarray, weight: ndarray, epsilon: float, grad_new_residual: ndarray, grad_output: ndarray,
    grad_residual: ndarray, grad_hidden_states: ndarray, grad_weight: ndarray,
) -> None:  # fmt: skip
    for row in range(len(new_residual)):
        inverse_rms, projection = _compute_inverse_rms(new_residual, row, epsilon), float32(0)
        for index in range(len(weight)):
            weight_term = upcast_to_fp32(grad_output[row, index]) * new_residual[row, index] * inverse_rms
            grad_weight[index] += weight_term
            projection += weight_term * weight[index]
        projection *= inverse_rms / float32(len(weight))
        for index in range(len(weight)):
            orthogonal = (
                upcast_to_fp32(grad_output[row, index]) * weight[index]
                - projection * new_residual[row, index]
            )
            grad_residual[row, index] = grad = grad_new_residual[row, index] + inverse_rms * orthogonal
            grad_hidden_states[row, index] = downcast_like(grad, grad_hidden_states)


@numba.njit(fastmath=True, inline="always")
def _compute_gelu_exponential(gate: float32) -> float32:
    """Return the term `t` for which gelu(gate) = gate / (1 + t)."""
    return exp(-gate * (float32(_GELU_LINEAR) + float32(_GELU_CUBIC) * gate * gate))


@jit_tensor_kernel
def _gated_gelu_forward(hidden_states: ndarray, output: ndarray) -> None:
    d_ff = output.shape[1]
    for row in range(len(output)):
        gates, values = hidden_states[row, :d_ff], hidden_states[row, d_ff:]
        for index in range(d_ff):
            gate = upcast_to_fp32(gates[index])
            activation = gate * upcast_to_fp32(values[index]) / (float32(1) + _compute_gelu_exponential(gate))
            output[row, index] = downcast_like(activation, output)


@jit_tensor_kernel
def _gated_gelu_backward(hidden_states: ndarray, grad_output: ndarray, grad_input: ndarray) -> None:
    d_ff = grad_output.shape[1]
    for row in range(len(grad_output)):
        gates, values = hidden_states[row, :d_ff], hidden_states[row, d_ff:]
        grad_gates, grad_values = grad_input[row, :d_ff], grad_input[row, d_ff:]
        for index in range(d_ff):
            gate = upcast_to_fp32(gates[index])
            exponential = _compute_gelu_exponential(gate)
            sigmoid = float32(1) / (float32(1) + exponential)
            grad = upcast_to_fp32(grad_output[row, index]) * sigmoid
            log_sigmoid_derivative = (float32(_GELU_LINEAR) + float32(3 * _GELU_CUBIC) * gate * gate) * (
                exponential * sigmoid
            )
            grad_gates[index] = downcast_like(
                grad * upcast_to_fp32(values[index]) * (float32(1) + gate * log_sigmoid_derivative),
                grad_input,
            )
            grad_values[index] = downcast_like(grad * gate, grad_input)


@jit_tensor_kernel
def _cross_entropy_forward(
    logits: ndarray, labels: ndarray, smoothing: float32, losses: ndarray, log_normalizers: ndarray
) -> None:
    row_logits = np.empty(logits.shape[1], float32)
    for row, label in enumerate(labels):
        total = float32(0)
        for token_id in range(len(row_logits)):
            row_logits[token_id] = upcast_to_fp32(logits[row, token_id])
            total += row_logits[token_id]
        log_normalizers[row] = log_sum_exp(row_logits, reduce_max(row_logits))
        losses[row] = (
            log_normalizers[row] - (1 - smoothing) * row_logits[label] - smoothing * total / len(row_logits)
        )


@jit_tensor_kernel
def _cross_entropy_backward(
    logits: ndarray, labels: ndarray, smoothing: float32, log_normalizers: ndarray, grad_losses: ndarray
) -> None:
    """Overwrite `logits` with their gradient."""
    probabilities, uniform_target = np.empty(logits.shape[1], float32), smoothing / float32(logits.shape[1])
    for row, label in enumerate(labels):
        row_logits, log_normalizer, grad_loss = logits[row], log_normalizers[row], grad_losses[row]
        for token_id in range(len(row_logits)):
            probabilities[token_id] = exp(upcast_to_fp32(row_logits[token_id]) - log_normalizer)
        probabilities[label] -= 1 - smoothing
        for token_id in range(len(row_logits)):
            row_logits[token_id] = downcast_like(
                grad_loss * (probabilities[token_id] - uniform_target), logits
            )

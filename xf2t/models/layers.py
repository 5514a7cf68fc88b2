"""The layers of a T5 block, which compute in the dtype of their input whatever that of their weights."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xf2t.kernels.cpu.layers import FusedAddRMSNorm, FusedGatedGelu, apply_dropout
from xf2t.runtime.device import maybe_compile


class Linear(nn.Module):
    """A linear layer with no bias and an uninitialized weight."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(out_features, in_features))

    def forward(self, hidden_states: Tensor) -> Tensor:
        """Project `hidden_states` [tokens, in_features] to [tokens, out_features]."""
        return F.linear(hidden_states, self.weight.to(hidden_states.dtype))


class AddRMSNorm(nn.Module):
    """Dropout, residual addition and RMS normalization in one layer."""

    def __init__(self, d_model: int, epsilon: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(d_model))
        self.epsilon = epsilon

    def forward(self, residual: Tensor, hidden_states: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
        """Add `hidden_states` to the fp32 `residual`, both [tokens, d_model].

        Return the new residual, and its normalization in the dtype of `hidden_states`.
        """
        if residual.is_cpu:
            return FusedAddRMSNorm.run(
                residual, apply_dropout(hidden_states, dropout), self.weight, self.epsilon
            )
        return _add_rms_norm(residual, hidden_states, self.weight, self.epsilon, dropout)


@maybe_compile
def _add_rms_norm(
    residual: Tensor, hidden_states: Tensor, weight: Tensor, epsilon: float, dropout: float
) -> tuple[Tensor, Tensor]:
    residual = residual + F.dropout(hidden_states, dropout)
    return residual, F.rms_norm(residual, weight.shape, weight, epsilon).to(hidden_states.dtype)


class Activation(nn.Module):
    """The gated GELU of T5 1.1, Flan-T5 and mT5, or the ReLU of the original T5, followed by dropout."""

    def __init__(self, is_gated: bool) -> None:
        super().__init__()
        self.is_gated = is_gated

    def forward(self, hidden_states: Tensor, dropout: float) -> Tensor:
        """Return [tokens, d_ff]. If gated, `hidden_states` is [tokens, 2 * d_ff]: gates, then values."""
        if hidden_states.is_cpu:
            activations = FusedGatedGelu.run(hidden_states) if self.is_gated else hidden_states.relu()
            return apply_dropout(activations, dropout)
        return _apply_activation(hidden_states, self.is_gated, dropout)


@maybe_compile
def _apply_activation(hidden_states: Tensor, is_gated: bool, dropout: float) -> Tensor:
    if not is_gated:
        return F.dropout(hidden_states.relu(), dropout)
    gate, value = hidden_states.chunk(2, -1)
    return F.dropout(F.gelu(gate, approximate="tanh") * value, dropout)


class RelativePositionBias(nn.Module):
    """T5's attention bias per head and distance bucket. Buckets are exact when near, logarithmic when far."""

    buckets: Tensor
    """[2 * max_distance + 1]: the bucket of each distance from query to key."""

    def __init__(self, num_heads: int, num_buckets: int, max_distance: int, bidirectional: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(num_buckets, num_heads))
        relative_positions = torch.arange(-max_distance, max_distance + 1)
        distances = relative_positions.abs()
        buckets_per_side = num_buckets // 2 if bidirectional else num_buckets
        max_exact = buckets_per_side // 2
        log_ratios = (distances.clamp(min=1) / max_exact).log() / math.log(max_distance / max_exact)
        log_buckets = max_exact + (log_ratios * (buckets_per_side - max_exact)).long()
        buckets = distances.where(distances < max_exact, log_buckets.clamp(max=buckets_per_side - 1))
        side_offsets = (relative_positions > 0) * (num_buckets - buckets_per_side)
        self.register_buffer("buckets", buckets + side_offsets, persistent=False)

    def forward(self) -> Tensor:
        """Return the bias as [num_heads, 2 * max_distance + 1]. Longer distances use the outer columns."""
        return F.embedding(self.buckets, self.weight).T.contiguous()

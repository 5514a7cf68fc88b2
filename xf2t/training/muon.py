"""The Muon optimizer, which orthogonalizes the momentum of all matrices of one shape as one batch."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from xf2t.runtime.torch_internals import foreach_add_, foreach_mul_

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (8.009, -21.858, 15.362), (3.910, -2.823, 0.525), (3.285, -2.415, 0.485)
"""Each iteration's linear, cubic and quintic coefficient, from Polar Express (Amsel et al., 2025).

Together they map singular values from [0.005, 1] into [0.4, 1.6], which is accurate enough for an update.
"""


class Muon(torch.optim.Optimizer):
    """Muon for the parameter groups whose `matrices` key is true, and AdamW for the others.

    Muon's update is scaled to the RMS of AdamW's, so that both accept the same learning rates.
    """

    def __init__(
        self, parameter_groups: Iterable[dict[str, Any]], betas: tuple[float, float], dtype: torch.dtype
    ) -> None:
        """Use `betas` for AdamW, and `dtype` for the Newton-Schulz iterations."""
        super().__init__(parameter_groups, {"betas": betas})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update every parameter group. `closure` is ignored."""
        for group in self.param_groups:
            (self._step_muon if group["matrices"] else self._step_adamw)(group)

    def _step_muon(self, group: dict[str, Any]) -> None:
        parameters_by_shape = defaultdict(list)
        for parameter in group["params"]:
            parameters_by_shape[parameter.shape].append(parameter)
        foreach_mul_(group["params"], 1 - group["lr"] * group["weight_decay"])
        for shape, parameters in parameters_by_shape.items():
            gradients = torch.stack([parameter.grad for parameter in parameters])
            # The first parameter of each shape holds the stacked momentum of all of them.
            momentum = self._get_state(parameters[0], "momentum", gradients).lerp_(gradients, 1 - _MOMENTUM)
            updates = orthogonalize_matrices(gradients.lerp_(momentum, _MOMENTUM).to(self._dtype))
            foreach_add_(
                parameters, gradients.copy_(updates).unbind(), alpha=-0.2 * max(shape) ** 0.5 * group["lr"]
            )

    def _step_adamw(self, group: dict[str, Any]) -> None:
        parameters = group["params"]
        # Checkpoints store `exp_avg`, `exp_avg_sq` and `step` under the keys "mean", "square" and "count".
        adamw(
            parameters,
            [parameter.grad for parameter in parameters],
            [self._get_state(parameter, "mean", parameter) for parameter in parameters],
            [self._get_state(parameter, "square", parameter) for parameter in parameters],
            [],
            [self._get_state(parameter, "count", parameter.view(-1)[0]) for parameter in parameters],
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )

    def _get_state(self, parameter: Tensor, key: str, template: Tensor) -> Tensor:
        """Return the state tensor `key` of `parameter`, initialized to zeros like `template` on first use."""
        if key not in self.state[parameter]:
            self.state[parameter][key] = torch.zeros_like(template)
        return self.state[parameter][key]


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Return `matrices` [batch, rows, columns] with singular values near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    gram = matrices @ matrices.mT
    # The Gram matrix's norm bounds the largest singular value more tightly than the matrix's own norm.
    bound = gram.norm(dim=(1, 2), keepdim=True).clamp(min=1e-24)
    factor = _evaluate_polynomial(gram.div_(bound), *_NEWTON_SCHULZ_COEFFICIENTS[0])
    # Iterating on the Gram matrix alone is cheaper for wide matrices, but unstable in bf16.
    if matrices.dtype == torch.float32 and matrices.shape[2] >= 2 * matrices.shape[1]:
        transform = factor * bound.rsqrt()
        for coefficients in _NEWTON_SCHULZ_COEFFICIENTS[1:]:
            gram = factor @ gram @ factor
            factor = _evaluate_polynomial(gram, *coefficients)
            transform = factor @ transform
        return transform @ matrices
    matrices = (factor * bound.rsqrt()) @ matrices
    for coefficients in _NEWTON_SCHULZ_COEFFICIENTS[1:]:
        matrices = _evaluate_polynomial(matrices @ matrices.mT, *coefficients) @ matrices
    return matrices


def _evaluate_polynomial(gram: Tensor, linear: float, cubic: float, quintic: float) -> Tensor:
    """Return `linear * I + cubic * gram + quintic * gram @ gram`, the left factor of one iteration."""
    factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
    factor.diagonal(dim1=1, dim2=2).add_(linear)
    return factor

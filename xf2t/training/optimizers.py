"""The optimizer factory and the learning rate schedule."""

import torch

from xf2t.config.training import TrainConfig
from xf2t.models.t5 import T5
from xf2t.training.muon import Muon

_ADAM_BETAS = 0.9, 0.98


def create_optimizer(model: T5, config: TrainConfig) -> torch.optim.Optimizer:
    """Return the optimizer that `config.optimizer` names, with two parameter groups.

    The first holds the blocks' weight matrices. The second holds the embeddings, norms and position biases.
    """
    matrices: list[torch.Tensor] = []
    other_parameters: list[torch.Tensor] = []
    for name, parameter in model.named_parameters():
        (matrices if ".blocks." in name and parameter.ndim == 2 else other_parameters).append(parameter)
    matrix_lr, embedding_lr = get_learning_rates(config, step=1)
    groups = [
        {"params": matrices, "lr": matrix_lr, "weight_decay": config.weight_decay, "matrices": True},
        {"params": other_parameters, "lr": embedding_lr, "weight_decay": 0.0, "matrices": False},
    ]
    match config.optimizer:
        case "muon":
            return Muon(groups, _ADAM_BETAS, model.dtype)
        case "adamw":
            return torch.optim.AdamW(groups, betas=_ADAM_BETAS, fused=True)
        case "adafactor":
            from xf2t.training.adafactor import create_adafactor  # Importing transformers takes seconds.

            return create_adafactor(groups)


def get_learning_rates(config: TrainConfig, step: int) -> tuple[float, float]:
    """Return the (matrix, embedding) learning rates at the 1-based `step`, by warmup-stable-decay."""
    warmup_factor = step / max(config.warmup_steps, 1)
    decay_factor = (config.step_count + 1 - step) / max(config.step_count * config.decay_share, 1)
    factor = min(warmup_factor, 1.0, decay_factor)
    return factor * config.learning_rate, factor * (config.embedding_rate or config.learning_rate)

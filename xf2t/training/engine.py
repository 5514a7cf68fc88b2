"""The training engine interface (backward pass, optimizer step, checkpoint), and its single-process form."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn

MAX_GRADIENT_NORM = 1.0
_STATE_FILE = "state.pt"


class Engine(Protocol):
    """Updates the weights of `module` with `optimizer`, and saves and restores both."""

    module: nn.Module
    optimizer: torch.optim.Optimizer

    def backward_and_step(self, loss: Tensor) -> None:
        """Backpropagate `loss`, average and clip the ranks' gradients, and take one optimizer step."""

    def gather_parameters(self) -> AbstractContextManager[Any]:
        """Return a context manager within which every rank holds the unsharded parameters."""

    def save_checkpoint(self, directory: Path) -> None:
        """Write this rank's weights and optimizer state to `directory`."""

    def load_checkpoint(self, directory: Path) -> None:
        """Restore the weights and optimizer state from `directory`, which holds every rank's files."""


class SingleProcessEngine:
    """The `Engine` for one worker, in plain PyTorch."""

    def __init__(self, module: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.module, self.optimizer = module, optimizer
        register_gradient_clipping(optimizer)

    def backward_and_step(self, loss: Tensor) -> None:
        """Backpropagate `loss`, take one optimizer step, and clear the gradients."""
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def gather_parameters(self) -> AbstractContextManager[Any]:
        """Return a no-op context manager, since the parameters are not sharded."""
        return nullcontext()

    def save_checkpoint(self, directory: Path) -> None:
        """Write the module's and the optimizer's state dicts to `directory`."""
        state = {"module": self.module.state_dict(), "optimizer": self.optimizer.state_dict()}
        torch.save(state, directory / _STATE_FILE)

    def load_checkpoint(self, directory: Path) -> None:
        """Restore the module and the optimizer from `directory`."""
        state = torch.load(directory / _STATE_FILE, map_location="cpu", weights_only=True)
        self.module.load_state_dict(state["module"])
        self.optimizer.load_state_dict(state["optimizer"])


def register_gradient_clipping(optimizer: torch.optim.Optimizer) -> None:
    """Make `optimizer` clip the global gradient norm to `MAX_GRADIENT_NORM` before every step."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]

    def clip_gradients(*_: Any) -> None:
        nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)

    optimizer.register_step_pre_hook(clip_gradients)

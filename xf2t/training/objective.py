"""The base class of training objectives, which define a training loss and a validation metric."""

from abc import ABC, abstractmethod

import numpy as np
from torch import Tensor, nn

from xf2t.training.checkpoint_migration import rename_legacy_keys
from xf2t.training.context import Metrics
from xf2t.training.dataset import Batch


class Objective(nn.Module, ABC):
    """A module that wraps the model and computes its loss. Checkpoints store this module's state dict."""

    def __init__(self) -> None:
        super().__init__()
        self.register_load_state_dict_pre_hook(rename_legacy_keys)

    @abstractmethod
    def forward(self, batch: Batch, local_indices: np.ndarray) -> Tensor:
        """Return the contribution of the examples at `local_indices` to the loss of the global `batch`.

        The contributions of all ranks sum to the batch's loss.
        """

    @abstractmethod
    def evaluate(self) -> tuple[float, Metrics]:
        """Return the validation metric, which is lower for a better model, and the metrics to log.

        Every rank must call this, and gets the same values.
        """

    def pop_metrics(self) -> Metrics:
        """Return and reset the training metrics accumulated since the last call."""
        return {}

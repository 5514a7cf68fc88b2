"""The training engine on DeepSpeed, for any number of workers and any ZeRO stage."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import deepspeed
import torch
from torch import Tensor, nn

from xf2t.errors import UserError
from xf2t.training.engine import MAX_GRADIENT_NORM, register_gradient_clipping

_CHECKPOINT_TAG = "zero"
_MAX_BUCKET_ELEMENTS = 50_000_000


class DeepSpeedEngine:
    """The data-parallel `Engine`, which shards training state according to `zero_stage`."""

    def __init__(self, module: nn.Module, optimizer: torch.optim.Optimizer, zero_stage: int) -> None:
        disable_shared_memory_op()
        # DeepSpeed allocates full buckets, 2 GB each by default, even for a small model.
        bucket_size = min(sum(parameter.numel() for parameter in module.parameters()), _MAX_BUCKET_ELEMENTS)
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "zero_optimization": {
                "stage": zero_stage,
                "reduce_bucket_size": bucket_size,
                "allgather_bucket_size": bucket_size,
            },
            # Stage 0 has unsharded gradients, so a hook clips them without DeepSpeed's GPU synchronization.
            "gradient_clipping": MAX_GRADIENT_NORM if zero_stage else 0.0,
        }
        if not zero_stage:
            register_gradient_clipping(optimizer)
        self._engine = deepspeed.initialize(model=module, optimizer=optimizer, config=config)[0]
        self.module: nn.Module = self._engine
        self.optimizer = optimizer

    def backward_and_step(self, loss: Tensor) -> None:
        """Backpropagate `loss`, average and clip the ranks' gradients, and take one optimizer step."""
        self._engine.backward(loss)
        self._engine.step()

    def gather_parameters(self) -> AbstractContextManager[Any]:
        """Return a context manager that all-gathers the parameters that ZeRO 3 has sharded."""
        return deepspeed.zero.GatheredParameters(list(self._engine.parameters()))

    def save_checkpoint(self, directory: Path) -> None:
        """Write this rank's files of a DeepSpeed checkpoint to `directory`."""
        self._engine.save_checkpoint(directory, _CHECKPOINT_TAG, save_latest=False)

    def load_checkpoint(self, directory: Path) -> None:
        """Restore the DeepSpeed checkpoint in `directory`. Raise `UserError` if its files are missing."""
        loaded_path, _ = self._engine.load_checkpoint(directory, _CHECKPOINT_TAG)
        if loaded_path is None:  # DeepSpeed only logs a warning, so training would silently restart.
            raise UserError(
                f"Training cannot resume from the checkpoint in {directory}: DeepSpeed's files are missing."
            )


def disable_shared_memory_op() -> None:
    """Stop DeepSpeed from compiling, at start-up on a CPU, an operator that only its inference uses."""
    # DeepSpeed has no public switch for this, so pyproject.toml bounds its version.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

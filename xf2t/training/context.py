"""The interface through which the `Trainer` stores checkpoints and logs metrics."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

import torch

Metrics = Mapping[str, float | str]
"""Scalars and sample texts, by TensorBoard tag."""


class TrainingContext(Protocol):
    """The device, checkpoint storage and logger of one training worker."""

    device: torch.device

    def open_last_checkpoint(self) -> AbstractContextManager[Path | None]:
        """Yield a local directory with every rank's files of the last checkpoint, or None if none exists."""

    def save_checkpoint(self, directory: Path, metrics: Metrics) -> None:
        """Store this rank's files in `directory`. Every rank must call this at the same step."""

    def log_metrics(self, step: int, metrics: Metrics) -> None:
        """Record the `metrics` of `step`. Only rank 0 calls this, so it must not wait for other ranks."""

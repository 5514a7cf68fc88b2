"""The worker function of the DeepSpeed tests, in a module that a spawned process can import."""

import json
import os

import pytest
import torch

from helpers.legacy_checkpoints import convert_to_legacy_checkpoint
from helpers.tiny_models import LocalTrainingContext, TrainingInterruptedError, train_tiny_model

WORLD_SIZE = torch.cuda.device_count() or 2
FP32_CASES = {
    "zero0": {"zero": 0, "optimizer": "muon"},
    "zero1": {"zero": 1, "optimizer": "adamw"},
    "zero2": {"zero": 2, "optimizer": "adamw"},
    "zero3": {"zero": 3, "optimizer": "adamw"},
    "fewer_examples_than_workers": {"zero": 2, "optimizer": "adamw", "batch_tokens": 64},
}
INT8_CASES = {
    "int8": {"zero": 2, "optimizer": "adamw", "precision": "auto", "batch_tokens": 1000 * WORLD_SIZE}
}
LEGACY_CASE_NAMES = ("zero0", "zero1", "zero2", "zero3")


class DistributedTrainingContext(LocalTrainingContext):
    def save_checkpoint(self, directory, metrics):
        super().save_checkpoint(directory, metrics)
        torch.distributed.barrier()


def run_worker(rank, port, output_directory):
    """Train each case uninterrupted in `CASE/`, and resumed in `CASE-resumed/` and `CASE-legacy/`."""
    os.environ.update(
        RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(WORLD_SIZE), GLOO_SOCKET_IFNAME="lo"
    )
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), CXX="no-compiler-is-needed")
    if has_gpu := torch.cuda.is_available():
        del os.environ["CXX"]
        DistributedTrainingContext.device = torch.device("cuda", rank)
    torch.cpu._is_avx512_bf16_supported = lambda: False
    torch.distributed.init_process_group("nccl" if has_gpu else "gloo")
    for name, overrides in (FP32_CASES | INT8_CASES).items():
        context = train_tiny_model(DistributedTrainingContext(output_directory / name), **overrides)
        if rank == 0:
            losses = context.get_metric_history("loss") + context.get_metric_history("validation_loss")
            (output_directory / f"{name}.json").write_text(json.dumps(losses))
        resumed_directory = output_directory / f"{name}-resumed"
        with pytest.raises(TrainingInterruptedError):
            train_tiny_model(DistributedTrainingContext(resumed_directory, interrupt_at_step=8), **overrides)
        if name in LEGACY_CASE_NAMES:
            legacy_directory = output_directory / f"{name}-legacy"
            if rank == 0:
                convert_to_legacy_checkpoint(resumed_directory, legacy_directory)
            torch.distributed.barrier()
            train_tiny_model(DistributedTrainingContext(legacy_directory), **overrides)
        train_tiny_model(DistributedTrainingContext(resumed_directory), **overrides)

import pytest
import torch

from xf2t.runtime.device import preserve_num_threads


@pytest.fixture
def threaded_micro_batches(monkeypatch):
    """Split even a tiny batch across three threads, each of which runs several micro-batches."""
    monkeypatch.setattr("xf2t.training.gradients._MIN_WORK_PER_THREAD", 1)
    monkeypatch.setattr("xf2t.training.gradients._MAX_MICRO_BATCH_TOKENS", 70)
    with preserve_num_threads():
        torch.set_num_threads(3)
        yield


@pytest.fixture
def cpu_without_bf16(monkeypatch):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)

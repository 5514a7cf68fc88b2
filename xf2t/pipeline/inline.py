"""Text generation in the calling process, without Ray."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, get_args

from xf2t.config.generation import GenerationConfig
from xf2t.config.job import Device
from xf2t.data.records import Example, Output
from xf2t.distributed.requests import CPU_CHUNK_SIZE, GPU_CHUNK_SIZE
from xf2t.errors import UserError, format_suggestion

if TYPE_CHECKING:
    from xf2t.generation.generator import TextGenerator


class InlineGenerator:
    """A thread-safe, streaming wrapper of `TextGenerator` that loads torch and the model on first use."""

    def __init__(self, model_directory: Path, config: GenerationConfig, device: Device) -> None:
        if device not in get_args(Device):
            raise UserError(f"Unknown device '{device}'. {format_suggestion(device, get_args(Device))}")
        self._model_directory = model_directory
        self._config = config
        self._device = device
        self._lock = Lock()  # The generator holds the state of the running beam search.

    def generate(self, requests: Iterator[Example]) -> Iterator[Output]:
        """Yield the output for each of `requests` in input order, consuming them one chunk at a time."""
        # The first chunk is read before torch is imported, so that a small invalid input fails fast.
        chunk = list(islice(requests, CPU_CHUNK_SIZE))
        while chunk:
            with self._lock:
                outputs = self._generator.generate(chunk)
            yield from outputs
            chunk = list(islice(requests, GPU_CHUNK_SIZE if self._uses_gpu else CPU_CHUNK_SIZE))

    @cached_property
    def _uses_gpu(self) -> bool:
        import torch

        uses_gpu = self._device != "cpu" and torch.cuda.is_available()
        if self._device == "gpu" and not uses_gpu:
            raise UserError("device='gpu', but PyTorch cannot use any GPU on this machine. Omit --device.")
        return uses_gpu

    @cached_property
    def _generator(self) -> "TextGenerator":
        from xf2t.generation.generator import TextGenerator

        return TextGenerator(self._model_directory, self._config, "cuda" if self._uses_gpu else "cpu")

"""The teacher-forced cross-entropy of target texts given their sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from xf2t.data.records import Example
from xf2t.models.bundle import ModelBundle
from xf2t.models.t5 import DECODER_START_ID, T5
from xf2t.runtime.device import maybe_compile
from xf2t.runtime.packing import PackedBatch, TokenSequences, split_by_budget

_GPU_BATCH_TOKENS = 32_768
_CPU_BATCH_TOKENS = 4096


@dataclass(frozen=True)
class Seq2SeqBatch:
    """Tokenized sources and their targets."""

    sources: TokenSequences
    targets: TokenSequences

    @classmethod
    def from_examples(
        cls, bundle: ModelBundle, examples: Sequence[Example], prompts: Sequence[Sequence[str]] | None = None
    ) -> Self:
        """Tokenize `examples`. `prompts` holds each one's control tokens, by default `bundle.prompts`."""
        encoder = bundle.example_encoder
        prompts = prompts or [bundle.prompts] * len(examples)
        sources = TokenSequences.from_lists(
            [
                encoder.encode_source(example, prompt)
                for example, prompt in zip(examples, prompts, strict=True)
            ]
        )
        return cls(
            sources, TokenSequences.from_lists([encoder.encode_target(example) for example in examples])
        )

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Return the examples of all `batches`, in order."""
        return cls(
            TokenSequences.concatenate([batch.sources for batch in batches]),
            TokenSequences.concatenate([batch.targets for batch in batches]),
        )

    def __len__(self) -> int:
        return len(self.sources)

    @property
    def token_counts(self) -> np.ndarray:
        """The source length plus the target length of each example."""
        return self.sources.lengths + self.targets.lengths

    def take(self, indices: np.ndarray) -> Self:
        """Return the examples at `indices`, in that order."""
        return type(self)(self.sources.take(indices), self.targets.take(indices))


def compute_token_losses(
    model: T5, sources: PackedBatch, targets: PackedBatch, dropout: float = 0.0, label_smoothing: float = 0.0
) -> Tensor:
    """Return the teacher-forced cross-entropy of each token of `targets`, [tokens]. It is 0 for padding."""
    logits = model(sources, shift_right(targets), dropout)
    return cross_entropy(logits, targets.input_ids, label_smoothing) * (targets.input_ids != DECODER_START_ID)


def shift_right(targets: PackedBatch) -> PackedBatch:
    """Return the decoder inputs for `targets`: each sequence shifted right behind `DECODER_START_ID`."""
    input_ids, segment_ids = targets
    is_first = segment_ids.diff(prepend=segment_ids[:1] - 1) != 0
    return PackedBatch(input_ids.roll(1).masked_fill(is_first, DECODER_START_ID), segment_ids)


def cross_entropy(logits: Tensor, labels: Tensor, label_smoothing: float = 0.0) -> Tensor:
    """Return the unreduced fp32 cross-entropy of `logits` [tokens, vocab_size] against `labels` [tokens].

    On a CPU, the backward pass overwrites `logits` with their gradient.
    """
    if logits.is_cpu:
        from xf2t.kernels.cpu.layers import FusedCrossEntropy

        return FusedCrossEntropy.apply(logits, labels, label_smoothing)
    return _cross_entropy(logits, labels, label_smoothing)


@maybe_compile
def _cross_entropy(logits: Tensor, labels: Tensor, label_smoothing: float) -> Tensor:
    return torch.nn.functional.cross_entropy(
        logits.float(), labels, reduction="none", label_smoothing=label_smoothing
    )


@torch.no_grad()
def compute_sequence_losses(model: T5, batch: Seq2SeqBatch) -> np.ndarray:
    """Return the negative log-probability of each target in `batch`, computed in micro-batches."""
    device, order = model.device, batch.token_counts.argsort(kind="stable")
    token_budget = _GPU_BATCH_TOKENS if device.type == "cuda" else _CPU_BATCH_TOKENS
    losses = np.zeros(len(batch))
    for batch_slice in split_by_budget(batch.token_counts[order], token_budget):
        indices = order[batch_slice]
        micro_batch = batch.take(indices)
        sources, targets = micro_batch.sources, micro_batch.targets
        token_losses = compute_token_losses(model, sources.pack(device), targets.pack(device))
        losses[indices] = np.add.reduceat(token_losses.cpu().double().numpy(), targets.offsets[:-1])
    return losses


def compute_log_probabilities(
    bundle: ModelBundle, examples: Sequence[Example]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log-probability and the token count of the text of each of `examples`."""
    batch = Seq2SeqBatch.from_examples(bundle, examples)
    return -compute_sequence_losses(bundle.model, batch), batch.targets.lengths

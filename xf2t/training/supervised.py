"""Supervised training by maximum likelihood of the corpus's texts."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from xf2t.config.training import TrainConfig
from xf2t.data.records import Example
from xf2t.models.bundle import ModelBundle
from xf2t.models.loss import Seq2SeqBatch, compute_sequence_losses, compute_token_losses
from xf2t.models.t5 import T5
from xf2t.runtime.device import can_train_in_int8
from xf2t.runtime.packing import PackedBatch
from xf2t.training.context import Metrics, TrainingContext
from xf2t.training.dataset import Batch, TrainingDataset
from xf2t.training.gradients import GraphedTrainStep, accumulate_micro_batches
from xf2t.training.objective import Objective
from xf2t.training.ranks import all_reduce_sum, get_world_size
from xf2t.training.trainer import Trainer

_MIN_INT8_TOKENS_PER_WORKER = 1000
"""With fewer tokens per step, quantizing every matrix costs more time than int8 saves."""


def train_supervised(
    bundle: ModelBundle,
    train_examples: Sequence[Example],
    validation_examples: Sequence[Example],
    config: TrainConfig,
    seed: int,
    context: TrainingContext,
) -> None:
    """Train `bundle.model` in place, resuming from the last checkpoint of `context` if there is one.

    The `best/` directory of each checkpoint holds the model that `config.keep` has selected so far.
    """
    uses_coverage_prompt = config.prompt_score is not None
    bundle.metadata = bundle.metadata.model_copy(update={"uses_coverage_prompt": uses_coverage_prompt})
    dataset = TrainingDataset(bundle, train_examples, validation_examples, config, seed)
    model = bundle.model.to(context.device)
    objective = LikelihoodObjective(model, dataset.validation_batch.sequences, config)
    Trainer(bundle, objective, dataset.config, seed, context).train(dataset, evaluate_at_start=False)


class LikelihoodObjective(Objective):
    """The mean cross-entropy per target token."""

    def __init__(self, model: T5, validation_sequences: Seq2SeqBatch, config: TrainConfig) -> None:
        super().__init__()
        self.summed_loss = _SummedCrossEntropy(model, config)
        self._validation_sequences = validation_sequences
        # ZeRO 3 gathers each parameter on demand, which works with neither CUDA graphs nor worker threads.
        is_sharded = config.zero == 3
        self._graphed_step = (
            GraphedTrainStep(self.summed_loss) if model.uses_triton and not is_sharded else None
        )
        self._use_micro_batches = model.device.type == "cpu" and not is_sharded
        is_large_batch = config.batch_tokens >= _MIN_INT8_TOKENS_PER_WORKER * get_world_size()
        self._use_int8 = (
            self._use_micro_batches and is_large_batch and can_train_in_int8(config.precision, model.device)
        )

    def forward(self, batch: Batch, local_indices: np.ndarray) -> Tensor:
        """Return the summed cross-entropy at `local_indices`, divided by the target tokens of all `batch`."""
        model, summed_loss = self.summed_loss.model, self.summed_loss
        local_sequences = batch.sequences.take(local_indices)
        target_token_count = len(batch.sequences.targets.token_ids)
        if self._use_int8:
            summed_loss = _SummedCrossEntropy(model.create_quantized_copy(), summed_loss.train_config)

        def compute_loss(sequences: Seq2SeqBatch) -> Tensor:
            sources = sequences.sources.pack_bucketed(model.device)
            targets = sequences.targets.pack_bucketed(model.device)
            return summed_loss(sources, targets) / target_token_count

        if self._graphed_step:
            return self._graphed_step(local_sequences.sources, local_sequences.targets) / target_token_count
        if self._use_micro_batches:
            return accumulate_micro_batches(
                model,
                lambda indices: compute_loss(local_sequences.take(indices)),
                local_sequences.token_counts,
            )
        return compute_loss(local_sequences)

    def evaluate(self) -> tuple[float, Metrics]:
        """Return the validation loss per target token, without label smoothing, and its metrics to log."""
        # Every rank scores the full validation set, because ZeRO 3 needs the same forward passes on all.
        model, sequences = self.summed_loss.model, self._validation_sequences
        local_loss = compute_sequence_losses(model, sequences).sum() / len(sequences.targets.token_ids)
        loss = all_reduce_sum(torch.tensor(local_loss, device=model.device)) / get_world_size()
        return loss, {"validation_loss": loss}


class _SummedCrossEntropy(nn.Module):
    """The cross-entropy summed over target tokens, as a module that `GraphedTrainStep` can capture."""

    def __init__(self, model: T5, train_config: TrainConfig) -> None:
        super().__init__()
        self.model, self.train_config = model, train_config

    def forward(self, sources: PackedBatch, targets: PackedBatch) -> Tensor:
        config = self.train_config
        return compute_token_losses(
            self.model, sources, targets, config.dropout, config.label_smoothing
        ).sum()

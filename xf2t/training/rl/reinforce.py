"""Policy-gradient fine-tuning: REINFORCE on the model's own samples, mixed with the likelihood loss."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from xf2t.config.generation import DecodingConfig
from xf2t.config.training import ReinforceConfig, TrainConfig
from xf2t.data.records import Example
from xf2t.decoding.base import DecoderCapacity
from xf2t.decoding.engine import BatchedBeamSearch, get_backend
from xf2t.decoding.sampling import Sampler
from xf2t.generation.generator import create_processors
from xf2t.models.bundle import ModelBundle
from xf2t.models.loss import cross_entropy, shift_right
from xf2t.models.t5 import T5
from xf2t.runtime.device import select_inference_dtype
from xf2t.runtime.packing import TokenSequences
from xf2t.runtime.thread_pool import parallel_map
from xf2t.similarity.matching import WordSimilarity
from xf2t.training.context import Metrics, TrainingContext
from xf2t.training.dataset import Batch, TrainingDataset
from xf2t.training.gradients import accumulate_micro_batches, partition_across_threads
from xf2t.training.objective import Objective
from xf2t.training.ranks import all_reduce_sum, get_rank, get_world_size
from xf2t.training.rl.rewards import RewardBatch, RewardFunction, open_reward_function
from xf2t.training.trainer import Trainer

_MAX_VALIDATION_EXAMPLES = 1500


def train_reinforce(
    bundle: ModelBundle,
    train_examples: Sequence[Example],
    validation_examples: Sequence[Example],
    config: TrainConfig,
    seed: int,
    context: TrainingContext,
    reinforce_config: ReinforceConfig,
    similarity: WordSimilarity,
) -> None:
    """Fine-tune `bundle.model` in place with REINFORCE, resuming from the last checkpoint of `context`.

    `config` sets the steps and the optimizer, and `reinforce_config` the sampling and the rewards.
    A checkpoint's `best/` directory holds the initial model unless the validation reward improves.
    """
    dataset = TrainingDataset(
        bundle, train_examples, validation_examples, config, seed, inference_prompts_only=True
    )
    use_int8 = select_inference_dtype(config.precision, context.device) == torch.int8
    with open_reward_function(similarity, reinforce_config, context.device) as reward_function:
        objective = PolicyGradientObjective(
            bundle, dataset.validation_batch, reward_function, reinforce_config, use_int8
        )
        Trainer(bundle, objective, config, seed, context).train(dataset, evaluate_at_start=True)


class PolicyGradientObjective(Objective):
    """The REINFORCE loss with a leave-one-out baseline, plus the references' weighted likelihood loss."""

    def __init__(
        self,
        bundle: ModelBundle,
        validation_batch: Batch,
        reward_function: RewardFunction,
        config: ReinforceConfig,
        use_int8: bool,
    ) -> None:
        """With `use_int8`, sample and compute the loss with a quantized copy of `bundle.model`."""
        super().__init__()
        self.model = bundle.model
        self._bundle, self._reward_function, self._config = bundle, reward_function, config
        self._validation_batch, self._use_int8 = validation_batch, use_int8
        self._cached_sampler: Sampler | None = None
        self._reward_history: list[RewardBatch] = []
        self._sample_preview = ""

    def forward(self, batch: Batch, local_indices: np.ndarray) -> Tensor:
        """Sample and reward texts for the examples at `local_indices`, and return their term of the loss."""
        config, sample_count, local_batch = self._config, self._config.samples, batch.take(local_indices)
        policy, sources = self._get_policy(), local_batch.sequences.sources
        samples = self._sample_targets(policy, sources)
        examples = [example for example in local_batch.examples for _ in range(sample_count)]
        texts = self._bundle.example_encoder.decode_targets(samples.to_lists(), examples)
        rewards = self._reward_function(texts, examples)
        self._reward_history.append(rewards)
        self._sample_preview = "\n\n".join(
            f"{reward:.3f} {text}" for reward, text in zip(rewards.total[:sample_count], texts, strict=False)
        )

        targets = TokenSequences.concatenate([samples, local_batch.sequences.targets])
        # [sources, sample_count + 1]: the indices in `targets` of each source's samples and its reference.
        target_indices = np.c_[
            np.arange(len(samples)).reshape(-1, sample_count), len(samples) + np.arange(len(sources))
        ]
        advantages = compute_advantages(rewards.total.reshape(-1, sample_count))
        weights = np.r_[
            advantages.flatten() / (len(batch.sequences) * sample_count),
            [config.likelihood_weight / len(batch.sequences.targets.token_ids)] * len(sources),
        ]

        def compute_loss(source_indices: np.ndarray) -> Tensor:
            indices = target_indices[source_indices].flatten()
            temperatures = np.where(indices < len(samples), config.temperature, 1)
            return compute_weighted_loss(
                policy, sources.take(source_indices), targets.take(indices), weights[indices], temperatures
            )

        if policy.device.type != "cpu":
            return compute_loss(np.arange(len(sources)))
        token_counts = sources.lengths + targets.lengths[target_indices].sum(1)
        return accumulate_micro_batches(self.model, compute_loss, token_counts)

    def pop_metrics(self) -> Metrics:
        """Return the mean rewards since the last call, and the latest samples for one example."""
        means, self._reward_history = np.concatenate(self._reward_history, axis=1).mean(1), []
        metrics = {
            f"reward/{name}": float(mean) for name, mean in zip(RewardBatch._fields, means, strict=True)
        }
        return metrics | {"samples": self._sample_preview}

    def evaluate(self) -> tuple[float, Metrics]:
        """Return the negated mean reward of beam search on the validation set, and the metrics to log."""
        validation_size = len(self._validation_batch.sequences)
        example_count = min(validation_size, _MAX_VALIDATION_EXAMPLES)
        indices = np.linspace(0, validation_size - 1, example_count).astype(int)
        local_indices = indices[get_rank() :: get_world_size()]
        local_sums = (
            np.sum(self._compute_beam_search_rewards(self._validation_batch.take(local_indices)), 1)
            if len(local_indices)
            else np.zeros(3)
        )
        target, source, total = (
            all_reduce_sum(torch.tensor(local_sum, device=self.model.device)) / example_count
            for local_sum in local_sums
        )
        components = {"validation_reward/target": target, "validation_reward/source": source}
        return -total, {"validation_reward": total, **components}

    def _compute_beam_search_rewards(self, batch: Batch) -> RewardBatch:
        bundle, config = self._bundle, DecodingConfig()
        search = BatchedBeamSearch(
            self._get_policy(),
            config,
            bundle.metadata.max_length,
            bundle.banned_token_ids,
            partial(create_processors, bundle, None, config),
        )
        output_ids = search(batch.sequences.sources, batch.examples)
        texts = bundle.example_encoder.decode_targets(output_ids, batch.examples)
        return self._reward_function(texts, batch.examples)

    def _get_policy(self) -> T5:
        """Return the model, or a fresh int8 copy whose gradients flow to it."""
        return self.model.create_quantized_copy() if self._use_int8 else self.model

    def _sample_targets(self, policy: T5, sources: TokenSequences) -> TokenSequences:
        """Return `config.samples` consecutive samples from `policy` for each of the `sources`.

        Sampling runs no collective operation, so the ranks may decode different numbers of steps.
        """
        sample_count, max_length = self._config.samples, self._bundle.metadata.max_length
        uniform_samples = torch.rand(len(sources), sample_count, max_length, device=policy.device)

        def sample_partition(indices: np.ndarray) -> TokenSequences:
            partition_sources = sources.take(indices)
            sampler = self._get_sampler(policy, partition_sources)
            return sampler(partition_sources, uniform_samples[indices])[0]

        partitions = partition_across_threads(self.model, np.full(len(sources), sample_count))
        source_order = np.concatenate(partitions).argsort()[:, None] * sample_count + np.arange(sample_count)
        samples = TokenSequences.concatenate(parallel_map(sample_partition, partitions))
        return samples.take(source_order.flatten())

    def _get_sampler(self, policy: T5, sources: TokenSequences) -> Sampler:
        """Return a sampler with enough capacity for `sources`.

        A Triton sampler holds captured CUDA graphs, so it gets double capacity and is cached across steps.
        """
        batch_size, token_count, cached = len(sources), len(sources.token_ids), self._cached_sampler
        if (
            cached
            and batch_size <= cached.capacity.batch_size
            and token_count <= cached.capacity.max_source_tokens
        ):
            return cached
        capacity_factor, backend = 2 if policy.uses_triton else 1, get_backend(policy)
        capacity = DecoderCapacity(
            batch_size=capacity_factor * batch_size,
            num_beams=self._config.samples,
            max_length=self._bundle.metadata.max_length,
            max_source_tokens=capacity_factor * token_count,
            device=policy.device,
        )
        sampler = backend.sampler_class(backend.decoder_class(policy, capacity), self._config.temperature)
        self._cached_sampler = sampler if policy.uses_triton else None
        return sampler


def compute_advantages(rewards: np.ndarray) -> np.ndarray:
    """Return `rewards` [sources, samples] minus an unbiased baseline: the mean of the other samples."""
    sample_count = rewards.shape[1]
    return (rewards - rewards.mean(1, keepdims=True)) * sample_count / (sample_count - 1)


def compute_weighted_loss(
    model: T5, sources: TokenSequences, targets: TokenSequences, weights: np.ndarray, temperatures: np.ndarray
) -> Tensor:
    """Return the sum of the `targets`' negative log-likelihoods, each with its weight and temperature.

    Every source has the same number of consecutive targets, and is encoded once for all of them.
    """
    device, targets_per_source = model.device, len(targets) // len(sources)
    packed_targets = targets.pack_bucketed(device)
    hidden_states = model.compute_hidden_states(
        sources.pack_bucketed(device), shift_right(packed_targets), targets_per_source=targets_per_source
    )
    # The extra column gives padding tokens weight 0 and temperature 1.
    target_values = torch.tensor(np.c_[np.stack([weights, temperatures]), [0, 1]]).float().to(device)
    token_weights, token_temperatures = target_values[:, packed_targets.segment_ids.clamp(max=len(targets))]
    logits = model.lm_head((hidden_states / token_temperatures[:, None]).to(hidden_states.dtype))
    return cross_entropy(logits, packed_targets.input_ids) @ token_weights

"""The training dataset, which tokenizes the corpus once and yields the global batch of each step.

Batches depend only on the seed, so they are identical for any number of workers and after a resume.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress, islice, repeat
from typing import NamedTuple

import numpy as np

from xf2t.config.training import TrainConfig
from xf2t.data.records import Example
from xf2t.errors import UserError
from xf2t.metrics.selection import mark_supported
from xf2t.models.bundle import ModelBundle
from xf2t.models.loss import Seq2SeqBatch
from xf2t.runtime.packing import TokenSequences, split_by_budget
from xf2t.text.words import remove_empty_brackets, split_words
from xf2t.training.curriculum import get_scores, select_phase_indices, upsample_languages
from xf2t.training.prompts import (
    assign_coverage_tokens,
    assign_position_tokens,
    get_unsupported_number_prompt,
    mark_high_coverage,
)


class Batch(NamedTuple):
    """The examples of one optimizer step over all ranks, with their tokenized sources and targets."""

    step: int
    phase: int
    sequences: Seq2SeqBatch
    examples: list[Example]

    def take(self, indices: np.ndarray) -> "Batch":
        """Return the batch of the examples at `indices`."""
        examples = [self.examples[index] for index in indices]
        return self._replace(sequences=self.sequences.take(indices), examples=examples)


class TrainingDataset:
    """The tokenized training and validation examples, with their prompts and curriculum phases."""

    def __init__(
        self,
        bundle: ModelBundle,
        train_examples: Sequence[Example],
        validation_examples: Sequence[Example],
        config: TrainConfig,
        seed: int,
        inference_prompts_only: bool = False,
    ) -> None:
        """Tokenize the examples, and store `config` as `self.config` with its `epochs` resolved to steps.

        With `inference_prompts_only`, train only on the examples whose prompts generation also uses.
        """
        self._bundle, self.config, self._seed = bundle, config, seed
        self._examples = _normalize_examples(train_examples)
        self._prompts = self._build_training_prompts()
        self._phase_indices = select_phase_indices(self._examples, config.curriculum, seed)
        if inference_prompts_only:
            inference_prompts = bundle.get_prompts(0), bundle.get_prompts(1)
            is_selected = np.array([prompts in inference_prompts for prompts in self._prompts])
            self._phase_indices = [indices[is_selected[indices]] for indices in self._phase_indices]
        if not any(map(len, self._phase_indices)) or not validation_examples:
            raise UserError(
                f"There are too few examples: {max(map(len, self._phase_indices))} to train on and "
                f"{len(validation_examples)} to validate on. Each needs at least one."
            )
        variants, self._variant_probabilities = zip(*self._encode_input_variants(), strict=True)
        self._token_counts, self._sequences = variants[0].token_counts, Seq2SeqBatch.concatenate(variants)
        self.config = config.resolve_steps(int(self._token_counts.sum()))
        self.validation_batch = self._build_validation_batch(_normalize_examples(validation_examples))

    def iter_batches(self, completed_steps: int) -> Iterator[Batch]:
        """Yield the batches from step `completed_steps + 1` to the last step, with augmentation applied."""
        config, seed = self.config, self._seed
        phase_indices = upsample_languages(
            self._examples, self._phase_indices, config.language_temperature, seed
        )
        batch_indices = iter_batch_indices(
            phase_indices, self._token_counts, config.step_count, config.batch_tokens, seed
        )
        for step, (phase, indices) in islice(enumerate(batch_indices, 1), completed_steps, None):
            rng = np.random.default_rng([seed, phase, step])
            variants = rng.choice(
                len(self._variant_probabilities), len(indices), p=self._variant_probabilities
            )
            sequences = self._sequences.take(variants * len(self._examples) + indices)
            if config.piece_dropout:
                token_splits = self._bundle.tokenizer.token_splits
                sequences = Seq2SeqBatch(
                    apply_subword_dropout(sequences.sources, token_splits, config.piece_dropout, rng),
                    apply_subword_dropout(sequences.targets, token_splits, config.piece_dropout, rng),
                )
            yield Batch(step, phase, sequences, [self._examples[index] for index in indices.tolist()])

    def compute_phase_metrics(self, phase: int) -> dict[str, float]:
        """Return the example count, mean word count and mean score of `phase`, by TensorBoard tag."""
        curriculum = self.config.curriculum
        examples = [self._examples[index] for index in self._phase_indices[phase]]
        metrics = {
            "phase/index": phase,
            "phase/size": len(examples),
            "phase/mean_length": float(
                np.mean([len(split_words(example.text or "")) for example in examples])
            ),
        }
        if curriculum.schedule != "none":
            metrics["phase/mean_score"] = float(get_scores(examples, curriculum.score).mean())
        return metrics

    def _build_training_prompts(self) -> list[tuple[str, ...]]:
        """Return the control tokens of each training example."""
        examples, score_name = self._examples, self.config.prompt_score
        coverage_prompts = (
            [(token,) for token in assign_coverage_tokens(examples, score_name)]
            if score_name
            else repeat(self._bundle.prompts)
        )
        position_prompts = self._build_position_prompts(examples)
        return [
            (*coverage, *position, *get_unsupported_number_prompt(example))
            for example, coverage, position in zip(examples, coverage_prompts, position_prompts, strict=False)
        ]

    def _build_position_prompts(self, examples: Sequence[Example]) -> list[tuple[str, ...]]:
        if not self._bundle.metadata.uses_position_prompt:
            return [()] * len(examples)
        return [(token,) for token in assign_position_tokens(examples)]

    def _encode_input_variants(self) -> Iterator[tuple[Seq2SeqBatch, float]]:
        """Yield all examples in each input variant, with the probability that a step uses that variant.

        The source is the example's facts or, with `translation_share`, its English translation.
        """
        examples, prompts, translation_fraction = self._examples, self._prompts, self.config.translation_share
        fact_variant = Seq2SeqBatch.from_examples(self._bundle, examples, prompts)
        yield fact_variant, 1 - translation_fraction
        if translation_fraction:
            encoder = self._bundle.example_encoder
            sources = [
                encoder.encode_translation_source(example, example.translation)
                if example.translation
                else encoder.encode_source(example, prompt)
                for example, prompt in zip(examples, prompts, strict=True)
            ]
            yield Seq2SeqBatch(TokenSequences.from_lists(sources), fact_variant.targets), translation_fraction

    def _build_validation_batch(self, examples: list[Example]) -> Batch:
        """Select the `examples` that count for validation, and encode them with the inference prompts."""
        prompts = [(*self._bundle.prompts, *position) for position in self._build_position_prompts(examples)]
        if self.config.supported_validation:
            mask = mark_supported(examples)
        elif score_name := self.config.prompt_score:
            mask = mark_high_coverage(examples, score_name)
        else:
            mask = [True] * len(examples)
        examples, prompts = list(compress(examples, mask)), list(compress(prompts, mask))
        return Batch(0, 0, Seq2SeqBatch.from_examples(self._bundle, examples, prompts), examples)


def allocate_phase_steps(
    phase_indices: Sequence[np.ndarray], token_counts: np.ndarray, step_count: int
) -> list[int]:
    """Split `step_count` between the phases by token count, so that all run the same number of epochs."""
    cumulative_tokens = np.cumsum([0, *(token_counts[indices].sum() for indices in phase_indices)])
    return np.diff(np.round(step_count * cumulative_tokens / cumulative_tokens[-1])).astype(int).tolist()


def iter_batch_indices(
    phase_indices: Sequence[np.ndarray],
    token_counts: np.ndarray,
    step_count: int,
    batch_tokens: int,
    seed: int,
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the phase and the example indices of each step, filling each batch up to `batch_tokens`.

    Batches mix lengths and languages. They are packed without padding, so length bucketing would not help.
    """
    phase_step_counts = allocate_phase_steps(phase_indices, token_counts, step_count)
    for phase, (indices, phase_step_count) in enumerate(zip(phase_indices, phase_step_counts, strict=True)):
        rng = np.random.default_rng([seed, phase])
        for batch in islice(
            _cycle_shuffled_batches(indices, token_counts, batch_tokens, rng), phase_step_count
        ):
            yield phase, batch


def apply_subword_dropout(
    sequences: TokenSequences, token_splits: np.ndarray, probability: float, rng: np.random.Generator
) -> TokenSequences:
    """Return another tokenization of the same texts, in which each token is split with `probability`.

    `token_splits` [vocab_size, 2] holds the two tokens that spell each token, or 0 if it cannot be split.
    """
    token_ids = sequences.token_ids
    is_split = (rng.random(len(token_ids)) < probability) & (token_splits[token_ids, 0] > 0)
    new_offsets = np.concatenate([[0], (1 + is_split).cumsum()])
    new_token_ids = token_ids.repeat(1 + is_split)
    new_token_ids[new_offsets[:-1][is_split, None] + [0, 1]] = token_splits[token_ids[is_split]]
    return TokenSequences(new_token_ids, new_offsets[sequences.offsets])


def _cycle_shuffled_batches(
    indices: np.ndarray, token_counts: np.ndarray, batch_tokens: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield batches of `indices` forever. Each epoch is reshuffled, and its remainder starts the next one."""
    pending = indices[:0]
    while True:
        pending = np.concatenate([pending, rng.permutation(indices)])
        *full_batches, remainder = split_by_budget(token_counts[pending], batch_tokens)
        yield from (pending[batch] for batch in full_batches)
        pending = pending[remainder]


def _normalize_examples(examples: Sequence[Example]) -> list[Example]:
    """Sort by id, since Ray does not preserve order, and remove the empty brackets left by wiki templates."""
    return [
        replace(example, text=remove_empty_brackets(example.text or "") or example.text)
        for example in sorted(examples, key=lambda example: (example.id, example.language or ""))
    ]

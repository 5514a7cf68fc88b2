from dataclasses import replace
from itertools import compress

import numpy as np
import pytest
from helpers.tiny_models import create_tiny_model, get_tiny_split

from xf2t.config.training import ReinforceConfig, TrainConfig
from xf2t.metrics.selection import mark_supported
from xf2t.runtime.packing import TokenSequences
from xf2t.text.words import remove_empty_brackets
from xf2t.training.dataset import (
    TrainingDataset,
    allocate_phase_steps,
    apply_subword_dropout,
    iter_batch_indices,
)


def test_phases_run_equal_numbers_of_epochs():
    phase_indices = [np.arange(3), np.arange(0), np.arange(1)]
    assert allocate_phase_steps(phase_indices, np.array([10, 10, 10]), 100) == [75, 0, 25]


def test_batches_fit_token_budget_and_sample_without_replacement():
    token_counts = np.random.default_rng(0).integers(5, 60, 500)
    batches = [batch for _, batch in iter_batch_indices([np.arange(500)], token_counts, 100, 400, seed=0)]
    assert len(batches) == 100
    assert all(340 < token_counts[batch].sum() <= 400 for batch in batches)
    assert sorted(np.concatenate(batches)[:500]) == list(range(500))


def test_subword_dropout_preserves_decoded_text():
    bundle = create_tiny_model()
    original = [bundle.example_encoder.encode_target(example) for example in get_tiny_split("train")]
    augmented = apply_subword_dropout(
        TokenSequences.from_lists(original), bundle.tokenizer.token_splits, 0.5, np.random.default_rng(0)
    )
    assert len(augmented.token_ids) > sum(map(len, original))
    sequences = [token_ids.tolist() for token_ids in np.split(augmented.token_ids, augmented.offsets[1:-1])]
    assert bundle.tokenizer.decode(sequences) == bundle.tokenizer.decode(original)


def test_empty_brackets_are_removed_from_training_texts():
    assert (
        remove_empty_brackets("Ann ( ; ) was [] born (; 1942) in (Pune)") == "Ann was born (1942) in (Pune)"
    )


@pytest.mark.parametrize("stride", [1, 2])
def test_epochs_set_steps_from_corpus_size(stride):
    examples, config = get_tiny_split("train")[::stride], TrainConfig(batch_tokens=1000, epochs=3)
    dataset = TrainingDataset(create_tiny_model(), examples, examples, config, seed=0)
    example_count = sum(len(batch.examples) for batch in dataset.iter_batches(completed_steps=0))
    assert example_count == pytest.approx(3 * len(examples), rel=0.1)


@pytest.mark.parametrize("prompt_score", [None, "rank"])
def test_supported_validation_rows_do_not_depend_on_prompt_score(prompt_score):
    train, validation = (
        [replace(example, scores={"rank": index}) for index, example in enumerate(get_tiny_split(split))]
        for split in ("train", "validation")
    )
    expected = {(row.id, row.language) for row in compress(validation, mark_supported(validation))}
    assert len(expected) < len(validation)
    config = TrainConfig(prompt_score=prompt_score, supported_validation=True)
    for stage_config in (config, ReinforceConfig().to_train_config(config)):
        dataset = TrainingDataset(create_tiny_model(), train, validation, stage_config, seed=0)
        assert {(row.id, row.language) for row in dataset.validation_batch.examples} == expected

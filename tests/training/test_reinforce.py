from itertools import product

import numpy as np
import pytest
import torch
from helpers.tiny_models import (
    LocalTrainingContext,
    assert_weights_close,
    create_tiny_model,
    get_tiny_split,
    train_tiny_model,
)
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.metrics import BLEU

from xf2t.config.training import ReinforceConfig, TrainConfig
from xf2t.data.records import Example, Fact
from xf2t.decoding.backends.reference import ReferenceDecoder
from xf2t.decoding.base import DecoderCapacity
from xf2t.decoding.engine import get_backend
from xf2t.decoding.sampling import Sampler
from xf2t.models.t5 import EOS_ID, T5, T5Config
from xf2t.runtime.packing import TokenSequences
from xf2t.similarity.embedders import fit_embedder
from xf2t.similarity.matching import WordSimilarity
from xf2t.training.rl.reinforce import compute_advantages, compute_weighted_loss, train_reinforce
from xf2t.training.rl.rewards import RewardScorer, open_reward_pool
from xf2t.training.rl.sentence_bleu import compute_sentence_bleu

DEVICE = LocalTrainingContext.device
SOURCE_IDS = [2, 3, EOS_ID]


def create_tiny_t5(vocab_size):
    config = T5Config(
        vocab_size, 16, 1, 16, 1, 1, d_kv=16, tie_word_embeddings=False, scale_decoder_outputs=False
    )
    return T5(config).init_weights(2).to(DEVICE)


def sample_sequences(model, sources, sample_count, max_length, temperature, use_reference=False):
    decoder_class, _, sampler_class = (
        (ReferenceDecoder, None, Sampler) if use_reference else get_backend(model)
    )
    capacity = DecoderCapacity(len(sources), sample_count, max_length, len(sources.token_ids), DEVICE)
    uniform_samples = torch.rand(capacity[:3], generator=torch.Generator().manual_seed(0))
    return sampler_class(decoder_class(model, capacity), temperature)(sources, uniform_samples)


def compute_log_probability(model, source, text, temperature):
    return -compute_weighted_loss(
        model,
        TokenSequences.from_lists([source]),
        TokenSequences.from_lists([text]),
        np.ones(1),
        np.array([temperature]),
    )


def test_sample_log_probability_matches_teacher_forcing():
    model, sources = create_tiny_t5(8), [[2, EOS_ID], [3, 4, 5, 6, EOS_ID], SOURCE_IDS, [7, EOS_ID]]
    texts, sampled_log_probabilities = sample_sequences(model, TokenSequences.from_lists(sources), 3, 12, 0.7)
    expected = [
        compute_log_probability(model, sources[index // 3], text, 0.7)
        for index, text in enumerate(texts.to_lists())
    ]
    assert len(set(texts.lengths)) > 2
    torch.testing.assert_close(sampled_log_probabilities, torch.stack(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize("vocab_size", [8, 300])
def test_backend_sampler_matches_reference(vocab_size):
    model, rng = create_tiny_t5(vocab_size), np.random.default_rng(0)
    sources = TokenSequences.from_lists([rng.integers(2, 8, rng.integers(1, 9)) for _ in range(20)])
    actual, expected = (
        sample_sequences(model, sources, 3, 10, 0.7, use_reference)[0].to_lists()
        for use_reference in (False, True)
    )
    assert actual == expected
    assert len(set(map(tuple, actual))) > 20


def test_policy_gradient_estimate_matches_exact_gradient():
    model, temperature, sample_count, source_count = create_tiny_t5(4), 1.5, 3, 6000
    weights, non_eos_ids = list(model.parameters()), (0, 2, 3)

    def compute_reward(text):
        return text.count(2) + 5.0

    def compute_flat_gradient(value):
        return torch.cat([tensor.flatten() for tensor in torch.autograd.grad(value, weights)])

    all_sequences = [[EOS_ID], *map(list, product(non_eos_ids, range(4)))]
    probabilities = [
        compute_log_probability(model, SOURCE_IDS, text, temperature).exp() for text in all_sequences
    ]
    assert sum(probabilities).item() == pytest.approx(1, abs=1e-5)
    exact = compute_flat_gradient(
        sum(
            probability * compute_reward(text)
            for probability, text in zip(probabilities, all_sequences, strict=True)
        )
    )

    sources = TokenSequences.from_lists([SOURCE_IDS] * source_count)
    texts, _ = sample_sequences(model, sources, sample_count, 2, temperature)
    advantages = compute_advantages(
        np.reshape(list(map(compute_reward, texts.to_lists())), (source_count, sample_count))
    ).flatten()
    estimate = -compute_flat_gradient(
        compute_weighted_loss(
            model, sources, texts, advantages / len(texts), np.full(len(texts), temperature)
        )
    )
    assert (estimate - exact).norm() < 0.1 * exact.norm()


def test_rewards_match_hand_computed_values():
    example = Example("1", "Asha", (Fact("occupation", "poet"),), "en", text="Asha is a poet")
    rewards = RewardScorer(WordSimilarity(fit_embedder("corpus", [])), ReinforceConfig())
    target, source, total = rewards(["Asha is a poet", "Asha poet", "Asha xyz", ""], [example] * 4)
    # "Asha poet": precisions 2/2, (0+1)/(1+1), 1 and 1, and a brevity penalty of exp(1 - 4/2).
    assert target[[0, 1, 3]] == pytest.approx([1, np.exp(-1) * 0.5**0.25, 0])
    # "Asha xyz": unigrams (1 + 1e-5) / 2, and one bigram with support sqrt(1e-5).
    assert source[1:] == pytest.approx([1, (0.5 * 1e-5**0.5) ** 0.5, 0], abs=1e-5)
    assert total == pytest.approx(0.5 * target + 0.25 * source)


@pytest.mark.slow
def test_reward_pool_matches_single_process():
    examples = get_tiny_split("train")[:110] * 2
    texts = [example.text for example in examples[:110] + examples[1:111]]
    similarity, config = WordSimilarity(fit_embedder("corpus", examples)), ReinforceConfig(source_weight=2)
    with open_reward_pool(similarity, config, process_count=2) as rewards:
        pooled, single_text_rewards = rewards(texts, examples), rewards(texts[:1], examples[:1])
    assert np.allclose(single_text_rewards, np.array(pooled)[:, :1], atol=1e-5)
    assert np.allclose(pooled, RewardScorer(similarity, config)(texts, examples), atol=1e-5)
    assert pooled.target[:110].min() > pooled.target[110:].mean()


WORDS = st.sampled_from(["a", "b", "कवि", "1", "3.5", ".", ",", "-", "(", "&amp;", " ", " ", " "])
TEXTS = st.lists(WORDS, max_size=30).map("".join)


@given(TEXTS, TEXTS)
def test_sentence_bleu_matches_sacrebleu(text, reference):
    reference_bleu = BLEU(smooth_method="add-k", effective_order=True)
    expected = [
        reference_bleu.sentence_score(hypothesis, [reference]).score / 100
        for hypothesis in (text, reference + text)
    ]
    assert compute_sentence_bleu([text, reference + text], [reference] * 2) == pytest.approx(expected)


@pytest.fixture(scope="module")
def trained_context(tmp_path_factory):
    return train_tiny_model(
        LocalTrainingContext(tmp_path_factory.mktemp("trained") / "run"),
        create_tiny_model(),
        steps=80,
        checkpoint_every=80,
        embedding_rate=0.03,
    )


def run_reinforce(trained_context, context, precision="auto", **overrides):
    reinforce_config = ReinforceConfig(batch_tokens=400, checkpoint_every=20, **overrides)
    examples = get_tiny_split("train")
    similarity = WordSimilarity(fit_embedder("corpus", examples))
    train_reinforce(
        trained_context.load_best_model(),
        examples,
        get_tiny_split("validation"),
        reinforce_config.to_train_config(TrainConfig(precision=precision)),
        0,
        context,
        reinforce_config,
        similarity,
    )
    return context.get_metric_history("validation_reward")


@pytest.mark.slow
def test_policy_gradient_alone_increases_reward(trained_context, tmp_path):
    context = LocalTrainingContext(tmp_path / "run")
    run_reinforce(trained_context, context, steps=40, learning_rate=3e-3, likelihood_weight=0)
    before, after = context.get_metric_history("reward/total")
    assert after > before
    assert all(context.get_metric_history("samples"))


@pytest.mark.slow
def test_initial_model_is_kept_if_validation_reward_drops(trained_context, tmp_path):
    context = LocalTrainingContext(tmp_path / "run")
    before, after = run_reinforce(trained_context, context, steps=3, learning_rate=5)
    assert after < before
    assert_weights_close(context.load_best_model(), trained_context.load_best_model())


@pytest.mark.skipif(DEVICE.type != "cpu", reason="only the CPU path uses worker threads")
@pytest.mark.slow
def test_threaded_micro_batches_match_single_batch(trained_context, tmp_path, request):
    single_batch, micro_batched = (LocalTrainingContext(tmp_path / name) for name in "ab")
    run_reinforce(trained_context, single_batch, "fp32", steps=3, learning_rate=1e-3)
    request.getfixturevalue("threaded_micro_batches")
    run_reinforce(trained_context, micro_batched, "fp32", steps=3, learning_rate=1e-3)
    assert micro_batched.get_metric_history("samples") == single_batch.get_metric_history("samples")
    for name in ("reward/total", "loss"):
        assert micro_batched.get_metric_history(name) == pytest.approx(
            single_batch.get_metric_history(name), abs=1e-4
        )

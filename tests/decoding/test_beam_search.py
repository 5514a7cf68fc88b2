import math
from pathlib import Path

import numpy as np
import pytest
import torch

from xf2t.config.generation import DecodingConfig
from xf2t.decoding.backends import cpu_search
from xf2t.decoding.backends.cpu import CpuDecoder
from xf2t.decoding.backends.cpu_search import CpuBeamSearch
from xf2t.decoding.backends.reference import ReferenceDecoder
from xf2t.decoding.base import DecoderCapacity, TokenMask
from xf2t.decoding.beam_search import BeamSearch
from xf2t.decoding.engine import BatchedBeamSearch
from xf2t.models.t5 import DECODER_START_ID, EOS_ID, T5, T5Config
from xf2t.runtime.device import select_inference_dtype
from xf2t.runtime.packing import TokenSequences

A, B, C = 2, 3, 4
BIGRAMS = {DECODER_START_ID: {A: 0.6, B: 0.4}, A: {C: 0.55, EOS_ID: 0.45}, B: {EOS_ID: 1.0}, C: {EOS_ID: 1.0}}
"""The greedy first token, A, does not start the most probable sequence."""
VOCAB_SIZE = 77
"""For the random model. It is not a multiple of any kernel's block size."""
CPU = torch.device("cpu")


class BigramDecoder:
    """A `Decoder` whose next-token probabilities are `bigrams[previous_token]`."""

    supports_cuda_graphs = False

    def __init__(self, num_beams, bigrams, max_length=5):
        self.capacity = DecoderCapacity(1, num_beams, max_length, 1, CPU)
        self.logits = torch.full((64, 64), -30.0)
        for token, probabilities in bigrams.items():
            for next_token, probability in probabilities.items():
                self.logits[token, next_token] = math.log(probability)

    def prefill(self, sources): ...
    def reorder_cache(self, beam_indices): ...
    def move_rows(self, finished_rows, active_rows): ...

    def decode_step(self, input_ids):
        return self.logits[input_ids]


class ChecksumLogitsProcessor:
    """Ban every token that a beam has generated, and half of the vocabulary by the sum of those tokens."""

    state = ()

    def start_batch(self, examples): ...
    def update_state(self, beam_indices, tokens, sequences, length): ...

    def get_token_mask(self, sequences, length):
        prefixes = sequences[..., : length - 1]
        checksums = prefixes.sum(2)
        events = (1 << (torch.arange(VOCAB_SIZE) + torch.arange(5)[:, None]) % 4).short()
        return TokenMask(events, checksums % 5, (3 << checksums % 3).short(), prefixes.clone())


def search_bigrams(num_beams, bigrams, banned_tokens=(), **overrides):
    logit_bias = torch.zeros(64)
    logit_bias[list(banned_tokens)] = -math.inf
    config = DecodingConfig(**{"length_penalty": 0, "patience": 1} | overrides)
    search = BeamSearch(BigramDecoder(num_beams, bigrams), logit_bias, config)
    return search(TokenSequences.from_lists([[EOS_ID]]))[0]


def create_random_model():
    config = T5Config(
        VOCAB_SIZE, 32, 2, 32, 1, 2,
        d_kv=16, relative_attention_max_distance=20, tie_word_embeddings=False, scale_decoder_outputs=False,
    )  # fmt: skip
    model = T5(config).init_weights(1)
    generator = torch.Generator().manual_seed(0)
    torch.nn.init.normal_(model.decoder.relative_attention_bias.weight, generator=generator)
    return model


def create_random_sources(count):
    generator = np.random.default_rng(0)
    return [generator.integers(2, 64, generator.integers(1, 40)) for _ in range(count)]


def test_beam_search_outscores_greedy_search():
    assert search_bigrams(1, BIGRAMS) == [A, C]  # 0.33
    assert search_bigrams(2, BIGRAMS) == [B]  # 0.4


def test_margin_prunes_low_scoring_beam():
    assert search_bigrams(2, BIGRAMS, margin=0.5) == [B]
    assert search_bigrams(2, BIGRAMS, margin=0.3) == [A, C]  # log(0.6 / 0.4) = 0.41


def test_higher_patience_finds_longer_hypothesis_under_length_penalty():
    assert search_bigrams(3, BIGRAMS, length_penalty=1.0) == [B]  # When it finishes, no beam scores higher.
    assert search_bigrams(3, BIGRAMS, length_penalty=1.0, patience=2) == [
        A,
        C,
    ]  # log(0.33) / 3 > log(0.4) / 2


def test_length_ratio_caps_length_penalty():
    assert search_bigrams(3, BIGRAMS, length_penalty=1.0, patience=2, length_ratio=3) == [A, C]
    assert search_bigrams(3, BIGRAMS, length_penalty=1.0, patience=2, length_ratio=2) == [B]


def test_search_stops_when_score_upper_bound_is_below_best_hypothesis():
    bigrams = {DECODER_START_ID: {A: 0.99, B: 0.01}, A: {EOS_ID: 1.0}, B: {C: 1.0}, C: {B: 1.0}}
    decoder, steps = BigramDecoder(2, bigrams, max_length=40), []
    decoder.reorder_cache = steps.append
    search = BeamSearch(decoder, torch.zeros(64), DecodingConfig())
    assert search(TokenSequences.from_lists([[EOS_ID]])) == [[A]]
    assert len(steps) < 5


def test_banned_token_is_never_generated():
    assert search_bigrams(2, BIGRAMS, banned_tokens=[B, C]) == [A]


def test_sequence_without_eos_is_truncated_at_max_length():
    assert search_bigrams(2, {DECODER_START_ID: {A: 1.0}, A: {A: 1.0}}) == [A] * 5


@pytest.mark.slow
@pytest.mark.parametrize("logits_processor", [None, ChecksumLogitsProcessor()])
@pytest.mark.parametrize("num_beams", [1, 5])
@torch.inference_mode()
def test_cpu_backend_matches_reference(num_beams, logits_processor, monkeypatch):
    monkeypatch.setattr(cpu_search, "_LOGITS_PER_CHUNK", 0)  # Splits some input's beams across chunks.
    model, capacity = create_random_model(), DecoderCapacity(60, num_beams, 30, 1600, CPU)
    logit_bias = torch.zeros(VOCAB_SIZE)
    logit_bias[[DECODER_START_ID, 7]], logit_bias[EOS_ID] = -math.inf, 0.5 if logits_processor else 1.5
    search = CpuBeamSearch(CpuDecoder(model, capacity), logit_bias, DecodingConfig(), logits_processor)
    reference = BeamSearch(ReferenceDecoder(model, capacity), logit_bias, DecodingConfig(), logits_processor)
    for count in (60, 40):  # The second batch reuses the buffers of the first.
        sequences = search(sources := TokenSequences.from_lists(create_random_sources(count)))
        assert sequences == reference(sources)
        assert len(set(map(len, sequences))) > 3


@pytest.mark.slow
@pytest.mark.parametrize(("num_beams", "thread_count"), [(1, 1), (4, 1), (4, 2)])
@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_output_is_batch_invariant(num_beams, thread_count, precision, monkeypatch):
    monkeypatch.setattr("xf2t.decoding.engine.get_max_workers", lambda _: thread_count)
    model = create_random_model().prepare_for_inference(CPU, select_inference_dtype(precision, CPU))
    search = BatchedBeamSearch(model, DecodingConfig(beams=num_beams), max_length=30)
    sources = create_random_sources(150)
    expected = [search(TokenSequences.from_lists([source]))[0] for source in sources[::5]]
    assert search(TokenSequences.from_lists(sources))[::5] == expected
    assert len(set(map(len, expected))) > 3


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_only_int8_has_default_margin(precision, monkeypatch):
    monkeypatch.setattr("xf2t.decoding.engine.INT8_MARGIN", 0.1)
    model = create_random_model().prepare_for_inference(CPU, select_inference_dtype(precision, CPU))
    sources = TokenSequences.from_lists(create_random_sources(60))
    default, pruned, unpruned = (
        BatchedBeamSearch(model, DecodingConfig(margin=margin), max_length=30)(sources)
        for margin in (None, 0.1, 1e9)
    )
    assert pruned != unpruned
    assert default == (pruned if model.is_int8 else unpruned)


@pytest.mark.slow
@pytest.mark.parametrize(("length_penalty", "length_ratio"), [(0.5, None), (4, 0.3)])
@torch.inference_mode()
def test_upper_bound_early_stopping_preserves_output(length_penalty, length_ratio):
    model, sources = create_random_model(), TokenSequences.from_lists(create_random_sources(60))
    model.lm_head.register_forward_hook(
        lambda _, __, logits: logits + 2 * (torch.arange(VOCAB_SIZE) == EOS_ID)
    )
    config = DecodingConfig(length_penalty=length_penalty, length_ratio=length_ratio)
    capacity = DecoderCapacity(60, 4, 30, 1600, CPU)
    early_stopping, exhaustive = (
        CpuBeamSearch(CpuDecoder(model, capacity), torch.zeros(VOCAB_SIZE), config) for _ in range(2)
    )
    exhaustive._has_monotonic_scores = False
    assert early_stopping(sources) == exhaustive(sources)
    assert early_stopping._decoder._used_slot_count < exhaustive._decoder._used_slot_count


@pytest.mark.parametrize("module_name", ["cpu", "cpu_search", "cpu_sampling", "triton", "triton_search"])
def test_kernel_modules_do_not_import_reference_decoder(module_name):
    source = Path(cpu_search.__file__).with_stem(module_name).read_text()
    assert ReferenceDecoder.__module__ not in source

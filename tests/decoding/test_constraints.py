import random
import re
from dataclasses import replace
from decimal import Decimal

import pytest
import torch
from helpers.tiny_models import get_tiny_split
from hypothesis import given
from hypothesis import strategies as st

from xf2t.config.generation import DecodingConfig
from xf2t.data.records import Example, Fact
from xf2t.decoding.backends.cpu import CpuDecoder
from xf2t.decoding.backends.cpu_search import CpuBeamSearch
from xf2t.decoding.base import DecoderCapacity
from xf2t.decoding.beam_search import BeamSearch
from xf2t.decoding.constraints.logits_processor import ConstraintLogitsProcessor
from xf2t.decoding.constraints.number_automaton import (
    NUMBER_SYMBOLS,
    OTHER_SYMBOL,
    REJECT_STATE,
    build_number_automata,
    encode_number,
)
from xf2t.decoding.engine import BatchedBeamSearch
from xf2t.metrics.faithfulness import find_unsupported_months, find_unsupported_numbers, has_empty_brackets
from xf2t.models.t5 import EOS_ID, T5
from xf2t.runtime.device import enable_compilation, has_compiler
from xf2t.runtime.packing import TokenSequences
from xf2t.text.dates import get_month_spellings
from xf2t.text.languages import LANGUAGES
from xf2t.text.numbers import find_numbers
from xf2t.text.scripts import unify

requires_compiler = pytest.mark.skipif(not has_compiler(), reason="there is no compiler")
DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
FACTS = (
    Fact("date of birth", "08 November 1939"),
    Fact("height", "1.850"),
    Fact("population", "100000"),
    Fact("area", "1000000000"),
)
EXAMPLE = Example("1", "Asha Rao", FACTS, "en")


def create_random_model(bundle, seed):
    config = replace(bundle.model.config, tie_word_embeddings=False, scale_decoder_outputs=False)
    return T5(config).init_weights(seed)


def encode_sources(bundle, examples):
    return TokenSequences.from_lists(
        [bundle.example_encoder.encode_source(example, ()) for example in examples]
    )


@pytest.fixture(scope="module")
def is_allowed(bundle):
    """A function that returns whether the logits processor allows `text` for the facts of `EXAMPLE`."""
    capacity = DecoderCapacity(1, 1, 400, 4096, torch.device("cpu"))
    logits_processor = ConstraintLogitsProcessor(bundle, capacity)

    def is_allowed(text, language="en", is_character_level=False):
        unified = unify(text, language, bundle.metadata.script)
        character_ids = [
            bundle.tokenizer.token_to_id(character) for character in f" {unified}".replace(" ", "▁")
        ]
        token_ids = [*(character_ids if is_character_level else bundle.tokenizer.encode(unified)), EOS_ID]
        logits_processor.start_batch([replace(EXAMPLE, language=language)])
        sequences = torch.full((1, 1, capacity.max_length), EOS_ID, dtype=torch.int32)
        for length, token_id in enumerate(token_ids, 1):
            if logits_processor.get_token_mask(sequences, torch.tensor(length)).to_dense()[0, 0, token_id]:
                return False
            sequences[0, 0, length - 1] = token_id
            logits_processor.update_state(
                torch.tensor([[0]]), torch.tensor([[token_id]]), sequences, torch.tensor(length)
            )
        return True

    return is_allowed


@pytest.mark.parametrize(
    "text",
    [
        "born 8 November 1939.",
        "08, 1939 (1.85)",
        "1,00,000 or 100,000 or 100000",
        "the Mayor, in 1939",
        "Rao (Rao)",
        "1,00,00,00,000 or 1,000,000,000",
        "born born in",
    ],
)
def test_supported_text_is_allowed(is_allowed, text):
    assert is_allowed(text)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "born 1940",
            "born 193",
            "born 19390",
            "8.8",
            "1.8 m",
            "in May",
            "in May, 1939",
            "Rao ()",
            "Rao [ ; ]",
            "",
        ),
        *("Rao Rao Rao Rao Rao", "was born was born was born", "a Rao was b, c Rao was d, e Rao was f"),
    ],
)
def test_unsupported_empty_or_repetitive_text_is_banned(is_allowed, text):
    assert not is_allowed(text)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("is_character_level", [False, True])
def test_only_fact_month_is_allowed_under_any_tokenization(is_allowed, language, is_character_level):
    spellings = random.Random(0).sample(get_month_spellings(language), 20)
    assert [is_allowed(spelling.text, language, is_character_level) for spelling in spellings] == [
        spelling.month == 11 for spelling in spellings
    ]


def get_symbol(character):
    return NUMBER_SYMBOLS.index(character) if character in NUMBER_SYMBOLS else OTHER_SYMBOL


def build_transitions(allowed_numbers):
    transitions, (_, offset) = build_number_automata(
        [encode_number("7.25"), b"".join(map(encode_number, allowed_numbers))]
    )
    return transitions[offset:]


@given(st.permutations(["1", "1.8", "18", "1000", "10000.9"]))
def test_number_automaton_accepts_allowed_numbers_in_any_insertion_order(allowed_numbers):
    transitions, state = build_transitions(allowed_numbers), 0
    for character in "1. 1, 01 1.8. 18, 1,000 1000. 10,000.9 ":
        state = transitions[state, get_symbol(character)]
        assert state != REJECT_STATE


@given(
    st.text("0189., ", max_size=12),
    st.sets(st.sampled_from(["1", "8", "1.8", "18", "1000", "0.1", "10000.9"])),
)
def test_number_automaton_accepts_only_allowed_numbers(text, allowed_numbers):
    allowed_values = frozenset(map(Decimal, allowed_numbers))
    transitions, state = build_transitions(allowed_numbers), 0
    for character in f"{text} ":
        if (state := transitions[state, get_symbol(character)]) == REJECT_STATE:
            assert re.search(r"\d", text)
            return
    assert set(find_numbers(text)) <= allowed_values


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "num_beams"), [(0, 4), (1, 1), (2, 16)])
def test_untrained_model_satisfies_constraints(bundle, seed, num_beams):
    examples = get_tiny_split("test", tuple(LANGUAGES))
    model = create_random_model(bundle, seed).to(DEVICE)
    is_risky_token = torch.tensor(
        [
            bool(re.search(r"[\d()\[\].,]|मे|May|जून|[\ufdd0-\ufdef]", token))
            for token in bundle.tokenizer.tokens
        ],
        device=DEVICE,
    )
    model.lm_head.register_forward_hook(lambda _, __, logits: logits + 3 * is_risky_token)

    def find_violations(create_processors):
        search = BatchedBeamSearch(
            model, DecodingConfig(beams=num_beams), 40, bundle.banned_token_ids, create_processors
        )
        sequences = search(encode_sources(bundle, examples), examples)
        texts = bundle.example_encoder.decode_targets(sequences, examples)
        assert all(texts)
        return [
            text
            for text, example in zip(texts, examples, strict=True)
            if find_unsupported_numbers(text, example)
            or find_unsupported_months(text, example)
            or has_empty_brackets(text)
            or re.search(r"(\D)\1{11}", text)
        ]

    assert find_violations(lambda capacity: (ConstraintLogitsProcessor(bundle, capacity), None)) == []
    assert len(find_violations(lambda _: (None, None))) > len(examples) / 4


@pytest.mark.slow
@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=requires_compiler)])
@torch.inference_mode()
def test_dense_mask_matches_cpu_kernel_lookup(bundle, is_compiled):
    class StaticShapeBeamSearch(BeamSearch):
        """Run every step at full capacity, as under a CUDA graph."""

        def _run_step(self, active_count, length):
            self._step(self._decoder.capacity.batch_size, self._decoder.capacity.max_length)

    examples = get_tiny_split("test", ("en", "hi"))[:8]
    capacity = DecoderCapacity(8, 4, 24, 4096, torch.device("cpu"))
    sources = encode_sources(bundle, examples)
    model = create_random_model(bundle, 0)
    logit_bias = torch.zeros(model.output_vocab_size).index_fill(
        0, torch.tensor(bundle.banned_token_ids), -torch.inf
    )

    def run_search(search_class, logits_processor):
        search = search_class(CpuDecoder(model, capacity), logit_bias, DecodingConfig(), logits_processor)
        return search(sources, examples)

    with enable_compilation(is_compiled):
        dense_mask_sequences = run_search(StaticShapeBeamSearch, ConstraintLogitsProcessor(bundle, capacity))
    assert (
        dense_mask_sequences
        == run_search(CpuBeamSearch, ConstraintLogitsProcessor(bundle, capacity))
        != run_search(CpuBeamSearch, None)
    )

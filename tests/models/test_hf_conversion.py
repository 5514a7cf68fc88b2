"""Conversion between the native T5 and Hugging Face checkpoints."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, MT5Config, MT5ForConditionalGeneration

from xf2t.config.generation import DecodingConfig
from xf2t.decoding.engine import BatchedBeamSearch
from xf2t.models.hf_conversion import convert_hf_model, load_hf_checkpoint, save_hf_checkpoint
from xf2t.models.t5 import EOS_ID, T5, T5Config
from xf2t.runtime.packing import TokenSequences

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")
TEXTS = [
    "translate English to German: The house is wonderful.",
    "summarize: Douglas Adams was an English writer, born in Cambridge on 11 March 1952, who wrote comedy.",
    "translate English to French: Yes.",
    "Answer the question: what is the capital of India?",
]


def create_untied_mt5():
    torch.manual_seed(0)
    sizes = {"d_model": 48, "d_kv": 20, "d_ff": 64, "num_heads": 3, "num_layers": 3, "num_decoder_layers": 2}
    hf_model = MT5ForConditionalGeneration(MT5Config(vocab_size=100, **sizes))
    hf_model.lm_head.weight = torch.nn.Parameter(torch.randn(100, 48) / 4)
    return hf_model.eval()


@pytest.fixture(scope="module", params=["google-t5/t5-small", "google/flan-t5-small", "mt5"])
def hf_model_and_sources(request):
    """A Hugging Face model, and the input ids of a few sources."""
    if request.param == "mt5":
        generator = np.random.default_rng(0)
        return create_untied_mt5(), [
            [*generator.integers(2, 100, size).tolist(), EOS_ID] for size in (3, 200, 9, 30, 17)
        ]
    hf_model = AutoModelForSeq2SeqLM.from_pretrained(request.param, dtype=torch.float32)
    return hf_model, AutoTokenizer.from_pretrained(request.param)(TEXTS).input_ids


@torch.no_grad()
def compute_hf_logits(hf_model, sources, decoder_inputs):
    return torch.cat(
        [
            hf_model(torch.tensor([source]), decoder_input_ids=torch.tensor([decoder_input])).logits[0]
            for source, decoder_input in zip(sources, decoder_inputs, strict=True)
        ]
    )


@torch.no_grad()
def compute_native_logits(model, sources, decoder_inputs):
    return model(
        TokenSequences.from_lists(sources).pack(CPU), TokenSequences.from_lists(decoder_inputs).pack(CPU)
    )


def test_logits_match_transformers(hf_model_and_sources):
    hf_model, sources = hf_model_and_sources
    decoder_inputs = [[0, *source[:-1]] for source in reversed(sources)]
    actual = compute_native_logits(convert_hf_model(hf_model), sources, decoder_inputs)
    expected = compute_hf_logits(hf_model, sources, decoder_inputs)
    assert (actual - expected).abs().max() < 1e-4


@pytest.mark.parametrize(("beams", "length_penalty"), [(1, 1.0), (4, 1.0), (3, 0.5)])
def test_beam_search_matches_transformers(hf_model_and_sources, beams, length_penalty):
    hf_model, sources = hf_model_and_sources
    config = DecodingConfig(beams=beams, length_penalty=length_penalty, precision="fp32")
    actual = BatchedBeamSearch(convert_hf_model(hf_model), config, max_length=20)(
        TokenSequences.from_lists(sources)
    )
    padded = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, sources)), batch_first=True)
    options = {"num_beams": beams, "length_penalty": length_penalty} if beams > 1 else {}
    hf_outputs = hf_model.generate(padded, attention_mask=padded > 0, max_new_tokens=20, **options)
    expected = hf_outputs[:, 1:].tolist()
    assert actual == [row[: row.index(EOS_ID)] if EOS_ID in row else row for row in expected]


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("scaled", [True, False])
def test_saved_checkpoint_reproduces_logits_natively_and_in_transformers(tmp_path, tied, scaled):
    model = T5(
        T5Config(64, 32, 2, 48, 1, 2, tie_word_embeddings=tied, scale_decoder_outputs=scaled)
    ).init_weights(0)
    torch.nn.init.normal_(model.decoder.relative_attention_bias.weight)
    save_hf_checkpoint(model, tmp_path)
    batch = [[5, 6, 7, EOS_ID]], [[0, 9, 8]]
    expected, hf_model = compute_native_logits(model, *batch), AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    assert torch.equal(compute_native_logits(load_hf_checkpoint(tmp_path), *batch), expected)
    assert torch.equal(compute_native_logits(convert_hf_model(hf_model), *batch), expected)
    torch.testing.assert_close(compute_hf_logits(hf_model, *batch), expected, atol=1e-4, rtol=0)

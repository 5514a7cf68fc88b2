"""The Triton kernels, compared with reference implementations on a GPU or in Triton's interpreter."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from xf2t.config.generation import DecodingConfig
from xf2t.decoding.backends.reference import ReferenceDecoder
from xf2t.decoding.base import DecoderCapacity, TokenMask
from xf2t.decoding.beam_search import BeamSearch
from xf2t.models.attention import PaddedAttention
from xf2t.models.t5 import EOS_ID, T5, T5Config
from xf2t.runtime.packing import TokenSequences

pytest.importorskip("triton")

from xf2t.decoding.backends.triton import TritonDecoder
from xf2t.decoding.backends.triton_search import _LAUNCH_CONFIG, TritonBeamSearch
from xf2t.kernels.triton.attention import TritonAttention

pytestmark = pytest.mark.slow

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
requires_loop_support = pytest.mark.skipif(
    DEVICE.type == "cpu" and tuple(map(int, version("triton").split(".")[:2])) < (3, 7),
    reason="before Triton 3.7, the interpreter cannot convert a loop bound to int under recent NumPy",
)


@requires_loop_support
@pytest.mark.parametrize("attention_type", ["encoder", "causal", "cross"])
def test_attention_and_gradients_match_reference(attention_type):
    torch.manual_seed(0)
    query_segment_ids = torch.arange(5).repeat_interleave(torch.tensor([3, 70, 1, 20, 9])).to(DEVICE)
    key_segment_ids = (
        torch.arange(5).repeat_interleave(torch.tensor([40, 2, 35, 1, 6])).to(DEVICE)
        if attention_type == "cross"
        else query_segment_ids
    )
    q = torch.randn(len(query_segment_ids), 2, 16, device=DEVICE, requires_grad=True)
    kv = torch.randn(len(key_segment_ids), 2, 2, 16, device=DEVICE, requires_grad=True)
    bias = None if attention_type == "cross" else torch.randn(2, 41, device=DEVICE, requires_grad=True)
    grad_output, results = torch.randn_like(q), []
    for implementation in (TritonAttention, PaddedAttention):
        output = implementation(query_segment_ids, key_segment_ids, bias, attention_type == "causal")(q, kv)
        results.append(
            [output, *torch.autograd.grad(output, [q, kv] if bias is None else [q, kv, bias], grad_output)]
        )
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("has_token_mask", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_candidate_selection_matches_reference(has_token_mask, dtype):
    torch.manual_seed(0)
    shape, vocab_size = (3, 2), 2 * _LAUNCH_CONFIG["CHUNK_SIZE"] + 77
    with DEVICE:
        logits, scores = (3 * torch.randn(*shape, vocab_size)).to(dtype), torch.randn(shape)
        logit_bias = torch.rand(vocab_size).where(torch.rand(vocab_size) < 0.9, -torch.inf)
        banned_tokens = logits.topk(5).indices.int()
        banned_tokens[0, 0, 0], logits[1, 1, EOS_ID], logit_bias[EOS_ID] = EOS_ID, 20, 0.5
        events, forbidden_events = torch.randint(8, (4, vocab_size)).short(), torch.randint(3, shape).short()
        token_mask = (
            TokenMask(events, torch.randint(4, shape), forbidden_events, banned_tokens)
            if has_token_mask
            else None
        )
        capacity, last_tokens = DecoderCapacity(*shape, 1, 1, DEVICE), torch.zeros(shape, dtype=torch.long)
    decoder = SimpleNamespace(
        capacity=capacity, supports_cuda_graphs=False, decode_step=lambda _: logits.clone()
    )
    actual, expected = (
        search_class(decoder, logit_bias, DecodingConfig())._select_candidates(
            last_tokens, scores, token_mask, 6
        )
        for search_class in (TritonBeamSearch, BeamSearch)
    )
    torch.testing.assert_close(actual, expected)


@requires_loop_support
@pytest.mark.parametrize("num_beams", [1, 3])
@torch.inference_mode()
def test_beam_search_matches_reference(num_beams):
    model = T5(
        T5Config(64, 32, 1, 32, 1, 1, d_kv=16, tie_word_embeddings=False, scale_decoder_outputs=False)
    ).init_weights(1)
    torch.manual_seed(0)
    model.decoder.relative_attention_bias.weight.normal_()
    model.prepare_for_inference(DEVICE, torch.float32)
    logit_bias = torch.zeros(64, device=DEVICE).index_fill_(0, torch.tensor(EOS_ID, device=DEVICE), 1.0)
    generator, max_batch_size = np.random.default_rng(0), 300 if DEVICE.type == "cuda" else 5
    capacity = DecoderCapacity(max_batch_size, num_beams, 14, 50 * max_batch_size, DEVICE)
    triton_search = TritonBeamSearch(TritonDecoder(model, capacity), logit_bias, DecodingConfig())
    reference_search = BeamSearch(ReferenceDecoder(model, capacity), logit_bias, DecodingConfig())
    for batch_size in (
        max_batch_size,
        max_batch_size - 2,
    ):  # The second batch reuses the buffers of the first.
        sources = TokenSequences.from_lists(
            [generator.integers(2, 64, generator.integers(1, 50)) for _ in range(batch_size)]
        )
        outputs = triton_search(sources)
        assert outputs == reference_search(sources)
        assert len(set(map(len, outputs))) > 1


def test_kernels_compile_for_a_gpu_and_steps_are_graph_capturable(monkeypatch, request):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath / "tests"), prepend=os.pathsep)
    command = [sys.executable, request.config.rootpath / "tests/helpers/gpu_dry_run.py", "90"]
    assert json.loads(subprocess.check_output(command)) == {
        "compiled": [
            "_attention_backward_keys",
            "_attention_backward_queries",
            "_attention_forward",
            "_chunk_topk_kernel",
            "_decode_attention_kernel",
        ],
        "uncapturable": [],
    }

"""The CPU kernels and int8 layers, compared with PyTorch reference implementations."""

import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch

from xf2t.errors import UserError
from xf2t.kernels.cpu.attention import SpanAttention
from xf2t.kernels.cpu.int8_gemm import NumbaInt8Matmul, OneDnnInt8Matmul, create_int8_matmul, quantize_matrix
from xf2t.kernels.cpu.jit import log_sum_exp, reduce_max
from xf2t.kernels.cpu.layers import FusedAddRMSNorm, FusedGatedGelu
from xf2t.models.attention import PaddedAttention
from xf2t.models.layers import _add_rms_norm, _apply_activation
from xf2t.models.loss import compute_token_losses, cross_entropy
from xf2t.models.t5 import T5, T5Config
from xf2t.runtime.device import enable_compilation, has_compiler, select_inference_dtype
from xf2t.runtime.packing import TokenSequences

CPU = torch.device("cpu")
requires_int8 = pytest.mark.skipif(select_inference_dtype("auto", CPU) != torch.int8, reason="needs AVX2")


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@pytest.mark.parametrize("attention_type", ["encoder", "causal", "cross"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_and_gradients_match_reference(attention_type, dtype):
    query_segment_ids = torch.arange(5).repeat_interleave(torch.tensor([3, 70, 1, 20, 8]))
    key_segment_ids = (
        torch.arange(5).repeat_interleave(torch.tensor([40, 2, 35, 1, 6]))
        if attention_type == "cross"
        else query_segment_ids
    )
    q, kv = (
        5 * torch.randn(len(query_segment_ids), 2, 16),
        torch.randn(len(key_segment_ids), 2, 2, 16).to(dtype),
    )
    bias = None if attention_type == "cross" else torch.randn(2, 41)
    inputs = [tensor.requires_grad_() for tensor in (q, kv, bias) if tensor is not None]
    arguments, grad_output = (
        (query_segment_ids, key_segment_ids, bias, attention_type == "causal"),
        torch.randn_like(q),
    )
    outputs = SpanAttention.from_segment_ids(*arguments)(q, kv), PaddedAttention(*arguments)(q, kv.float())
    with torch.no_grad():
        torch.testing.assert_close(SpanAttention.from_segment_ids(*arguments)(q, kv), outputs[1])
    kernel_results, reference_results = (
        [output, *torch.autograd.grad(output, inputs, grad_output)] for output in outputs
    )
    torch.testing.assert_close(
        kernel_results, reference_results, atol=1e-4, rtol=1e-4 if dtype == torch.float32 else 1e-2
    )


@pytest.mark.parametrize(
    ("dtype", "compiled"),
    [
        (torch.float32, False),
        (torch.bfloat16, False),
        pytest.param(
            torch.float32,
            True,
            marks=[pytest.mark.slow, pytest.mark.skipif(not has_compiler(), reason="needs g++")],
        ),
    ],
)
def test_rms_norm_gelu_and_gradients_match_reference(dtype, compiled):
    residual, weight = 3 * torch.randn(19, 50), torch.randn(50)
    hidden_states, gelu_input = (4 * torch.randn(19, width).to(dtype) for width in (50, 100))
    inputs = [tensor.requires_grad_() for tensor in (residual, hidden_states, weight, gelu_input)]
    kernel_results = (
        *FusedAddRMSNorm.run(residual, hidden_states, weight, 0.1),
        FusedGatedGelu.run(gelu_input),
    )
    with enable_compilation(compiled):
        reference_results = (
            *_add_rms_norm(residual, hidden_states, weight, 0.1, 0.0),
            _apply_activation(gelu_input.float(), True, 0.0),
        )
    grad_output = [torch.randn_like(output) for output in kernel_results]
    results = (
        [*outputs, *torch.autograd.grad(outputs, inputs, grad_output)]
        for outputs in (kernel_results, reference_results)
    )
    for actual, expected in zip(*results, strict=True):
        assert compute_relative_error(actual.detach(), expected.detach()) < (
            1e-6 if dtype == torch.float32 else 4e-3
        )
    assert [output.dtype for output in kernel_results] == [torch.float32, dtype, dtype]


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_cross_entropy_and_gradient_match_reference(dtype, smoothing):
    logits, labels = (6 * torch.randn(50, 1003)).to(dtype).requires_grad_(), torch.randint(30, (50,))
    losses = (
        cross_entropy(logits.clone(), labels, smoothing),
        torch.nn.functional.cross_entropy(
            logits.float(), labels, reduction="none", label_smoothing=smoothing
        ),
    )
    grad_output = torch.randn(50)
    torch.testing.assert_close(*([loss, *torch.autograd.grad(loss, logits, grad_output)] for loss in losses))


@pytest.mark.parametrize("scale", [0.1, 10, 1000])
def test_log_sum_exp_matches_reference(scale):
    values = scale * torch.randn(1001)
    actual = log_sum_exp(values.numpy(), reduce_max(values.numpy()))
    assert actual == pytest.approx(float(values.double().logsumexp(0)), rel=1e-6)


@requires_int8
@pytest.mark.parametrize("matmul_class", [NumbaInt8Matmul, OneDnnInt8Matmul])
def test_int8_matmul_is_exact_at_extreme_values(matmul_class):
    rows, matrix = torch.randn(67, 128), torch.randint(-63, 64, (4160, 128))
    # The Hadamard transform spreads a one-hot group evenly, so every value quantizes to the maximum.
    rows[0], matrix[0], matrix[1] = (torch.arange(128) % 64 == 0).float(), 63, -63
    (quantized, row_scales), scales = quantize_matrix(rows), torch.rand(4160)
    assert (quantized[0] == 63).all()
    actual = matmul_class(matrix.to(torch.int8), scales)(rows)
    assert torch.equal(actual, (quantized.long() @ matrix.T).float() * scales * 64 * row_scales[:, None])


@requires_int8
def test_numba_and_onednn_matmuls_are_bitwise_equal():
    rows, matrix = torch.randn(100_000, 128), quantize_matrix(torch.randn(64, 128))
    assert torch.equal(NumbaInt8Matmul(*matrix)(rows), OneDnnInt8Matmul(*matrix)(rows))


@requires_int8
@pytest.mark.slow
def test_compiled_and_cached_kernels_are_bitwise_equal(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    command = [sys.executable, Path(__file__).parents[1] / "helpers/kernel_digest.py"]
    first_digest = subprocess.check_output(command, text=True)
    assert list(tmp_path.rglob("*.nbi"))
    assert subprocess.check_output(command, text=True) == first_digest != ""


@requires_int8
@pytest.mark.parametrize(("inputs", "outputs"), [(256, 64), (50, 21)])
def test_int8_matmul_tolerates_an_outlier_feature(inputs, outputs):
    rows, weight = torch.randn(9, inputs), torch.randn(outputs, inputs)
    rows[:, 3], weight[:, 3], rows[0] = 100, 0, 0
    actual = create_int8_matmul(*quantize_matrix(weight))(rows)
    assert compute_relative_error(actual, rows @ weight.T) < 0.3  # About 0.5 without the rotation.
    assert not actual[0].any()


@requires_int8
@pytest.mark.parametrize("gated", [True, False])
@torch.inference_mode()
def test_int8_logits_are_close_to_fp32_and_batch_invariant(gated):
    fp32_model = T5(
        T5Config(64, 32, 2, 48, 2, 2, d_kv=16, is_gated_act=gated, tie_word_embeddings=False)
    ).init_weights(0)
    int8_model, generator = (
        deepcopy(fp32_model).prepare_for_inference(CPU, torch.int8),
        np.random.default_rng(0),
    )
    model_inputs = [
        [generator.integers(2, 64, generator.integers(1, 40)) for _ in range(9)] for _ in range(2)
    ]

    def compute_logits(model, batch_slice):
        return model(
            *(TokenSequences.from_lists(sequences[batch_slice]).pack(CPU) for sequences in model_inputs)
        )

    batched_logits = compute_logits(int8_model, slice(9))
    assert 0 < compute_relative_error(batched_logits, compute_logits(fp32_model, slice(9))) < 0.06
    assert torch.equal(
        batched_logits, torch.cat([compute_logits(int8_model, slice(index, index + 1)) for index in range(9)])
    )


@requires_int8
def test_quantization_is_independent_of_memory_layout():
    transposed = torch.randn(150, 200)[:, 3:].T
    torch.testing.assert_close(
        quantize_matrix(transposed), quantize_matrix(transposed.contiguous()), atol=0, rtol=0
    )


@requires_int8
@pytest.mark.parametrize("tied", [True, False])
def test_int8_gradients_are_close_to_fp32(tied, monkeypatch):
    monkeypatch.setattr("xf2t.models.quantization._GRADIENT_CHUNK_SIZE", 128)
    model = T5(T5Config(300, 64, 2, 48, 2, 2, d_kv=16, tie_word_embeddings=tied)).init_weights(0)
    generator = np.random.default_rng(0)
    model_inputs = [
        TokenSequences.from_lists(
            [generator.integers(2, 300, generator.integers(1, 40)) for _ in range(9)]
        ).pack(CPU)
        for _ in range(2)
    ]
    int8_gradients, fp32_gradients = (
        torch.autograd.grad(compute_token_losses(variant, *model_inputs).sum(), list(model.parameters()))
        for variant in (model.create_quantized_copy(), model)
    )
    errors = list(map(compute_relative_error, int8_gradients, fp32_gradients))
    assert 0 < min(errors) < max(errors) < 0.15


def test_int8_precision_raises_on_a_gpu():
    with pytest.raises(UserError, match="x86 CPU"):
        select_inference_dtype("int8", torch.device("cuda"))

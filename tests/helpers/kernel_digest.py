"""Prints the SHA-256 digest of each CPU kernel's output_weight for fixed inputs."""

import hashlib

import numpy as np
import torch

from xf2t.decoding.backends.cpu_sampling import _sample_tokens
from xf2t.kernels.cpu.int8_gemm import NumbaInt8Matmul, quantize_matrix
from xf2t.models.loss import cross_entropy
from xf2t.transliteration.network import beam_search_chunks, pack_panels

torch.manual_seed(0)
rows, logits = torch.randn(100_000, 64), 6 * torch.randn(500, 1003)
token_ids, scores = torch.empty(500, dtype=torch.long), torch.empty(500)
_sample_tokens(logits, np.arange(500), np.float32(1), torch.rand(500), token_ids, scores)
embeddings, hidden_weight, output_weight = (
    torch.randn(shape).numpy() / 8 for shape in ((200, 64), (64, 64), (64, 50))
)
context_ids, history_ids = torch.randint(100, (300, 10)).numpy(), np.arange(100, 200).reshape(2, 50)
results = {
    "matmul": NumbaInt8Matmul(*quantize_matrix(torch.randn(64, 64)))(rows),
    "loss": cross_entropy(logits, token_ids, 0.1),
    "sampling": scores,
    "transliteration": beam_search_chunks(
        context_ids, history_ids, embeddings, pack_panels(hidden_weight), pack_panels(output_weight)
    )[1],
}
for name, result in results.items():
    print(name, hashlib.sha256(np.asarray(result).tobytes()).hexdigest())

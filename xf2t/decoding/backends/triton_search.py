"""Beam search on a GPU, with log-softmax, token masking and top-k fused into one Triton kernel."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from xf2t.decoding.base import TokenMask
from xf2t.decoding.beam_search import BeamSearch, Candidates
from xf2t.kernels.triton.attention import Block
from xf2t.models.t5 import EOS_ID
from xf2t.runtime.device import maybe_compile

_LAUNCH_CONFIG = {"CHUNK_SIZE": 2048, "num_warps": 2, "enable_fp_fusion": True}


class TritonBeamSearch(BeamSearch):
    """A `BeamSearch` that takes the top-k of each vocabulary chunk in a kernel, then merges the chunks."""

    def _select_candidates(
        self, input_ids: Tensor, beam_scores: Tensor, mask: TokenMask | None, top_k: int
    ) -> Candidates:
        logits, vocab_size = self._decoder.decode_step(input_ids), len(self._logit_bias)
        chunk_count = triton.cdiv(vocab_size, _LAUNCH_CONFIG["CHUNK_SIZE"])
        banned_count = mask.banned_tokens.shape[2] if mask else 0
        eos_logits = torch.empty_like(beam_scores)
        log_sum_exps = beam_scores.new_empty(*beam_scores.shape, chunk_count)
        top_logits = beam_scores.new_empty(*beam_scores.shape, chunk_count * top_k)
        top_tokens = input_ids.new_empty(*beam_scores.shape, chunk_count * top_k)
        mask_tensors = map(Tensor.contiguous, mask) if mask else [None] * len(TokenMask._fields)
        _chunk_topk_kernel[beam_scores.numel(), chunk_count](
            logits, self._logit_bias, *mask_tensors, log_sum_exps, eos_logits, top_logits, top_tokens,
            vocab_size, top_k, banned_count, triton.next_power_of_2(banned_count + 1), EOS_ID,
            **_LAUNCH_CONFIG,
        )  # fmt: skip
        return _merge_chunks(beam_scores, log_sum_exps, eos_logits, top_logits, top_tokens, top_k)


@triton.jit
def _chunk_topk_kernel(
    Logits: Block, LogitBias: Block, Events: Block, States: Block, ForbiddenEvents: Block,
    BannedTokens: Block, LogSumExps: Block, EosLogits: Block, TopLogits: Block, TopTokens: Block,
    VOCAB_SIZE: tl.constexpr, TOP_K: tl.constexpr, banned_count: Block, MAX_BANNED_COUNT: tl.constexpr,
    EOS_ID: tl.constexpr, CHUNK_SIZE: tl.constexpr,
) -> None:  # fmt: skip
    """Store the log-sum-exp of one chunk of one beam's logits, and its `TOP_K` masked and biased logits.

    EOS is excluded from the top-k, and stored in `EosLogits`. Banned entries of `Logits` are overwritten.
    """
    beam, chunk = tl.program_id(0).to(tl.int64), tl.program_id(1)
    beam_logits, output_index = Logits + beam * VOCAB_SIZE, beam * tl.num_programs(1) + chunk
    tokens = chunk * CHUNK_SIZE + tl.arange(0, CHUNK_SIZE)
    logits = tl.load(beam_logits + tokens, tokens < VOCAB_SIZE, -float("inf")).to(tl.float32)
    max_logit = tl.max(logits)
    tl.store(LogSumExps + output_index, max_logit + tl.log(tl.sum(tl.exp(logits - max_logit))))
    if Events is not None:
        # Registers cannot be indexed, so the banned logits are overwritten in memory and loaded again.
        indices = tl.arange(0, MAX_BANNED_COUNT)
        banned = tl.load(BannedTokens + beam * banned_count + indices, indices < banned_count, 0)
        tl.debug_barrier()
        is_in_chunk = (indices < banned_count) & (banned // CHUNK_SIZE == chunk)
        tl.store(beam_logits + banned, -float("inf"), is_in_chunk)
        tl.debug_barrier()
        logits = tl.load(beam_logits + tokens, tokens < VOCAB_SIZE, -float("inf")).to(tl.float32)
        events = tl.load(Events + tl.load(States + beam) * VOCAB_SIZE + tokens, tokens < VOCAB_SIZE, 0)
        logits = tl.where(events & tl.load(ForbiddenEvents + beam) != 0, -float("inf"), logits)
    logits += tl.load(LogitBias + tokens, tokens < VOCAB_SIZE, 0)
    if chunk == 0:
        tl.store(EosLogits + beam, tl.max(tl.where(tokens == EOS_ID, logits, -float("inf"))))
    selected_token = EOS_ID
    for rank in range(TOP_K):
        logits = tl.where(tokens == selected_token, -float("inf"), logits)
        top_logit, index = tl.max(logits, 0, return_indices=True)
        selected_token = chunk * CHUNK_SIZE + index
        tl.store(TopLogits + output_index * TOP_K + rank, top_logit)
        tl.store(TopTokens + output_index * TOP_K + rank, selected_token)


@maybe_compile
def _merge_chunks(
    beam_scores: Tensor,
    log_sum_exps: Tensor,
    eos_logits: Tensor,
    top_logits: Tensor,
    top_tokens: Tensor,
    top_k: int,
) -> Candidates:
    """Normalize `top_logits` [rows, num_beams, chunks * top_k], and return each row's `top_k` candidates."""
    offsets = beam_scores - log_sum_exps.logsumexp(2)
    scores, indices = (top_logits + offsets[..., None]).flatten(1).topk(top_k)
    tokens = top_tokens.flatten(1).gather(1, indices)
    return indices // top_logits.shape[2], tokens, scores, eos_logits + offsets

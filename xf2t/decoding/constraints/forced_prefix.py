"""Forced decoding of the entity's label, so that the model conditions its sentence on the correct name."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from xf2t.data.records import Example
from xf2t.decoding.base import DecoderCapacity
from xf2t.decoding.beam_search import CandidateRescorer, Candidates
from xf2t.models.bundle import ModelBundle
from xf2t.models.example_encoder import get_language
from xf2t.text.scripts import QUOTE, unify
from xf2t.text.words import to_ascii_latin

_NO_FORCED_TOKEN = -1


def encode_forced_prefix(bundle: ModelBundle, example: Example) -> list[int]:
    """Return the token ids of the entry of `example.names` for its language, or [] if there is none.

    Characters outside the output vocabulary are dropped, and the result has at most `max_length // 3` tokens.
    After decoding, the caller replaces these tokens with the exact label.
    """
    language, tokenizer = get_language(example), bundle.tokenizer
    if language not in example.names:
        return []

    def is_output_token(token_id: int) -> bool:
        vocab_size = bundle.metadata.output_vocab_size or len(tokenizer)
        return bool(tokenizer.is_text[token_id]) and token_id < vocab_size

    label = bundle.example_encoder.get_placeholders(example).mask_names(example.names[language])
    text = unify(to_ascii_latin(label), language, bundle.metadata.script).replace(QUOTE, "")
    token_ids = []
    for token_id in tokenizer.encode(text):
        if is_output_token(token_id):
            token_ids.append(token_id)
        elif tokenizer.is_text[token_id]:
            token_ids += filter(is_output_token, map(tokenizer.token_to_id, tokenizer.tokens[token_id]))
    return token_ids[: bundle.metadata.max_length // 3]


class ForcedPrefix:
    """A `CandidateRescorer` that forces each example's prefix with score 0, then applies `next_rescorer`.

    A logits processor would add the log-probability of an unlikely name to the score. The length penalty
    would then favor long outputs, which amortize that cost.
    """

    def __init__(
        self, bundle: ModelBundle, capacity: DecoderCapacity, next_rescorer: CandidateRescorer | None
    ) -> None:
        batch_size, num_beams, max_length, _, device = capacity
        self._bundle, self._next_rescorer = bundle, next_rescorer
        self.candidate_count = next_rescorer.candidate_count if next_rescorer else num_beams
        self.can_increase_scores = bool(next_rescorer and next_rescorer.can_increase_scores)
        self._pending_tokens = torch.full((batch_size, max_length // 3 + 1), _NO_FORCED_TOKEN, device=device)
        # Only one beam stays active during the prefix.
        self._forced_scores = torch.full((self.candidate_count,), -math.inf, device=device)
        self._forced_scores[0] = 0
        self.state = (self._pending_tokens, *(next_rescorer.state if next_rescorer else ()))

    def start_batch(self, examples: Sequence[Example]) -> None:
        """Store the `encode_forced_prefix` tokens of each of `examples`."""
        pending_tokens = np.full(self._pending_tokens.shape, _NO_FORCED_TOKEN)
        for row, example in zip(pending_tokens, examples, strict=False):
            prefix = encode_forced_prefix(self._bundle, example)
            row[: len(prefix)] = prefix
        self._pending_tokens.copy_(torch.from_numpy(pending_tokens))
        if self._next_rescorer:
            self._next_rescorer.start_batch(examples)

    def rescore_candidates(
        self, beam_indices: Tensor, tokens: Tensor, scores: Tensor, eos_scores: Tensor
    ) -> Candidates:
        """Return the candidates, replaced by the next forced token in each row that has one."""
        pending_tokens = self._pending_tokens[: len(tokens)]
        is_unforced = pending_tokens[:, :1] == _NO_FORCED_TOKEN
        candidates = (
            beam_indices * is_unforced,
            tokens.where(is_unforced, pending_tokens[:, :1]),
            scores.where(is_unforced, self._forced_scores),
            eos_scores.where(is_unforced, -math.inf),
        )
        pending_tokens[:, :-1] = pending_tokens[:, 1:].clone()
        return self._next_rescorer.rescore_candidates(*candidates) if self._next_rescorer else candidates

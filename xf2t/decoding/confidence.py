"""Confident decoding: a rescorer that adds each word's support in the facts to a hypothesis's score.

A word's bonus accrues in proportion to the letters generated so far, and is subtracted if the prefix becomes
a different word. The final bonus is therefore independent of the tokenization.
"""

from collections.abc import Sequence

import numpy as np
import regex
import torch
from torch import Tensor

from xf2t.data.records import Example
from xf2t.decoding.base import DecoderCapacity
from xf2t.decoding.beam_search import Candidates
from xf2t.decoding.glossary import Glossary, get_glossary_terms
from xf2t.models.bundle import ModelBundle
from xf2t.models.example_encoder import get_language
from xf2t.runtime.device import maybe_compile
from xf2t.text.dates import LETTER
from xf2t.text.scripts import unify

_TRAILING_LETTERS = regex.compile(f"{LETTER}*$")
_HASH_BASE = 0x9E3779B97F4A7C15
"""The base of the rolling polynomial hash, modulo 2**64, that identifies a word prefix."""
_MAX_TERMS_PER_INPUT = 32
"""The facts of a planned sentence have fewer terms."""
_MAX_TERMS_PER_PREFIX = 4


class ConfidenceRescorer:
    """A `CandidateRescorer` that adds `weight` times the `glossary` similarity of each supported word."""

    can_increase_scores = True

    def __init__(
        self,
        bundle: ModelBundle,
        glossary: Glossary,
        weight: float,
        candidate_count: int,
        capacity: DecoderCapacity,
    ) -> None:
        batch_size, num_beams, *_, device = capacity
        self.candidate_count = max(candidate_count, num_beams)
        self._id_by_term: dict[tuple[str, str], int] = {}
        self._seed_by_language = {
            language: seed for seed, language in enumerate(bundle.metadata.languages, 1)
        }
        hashes, term_ids, bonuses = self._build_prefix_index(bundle, glossary)
        self._prefix_index = hashes.to(device), term_ids.to(device), weight * bonuses.to(device)
        suffixes = [_TRAILING_LETTERS.search(token)[0] for token in bundle.tokenizer.tokens]
        # One (multiplier, addend) per token. A non-letter starts a new word, so its multiplier is 0.
        hash_updates = [
            (pow(_HASH_BASE, len(token), 1 << 64) * (suffix == token), _hash_letters(suffix))
            for token, suffix in zip(bundle.tokenizer.tokens, suffixes, strict=True)
        ]
        self._hash_updates = torch.from_numpy(np.array(hash_updates, np.uint64).view(np.int64)).to(device)
        self._placeholder_ids, self._weight = bundle.tokenizer.placeholder_ids, weight
        self._term_ids = torch.zeros(batch_size, _MAX_TERMS_PER_INPUT, dtype=torch.int32, device=device)
        self._hash_seeds = torch.zeros(batch_size, 1, dtype=torch.long, device=device)
        self._word_hashes = torch.zeros(batch_size, num_beams, dtype=torch.long, device=device)
        self._bonuses = torch.zeros(batch_size, num_beams, 2, device=device)
        self.state = self._term_ids, self._hash_seeds, self._word_hashes, self._bonuses

    def start_batch(self, examples: Sequence[Example]) -> None:
        """Store the glossary term ids and the language of each of `examples`, and reset the beams' words."""
        term_ids = np.zeros((len(examples), _MAX_TERMS_PER_INPUT), np.int32)
        for row, example in zip(term_ids, examples, strict=True):
            keys = [(get_language(example), term) for term in get_glossary_terms(example)]
            known_ids = list(filter(None, map(self._id_by_term.get, keys)))[:_MAX_TERMS_PER_INPUT]
            row[: len(known_ids)] = known_ids
        self._term_ids[: len(examples)] = torch.from_numpy(term_ids)
        self._hash_seeds[: len(examples), 0] = torch.tensor(
            [self._seed_by_language[get_language(example)] for example in examples]
        )
        self._word_hashes.zero_()
        self._bonuses.zero_()

    def rescore_candidates(
        self, beam_indices: Tensor, tokens: Tensor, scores: Tensor, eos_scores: Tensor
    ) -> Candidates:
        """Add support bonuses to `scores` and `eos_scores`, and return the best `num_beams` candidates."""
        term_ids, hash_seeds, word_hashes, bonuses = (tensor[: len(tokens)] for tensor in self.state)
        # A name placeholder stands for a word of the facts, so it is fully supported.
        is_placeholder = (tokens >= self._placeholder_ids.start) & (tokens < self._placeholder_ids.stop)
        candidates, next_word_hashes, next_bonuses = _apply_support_bonuses(
            beam_indices, tokens, scores + self._weight * is_placeholder, eos_scores,
            term_ids, hash_seeds, word_hashes, bonuses, self._hash_updates, *self._prefix_index,
        )  # fmt: skip
        word_hashes.copy_(next_word_hashes)
        bonuses.copy_(next_bonuses)
        return candidates

    def _build_prefix_index(self, bundle: ModelBundle, glossary: Glossary) -> tuple[Tensor, Tensor, Tensor]:
        """Assign ids to the terms of `glossary`, and index every prefix of its words.

        Return the sorted prefix hashes [n], their term ids [n, _MAX_TERMS_PER_PREFIX], and the bonuses
        [n, _MAX_TERMS_PER_PREFIX, 2]: as a partial word, and as a complete word.
        """
        rows = []
        for language, seed in self._seed_by_language.items():
            for term, support_by_word in glossary.entries.get(language, {}).items():
                term_id = self._id_by_term[language, term] = len(self._id_by_term) + 1
                for word, support in support_by_word.items():
                    letters, prefix_hash = unify(word, language, bundle.metadata.script), 0
                    for length, letter in enumerate(letters, 1):
                        prefix_hash = (prefix_hash * _HASH_BASE + ord(letter)) % (1 << 64)
                        partial_bonus = support * length / len(letters)
                        complete_bonus = support * (length == len(letters))
                        rows.append((prefix_hash ^ seed, term_id, partial_bonus, complete_bonus))
        table = np.array(
            [*rows, (0, 0, 0, 0)],
            [("hash", np.uint64), ("term", np.int32), ("partial", np.float32), ("complete", np.float32)],
        )
        signed_hashes = table["hash"].view(np.int64)
        order = np.lexsort((-table["partial"], -table["complete"], signed_hashes))
        hashes, starts, counts = np.unique(signed_hashes[order], return_index=True, return_counts=True)
        offsets = np.minimum(np.arange(_MAX_TERMS_PER_PREFIX), counts[:, None] - 1)
        entries = table[order][starts[:, None] + offsets]
        bonuses = np.stack([entries["partial"], entries["complete"]], -1)
        return torch.from_numpy(hashes), torch.from_numpy(entries["term"].copy()), torch.from_numpy(bonuses)


def _hash_letters(letters: str) -> int:
    return sum(ord(letter) * _HASH_BASE**power for power, letter in enumerate(reversed(letters))) % (1 << 64)


@maybe_compile
def _apply_support_bonuses(
    beam_indices: Tensor,
    tokens: Tensor,
    scores: Tensor,
    eos_scores: Tensor,
    term_ids: Tensor,
    hash_seeds: Tensor,
    word_hashes: Tensor,
    bonuses: Tensor,
    hash_updates: Tensor,
    prefix_hashes: Tensor,
    prefix_term_ids: Tensor,
    prefix_bonuses: Tensor,
) -> tuple[Candidates, Tensor, Tensor]:
    """Return the best `num_beams` rescored candidates, and their new `word_hashes` and `bonuses`."""
    multipliers, addends = hash_updates[tokens].unbind(-1)
    candidate_hashes = word_hashes.gather(1, beam_indices) * multipliers + addends
    keys = candidate_hashes ^ hash_seeds
    entries = torch.searchsorted(prefix_hashes, keys).clamp(max=len(prefix_hashes) - 1)
    is_fact_term = (prefix_term_ids[entries][..., None] == term_ids[:, None, None]).any(-1)
    is_supported = is_fact_term & (prefix_hashes[entries] == keys)[..., None]
    candidate_bonuses = (prefix_bonuses[entries] * is_supported[..., None]).amax(2)

    partial_bonuses, complete_bonuses = bonuses.unbind(-1)
    final_bonuses = complete_bonuses.gather(1, beam_indices) * (multipliers == 0)
    scores = scores + candidate_bonuses[..., 0] + final_bonuses - partial_bonuses.gather(1, beam_indices)
    scores, top_indices = scores.topk(word_hashes.shape[1])
    eos_scores = eos_scores + complete_bonuses - partial_bonuses
    return (
        (beam_indices.gather(1, top_indices), tokens.gather(1, top_indices), scores, eos_scores),
        candidate_hashes.gather(1, top_indices),
        candidate_bonuses.gather(1, top_indices[..., None].expand(-1, -1, 2)),
    )

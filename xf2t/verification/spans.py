"""Aggregation of per-word scores into a sentence's support score and its unsupported spans."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

from xf2t.verification.support import MATCH_THRESHOLD

# These, and the weights in `find_unsupported_names`, were chosen on the tuning half of benchmarks/faults.py.
_COMMON_RATE, _RARE_RATE = 0.1, 0.002
"""The expected rates at which a word's unsupported score reaches 0 and 1."""
_MIN_NAME_PROBABILITY = 0.25
_NAME_SCORE_THRESHOLD = 2.8
_CLAUSE_SCORE_THRESHOLD = 3.5
_MIN_WORD_WEIGHT = 0.4
"""The weight of a common unmatched word in a clause. It is positive, since clauses contain such words."""


class WordScores(NamedTuple):
    """The evidence for and against the support of one word of a sentence."""

    similarity: float
    """The word's maximum similarity to a fact term."""
    unsupported_score: float
    """The result of `compute_unsupported_score`."""
    name_probability: float


def compute_unsupported_score(similarity: float, expected_rate: float) -> float:
    """Return a score from 0, for a word that the facts or their predicates explain, to 1.

    `similarity` is the word's best match with a fact term, and `expected_rate` is the rate at which it
    occurs unmatched with the facts' predicates in the corpus.
    """
    if similarity > MATCH_THRESHOLD or expected_rate >= _COMMON_RATE:
        return 0.0
    return min(math.log(_COMMON_RATE / expected_rate) / math.log(_COMMON_RATE / _RARE_RATE), 1.0)


def compute_support(words: Sequence[WordScores]) -> float:
    """Return the supported fraction of `words`, with unmatched words weighted by `unsupported_score`."""
    supported_count = sum(word.similarity > MATCH_THRESHOLD for word in words)
    if not supported_count:
        return 0.0
    return supported_count / (supported_count + sum(word.unsupported_score for word in words))


def find_unsupported_names(
    words: Sequence[WordScores], is_entity_missing: bool, is_object_missing: bool
) -> Iterator[range]:
    """Yield the index range of each run of `words` that is probably a name without support in the facts.

    A run scores higher if it may replace a name that the sentence omits: the entity (`is_entity_missing`)
    or a capitalized object (`is_object_missing`).
    """
    candidate_mask = [
        word.unsupported_score > 0 and word.name_probability > _MIN_NAME_PROBABILITY for word in words
    ]
    for is_candidate, group in groupby(range(len(words)), candidate_mask.__getitem__):
        if is_candidate:
            indices = list(group)
            similarities, unsupported_scores, probabilities = zip(
                *(words[index] for index in indices), strict=True
            )
            score = sum(probabilities) + 1.8 * max(unsupported_scores) - 2 * fmean(similarities)
            score += is_object_missing + is_entity_missing * (1.3 if indices[0] == 0 else 0.4)
            if score > _NAME_SCORE_THRESHOLD:
                yield range(indices[0], indices[-1] + 1)


def find_unsupported_clauses(words: Sequence[WordScores]) -> Iterator[range]:
    """Yield the index ranges in which unsupported `words` outweigh supported ones (Kadane's algorithm)."""
    start = end = 0
    total = max_total = 0.0
    for index, word in enumerate(words):
        if word.similarity > MATCH_THRESHOLD:
            total -= 1
        else:
            total += _MIN_WORD_WEIGHT + (1 - _MIN_WORD_WEIGHT) * word.unsupported_score
        if total > max_total:
            max_total, end = total, index + 1
        if total <= 0 or index == len(words) - 1:
            if max_total > _CLAUSE_SCORE_THRESHOLD:
                yield range(start, end)
            start, total, max_total = index + 1, 0.0, 0.0

"""Curriculum learning and language upsampling, which select the examples of each training phase."""

from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from xf2t.config.training import CurriculumConfig
from xf2t.data.records import Example
from xf2t.errors import UserError, format_suggestion


class LanguageRanking(NamedTuple):
    """The scores of one language's examples. Each language is ranked separately, since scales differ."""

    scores: np.ndarray
    shard_indices: np.ndarray
    """Each example's equal-sized shard, from 0 for the lowest scores to `phases - 1`."""


def _get_expanding_mask(ranking: LanguageRanking, phase: int, config: CurriculumConfig) -> np.ndarray:
    """Select the lowest-scoring shard first, and add one shard per phase."""
    return ranking.shard_indices <= phase


def _get_annealing_mask(ranking: LanguageRanking, phase: int, config: CurriculumConfig) -> np.ndarray:
    """Select all shards first, and drop the lowest-scoring one after each phase."""
    return ranking.shard_indices >= phase


def _compute_soft_mask(ranking: LanguageRanking, phase: int, config: CurriculumConfig) -> np.ndarray:
    """Return probabilities that follow a tanh step centered on the score quantile of `phase`."""
    threshold = np.quantile(ranking.scores, phase / config.phases)
    temperature = config.softness * ranking.scores.std() or 1.0
    return (1 + np.tanh((ranking.scores - threshold) / temperature)) / 2


SCHEDULES: dict[str, Callable[[LanguageRanking, int, CurriculumConfig], np.ndarray]] = {
    "expanding": _get_expanding_mask,
    "annealing": _get_annealing_mask,
    "probabilistic": _compute_soft_mask,
}
"""Each schedule returns, for every example, the probability that the phase includes it."""


def select_phase_indices(
    examples: Sequence[Example], config: CurriculumConfig, seed: int
) -> list[np.ndarray]:
    """Return, for each curriculum phase, the indices of the `examples` that it trains on.

    An example's random draws depend only on `seed` and on its language and id, not on its index.
    """
    if config.schedule == "none":
        return [np.arange(len(examples))]
    scores, tie_breakers = get_scores(examples, config.score), _hash_to_uniform(examples, f"{seed}")
    probabilities = np.zeros((config.phases, len(examples)))
    for indices in group_indices_by_language(examples).values():
        ranks = np.lexsort((tie_breakers[indices], scores[indices])).argsort()
        ranking = LanguageRanking(scores[indices], ranks * config.phases // len(indices))
        for phase in range(config.phases):
            probabilities[phase, indices] = SCHEDULES[config.schedule](ranking, phase, config)
    return [
        np.flatnonzero(_hash_to_uniform(examples, f"{seed}/{phase}") < phase_probabilities)
        for phase, phase_probabilities in enumerate(probabilities)
    ]


def upsample_languages(
    examples: Sequence[Example], phase_indices: Sequence[np.ndarray], temperature: float, seed: int
) -> list[np.ndarray]:
    """Repeat each phase's example indices so that a language's count follows its size ** (1 / `temperature`).

    The largest language is not repeated and no example is dropped. Fractional repeats are drawn from `seed`.
    """
    language_ids = np.unique([str(example.language) for example in examples], return_inverse=True)[1]
    upsampled = []
    for phase, indices in enumerate(phase_indices):
        sizes = np.bincount(language_ids[indices])[language_ids[indices]]
        repeats = (sizes.max(initial=0) / sizes) ** (1 - 1 / temperature)
        rounding = np.random.default_rng([seed, phase]).random(len(indices))
        upsampled.append(indices.repeat(repeats.astype(int) + (rounding < repeats % 1)))
    return upsampled


def get_scores(examples: Sequence[Example], score_name: str) -> np.ndarray:
    """Return each example's score `score_name`. Raise `UserError` if an example lacks it."""
    for example in examples:
        if score_name not in example.scores:
            hint = format_suggestion(score_name, example.scores) if example.scores else "It has no scores."
            raise UserError(
                f"Training needs the score '{score_name}', which is missing from record {example.id}. {hint}"
            )
    return np.array([example.scores[score_name] for example in examples])


def group_indices_by_language(examples: Sequence[Example]) -> dict[str, np.ndarray]:
    """Return the indices of `examples` by language code."""
    languages = np.array([str(example.language) for example in examples])
    return {str(language): np.flatnonzero(languages == language) for language in np.unique(languages)}


def _hash_to_uniform(examples: Sequence[Example], salt: str) -> np.ndarray:
    """Return a pseudorandom number in [0, 1) for each example, by hashing `salt`, its language and its id."""
    keys = (f"{salt}/{example.language}/{example.id}".encode() for example in examples)
    return np.frombuffer(b"".join(blake2b(key, digest_size=4).digest() for key in keys), "<u4") / 2**32

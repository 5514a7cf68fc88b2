"""Paired bootstrap significance tests between two systems, per language and macro-averaged."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from xf2t.data.records import Example, Output
from xf2t.errors import UserError
from xf2t.metrics.evaluate import (
    Metric,
    collect_signatures,
    compute_pair_statistics,
    create_reference_metrics,
)
from xf2t.metrics.pairing import SystemTriple, pair_two_systems
from xf2t.metrics.xparent import WordMatcher
from xf2t.similarity.matching import WordSimilarity

_MAX_CHUNK_ELEMENTS = 1 << 22
"""The maximum size of the [resamples, examples] count matrix that is in memory at once."""


def compare_systems(
    outputs_a: Iterable[Output],
    outputs_b: Iterable[Output],
    references: Iterable[Example],
    similarity: WordSimilarity | None = None,
    threshold: float | None = None,
    resamples: int = 1000,
    seed: int = 0,
) -> dict[str, Any]:
    """Compare `outputs_a` with `outputs_b` on `references` by paired bootstrap resampling.

    For each language and for `macro`, the result has by metric: the scores `a` and `b`, their 95% `margins`,
    and the `difference` b − a with its 95% `interval` and p-value `p`. A `similarity` adds xPARENT.
    """
    if resamples < 100:
        raise UserError(f"A 95% interval needs at least 100 resamples, but resamples={resamples}.")
    triples_by_language, notes = pair_two_systems(outputs_a, outputs_b, references)
    metrics = create_reference_metrics(WordMatcher(similarity, threshold) if similarity else None)
    scores_by_language = {
        # Seeded per language, so that a language's result does not depend on the other languages.
        language: _compute_bootstrap_scores(
            triples, metrics, resamples, np.random.default_rng([seed, *language.encode()])
        )
        for language, triples in triples_by_language.items()
    }
    signatures = collect_signatures(metrics)
    return {
        "languages": {
            language: {name: _summarize_difference(scores[name]) for name in signatures}
            for language, scores in scores_by_language.items()
        },
        "macro": {
            name: _summarize_difference(
                np.mean([scores[name] for scores in scores_by_language.values()], axis=0)
            )
            for name in signatures
        },
        "counts": {language: len(triples) for language, triples in triples_by_language.items()},
        "signatures": {**signatures, "bootstrap": f"resamples:{resamples}|seed:{seed}"},
        "notes": notes,
    }


def _compute_bootstrap_scores(
    triples: Sequence[SystemTriple], metrics: Sequence[Metric], resamples: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return by score name a [2, 1 + resamples] array: each system's observed score, then its resamples'."""
    pairs_by_system = (
        [(output_a, reference) for output_a, _, reference in triples],
        [(output_b, reference) for _, output_b, reference in triples],
    )
    statistics = [compute_pair_statistics(metric, pairs) for metric in metrics for pairs in pairs_by_system]
    totals = _sum_resamples(np.hstack(statistics).astype(np.float64), resamples, rng)
    total_blocks = iter(np.split(totals, np.cumsum([block.shape[1] for block in statistics]), axis=1))
    scores_by_name: dict[str, np.ndarray] = {}
    for metric in metrics:
        system_scores = [[metric.compute_scores(row) for row in next(total_blocks)] for _ in pairs_by_system]
        scores_by_name |= {
            name: np.array([[scores[name] for scores in system] for system in system_scores])
            for name in metric.signatures
        }
    return scores_by_name


def _sum_resamples(statistics: np.ndarray, resamples: int, rng: np.random.Generator) -> np.ndarray:
    """Return the column sums of `statistics` [examples, columns], then those of each bootstrap resample.

    The result is [1 + resamples, columns]. It is computed as a matmul with multinomial example counts.
    """
    example_count = len(statistics)
    chunk_size = max(_MAX_CHUNK_ELEMENTS // example_count, 1)
    probabilities = np.full(example_count, 1 / example_count)
    totals = [statistics.sum(axis=0)]
    for start in range(0, resamples, chunk_size):
        counts = rng.multinomial(example_count, probabilities, min(chunk_size, resamples - start))
        totals.append(counts @ statistics)
    return np.vstack(totals)


def _summarize_difference(scores: np.ndarray) -> dict[str, Any]:
    """Return the observed difference in `scores` [2, 1 + resamples], with its 95% interval and p-value."""
    differences = (scores[1] - scores[0]).round(9)  # Summation order must not separate equal systems.
    resampled_differences = differences[1:]
    # The test is two-sided, so p < 0.05 exactly when the interval excludes zero.
    tail_count = min((resampled_differences <= 0).sum(), (resampled_differences >= 0).sum())
    return {
        "a": float(scores[0, 0]),
        "b": float(scores[1, 0]),
        "margins": (1.96 * scores[:, 1:].std(axis=1)).tolist(),
        "difference": float(differences[0]),
        "interval": np.percentile(resampled_differences, [2.5, 97.5]).tolist(),
        "p": min(2 * (int(tail_count) + 1) / (len(resampled_differences) + 1), 1.0),
    }

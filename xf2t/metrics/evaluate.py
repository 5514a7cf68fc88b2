"""Aggregation of all metrics by language and subset, in the layout of metrics.json."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, Protocol

import numpy as np

from xf2t.data.records import Example, Output
from xf2t.metrics.faithfulness import create_faithfulness_metrics
from xf2t.metrics.overlap import BleuMetric, ChrfMetric
from xf2t.metrics.pairing import OutputPair, PairedOutputs, pair_outputs
from xf2t.metrics.xparent import WordMatcher, XParent
from xf2t.similarity.matching import WordSimilarity

# Bounds memory use, since sacreBLEU stores the n-grams of all the references in one call.
_BATCH_SIZE = 1000

RowFilter = Callable[[Example], bool]


class Metric(Protocol):
    """A corpus-level metric that is computed from additive per-example statistics."""

    signatures: dict[str, str]
    """The signature of each of the metric's primary scores, by score name."""

    def compute_statistics(self, texts: Sequence[str], references: Sequence[Example]) -> np.ndarray:
        """Return [len(texts), columns] statistics. Rows are additive, so they can be batched or resampled."""

    def compute_scores(self, totals: np.ndarray) -> dict[str, float]:
        """Return the scores, by name, of the examples whose statistics sum to `totals` [columns]."""


def compute_metrics(
    outputs: Iterable[Output],
    references: Iterable[Example],
    similarity: WordSimilarity | None = None,
    threshold: float | None = None,
    is_in_training: RowFilter | None = None,
) -> dict[str, Any]:
    """Score `outputs` against `references`, and return the scores by language with their averages.

    `faithfulness` has the same layout, and `notes` describes the rows that were not scored.
    `similarity` adds xPARENT and `facts_expressed`, and `threshold` overrides its calibrated T.
    `is_in_training` adds `unseen`: the same scores without the references for which it returns true.
    """
    matcher = WordMatcher(similarity, threshold) if similarity else None
    paired_outputs, metrics = pair_outputs(outputs, references), create_reference_metrics(matcher)
    return {
        **_score_subsets(paired_outputs, metrics, is_in_training),
        **_score_faithfulness(paired_outputs, matcher, is_in_training),
        "signatures": collect_signatures(metrics),
    }


def compute_faithfulness_metrics(
    outputs: Iterable[Output],
    records: Iterable[Example],
    similarity: WordSimilarity | None = None,
    threshold: float | None = None,
) -> dict[str, Any]:
    """Return only the `faithfulness` and `notes` of `compute_metrics`, for which `records` need no text."""
    matcher = WordMatcher(similarity, threshold) if similarity else None
    return _score_faithfulness(pair_outputs(outputs, records, requires_text=False), matcher)


def create_reference_metrics(matcher: WordMatcher | None) -> list[Metric]:
    """Return the reference-based metrics: BLEU, chrF++ and, given a `matcher`, xPARENT."""
    return [BleuMetric(), ChrfMetric(), *([XParent(matcher)] if matcher else [])]


def collect_signatures(metrics: Iterable[Metric]) -> dict[str, str]:
    """Return the signatures of all `metrics`, by score name."""
    return {name: signature for metric in metrics for name, signature in metric.signatures.items()}


def compute_pair_statistics(metric: Metric, pairs: Sequence[OutputPair]) -> np.ndarray:
    """Return the [len(pairs), columns] statistics of `metric`, computed in batches."""
    texts, references = [output.text for output, _ in pairs], [reference for _, reference in pairs]
    batches = [slice(start, start + _BATCH_SIZE) for start in range(0, len(pairs), _BATCH_SIZE)]
    return np.concatenate([metric.compute_statistics(texts[batch], references[batch]) for batch in batches])


def _score_faithfulness(
    paired_outputs: PairedOutputs, matcher: WordMatcher | None, is_in_training: RowFilter | None = None
) -> dict[str, Any]:
    """Return `faithfulness` and `notes`, counting only the facts that were selected for generation."""
    selected = paired_outputs.drop_omitted_facts()
    return {
        "faithfulness": _score_subsets(selected, create_faithfulness_metrics(matcher), is_in_training),
        "notes": selected.notes,
    }


def _score_subsets(
    paired_outputs: PairedOutputs, metrics: Sequence[Metric], is_in_training: RowFilter | None
) -> dict[str, Any]:
    """Return the scores of all rows, and under `multi_sentence` and `unseen` those of each non-empty subset.

    A subset omits the languages in which it has no rows.
    """
    filters: dict[str, RowFilter] = {"multi_sentence": lambda reference: len(reference.sentences) > 1}
    if is_in_training:
        filters["unseen"] = lambda reference: not is_in_training(reference)
    scores_by_language = {}
    subsets: dict[str, dict[str, dict[str, float]]] = {}
    for language, pairs in paired_outputs.by_language.items():
        statistics = [compute_pair_statistics(metric, pairs) for metric in metrics]
        scores_by_language[language] = _reduce_statistics(metrics, statistics)
        for name, row_filter in filters.items():
            if any(mask := [row_filter(reference) for _, reference in pairs]):
                subset_statistics = [rows[mask] for rows in statistics]
                subsets.setdefault(name, {})[language] = _reduce_statistics(metrics, subset_statistics)
    return _add_averages(scores_by_language) | {
        name: _add_averages(subset) for name, subset in subsets.items()
    }


def _reduce_statistics(metrics: Sequence[Metric], statistics: Sequence[np.ndarray]) -> dict[str, float]:
    """Return the scores of `metrics` and the row `count`, given each metric's per-example `statistics`."""
    scores: dict[str, float] = {}
    for metric, rows in zip(metrics, statistics, strict=True):
        scores |= metric.compute_scores(rows.sum(axis=0))
    return {**scores, "count": len(statistics[0])}


def _add_averages(scores_by_language: Mapping[str, dict[str, float]]) -> dict[str, Any]:
    """Return `scores_by_language` with each score's macro and weighted mean over the languages having it."""
    macro, weighted = {}, {}
    rows = scores_by_language.values()
    for name in dict.fromkeys(name for scores in rows for name in scores if name != "count"):
        values, counts = ([scores[key] for scores in rows if name in scores] for key in (name, "count"))
        macro[name], weighted[name] = fmean(values), fmean(values, counts)
    return {"languages": scores_by_language, "macro": macro, "weighted": weighted}

"""xPARENT, a cross-lingual PARENT metric that weights n-gram overlap by its support in the facts."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import chain, compress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from xf2t.data.records import Example
from xf2t.data.terms import get_fact_terms, get_value_terms, split_terms
from xf2t.errors import UserError
from xf2t.similarity.embedders import CORPUS_EMBEDDER
from xf2t.similarity.matching import BestMatches, Terms, WordSimilarity
from xf2t.similarity.serialization import read_metadata

CALIBRATED_THRESHOLDS = {CORPUS_EMBEDDER: 0.45, "LaBSE": 0.55}
"""T by the last segment of an embedder's name, from benchmarks/threshold.py on XAlign's validation split."""
NGRAM_ORDERS = (1, 2, 3, 4)
FACT_RECALL_WEIGHT = 0.5
"""λ: the weight of fact recall in its geometric mean with reference recall."""
_SMOOTHING = 1e-5
_SCORE_NAMES = ("xparent", "xparent_precision", "xparent_recall")


class WordMatcher:
    """A binary word matcher: two words match if their `similarity` exceeds `threshold` (T).

    `threshold` defaults to the value calibrated for the similarity's embedder.
    """

    def __init__(self, similarity: WordSimilarity, threshold: float | None = None) -> None:
        if threshold is not None and not 0 <= threshold < 1:
            raise UserError(f"threshold={threshold}, but T must be at least 0 and below 1.")
        self._similarity = similarity
        self._threshold = self._get_calibrated_threshold() if threshold is None else threshold

    @property
    def signature(self) -> str:
        """The embedder and T. A corpus embedder adds its digest, since scores under two are incomparable."""
        name, digest = self._embedder_identity
        return f"similarity:{f'{name}-{digest}' if name == CORPUS_EMBEDDER else name}|T:{self._threshold}"

    def find_supported_terms(
        self, text_terms: Sequence[Terms], fact_terms: Sequence[Terms]
    ) -> list[set[str]]:
        """Return, for each example, the `text_terms` that match one of its `fact_terms`."""
        return self._select_matches(text_terms, self._similarity.match_terms(text_terms, fact_terms)[0])

    def find_expressed_terms(
        self, text_terms: Sequence[Terms], fact_terms: Sequence[Terms]
    ) -> list[set[str]]:
        """Return, for each example, the `fact_terms` that match one of its `text_terms`."""
        return self._select_matches(fact_terms, self._similarity.match_terms(text_terms, fact_terms)[1])

    def _select_matches(self, term_lists: Sequence[Terms], best_matches: BestMatches) -> list[set[str]]:
        """Return the terms of each of `term_lists` whose value in `best_matches` exceeds the threshold."""
        mask = iter((best_matches.values > self._threshold).tolist())
        return [set(compress(terms, mask)) for terms in term_lists]

    def _get_calibrated_threshold(self) -> float:
        name = self._embedder_identity[0]
        if Path(name).name not in CALIBRATED_THRESHOLDS:
            raise UserError(
                f"xPARENT has no threshold T for '{name}', only for {' and '.join(CALIBRATED_THRESHOLDS)}. "
                "Calibrate one with benchmarks/threshold.py, and pass it as `threshold`."
            )
        return CALIBRATED_THRESHOLDS[Path(name).name]

    @cached_property
    def _embedder_identity(self) -> tuple[str, str]:
        """The embedder's name, and a digest of the files that it saves."""
        with TemporaryDirectory() as directory_name:
            self._similarity.embedder.save(directory := Path(directory_name))
            content = b"".join(path.read_bytes() for path in sorted(directory.iterdir()))
            return read_metadata(directory, "similarity")["source"], blake2b(
                content, digest_size=4
            ).hexdigest()


@dataclass(frozen=True, slots=True)
class XParentScores:
    """The xPARENT components of one text, each from 0 to 1."""

    precision: float
    reference_recall: float
    fact_recall: float

    @property
    def recall(self) -> float:
        """The weighted geometric mean of `fact_recall` and `reference_recall`."""
        return self.fact_recall**FACT_RECALL_WEIGHT * self.reference_recall ** (1 - FACT_RECALL_WEIGHT)

    @property
    def f_score(self) -> float:
        """The harmonic mean of `precision` and `recall`."""
        return self.precision and 2 * self.precision * self.recall / (self.precision + self.recall)


class XParent:
    """Corpus xPARENT: the mean of the per-example scores, with words matched to facts by `matcher`."""

    def __init__(self, matcher: WordMatcher) -> None:
        self._matcher = matcher
        self.signatures = {"xparent": f"{matcher.signature}|w:share|orders:4|lambda:{FACT_RECALL_WEIGHT}"}

    def score_examples(self, texts: Sequence[str], references: Sequence[Example]) -> list[XParentScores]:
        """Return the scores of each of `texts` against the text and facts of its reference."""
        output_terms = [split_terms(text) for text in texts]
        reference_terms = [split_terms(reference.text or "") for reference in references]
        combined_terms = [
            list({*output, *reference})
            for output, reference in zip(output_terms, reference_terms, strict=True)
        ]
        fact_terms = [get_fact_terms(reference) for reference in references]
        supported_terms = self._matcher.find_supported_terms(combined_terms, fact_terms)
        value_terms = [get_value_terms(reference) for reference in references]
        expressed_terms = self._matcher.find_expressed_terms(output_terms, value_terms)
        return [
            XParentScores(
                *_compute_overlap(output, reference, supported), len(expressed) / max(len(values), 1)
            )
            for output, reference, supported, expressed, values in zip(
                output_terms, reference_terms, supported_terms, expressed_terms, value_terms, strict=True
            )
        ]

    def compute_statistics(self, texts: Sequence[str], references: Sequence[Example]) -> np.ndarray:
        """Return [len(texts), 4]: each text's F-score, precision and recall, and a count of 1."""
        rows = self.score_examples(texts, references)
        return np.array([(scores.f_score, scores.precision, scores.recall, 1) for scores in rows])

    def compute_scores(self, totals: np.ndarray) -> dict[str, float]:
        """Return the mean F-score, precision and recall, from 0 to 100, from the summed `totals`."""
        return dict(zip(_SCORE_NAMES, (100 * totals[:-1] / totals[-1]).tolist(), strict=True))


def _compute_overlap(
    output_terms: list[str], reference_terms: list[str], supported_terms: set[str]
) -> tuple[float, float]:
    """Return the entailed n-gram (precision, reference recall) of `output_terms`."""
    if not output_terms:
        return 0.0, 0.0
    precisions, recalls = [], []
    for order in NGRAM_ORDERS:
        output_ngrams, reference_ngrams = (
            _count_ngrams(output_terms, order),
            _count_ngrams(reference_terms, order),
        )
        common_ngrams = output_ngrams & reference_ngrams
        common_weight = _sum_ngram_weights(common_ngrams, supported_terms)
        correct_weight = (
            common_ngrams.total() + _sum_ngram_weights(output_ngrams, supported_terms) - common_weight
        )
        precisions.append(correct_weight / max(output_ngrams.total(), 1))
        reference_weight = _sum_ngram_weights(reference_ngrams, supported_terms)
        recalls.append(common_weight / reference_weight if reference_weight else 1.0)
    return _compute_geometric_mean(precisions), _compute_geometric_mean(recalls)


def _count_ngrams(terms: list[str], order: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(terms[start:] for start in range(order)), strict=False))


def _sum_ngram_weights(ngrams: Counter[tuple[str, ...]], supported_terms: set[str]) -> float:
    """Return the total weight of `ngrams`. An n-gram's weight is its fraction of `supported_terms`."""
    terms = list(chain.from_iterable(ngrams.elements()))
    return sum(map(supported_terms.__contains__, terms)) * ngrams.total() / max(len(terms), 1)


def _compute_geometric_mean(values: list[float]) -> float:
    """Return the geometric mean of `values`, one per n-gram order, with zeros above order 1 smoothed."""
    return (values[0] * math.prod(value or _SMOOTHING for value in values[1:])) ** (1 / len(values))

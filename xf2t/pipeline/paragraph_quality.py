"""Scores for the quality of paragraphs as references, computed without any pretrained model."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from xf2t.config.scoring import ClassifierConfig
from xf2t.data.records import Example
from xf2t.scoring.classifiers.classifier import Classifier
from xf2t.scoring.classifiers.coherence import COHERENCE_TASK, build_sentence_pairs
from xf2t.scoring.lexical import NSMScorer
from xf2t.similarity.embedders import CORPUS_EMBEDDER, fit_embedder
from xf2t.similarity.matching import WordSimilarity


def compute_quality_scores(paragraphs: Sequence[Example]) -> np.ndarray:
    """Return coverage plus coherence for each of `paragraphs`.

    Scores that the corpus provides are used. Otherwise coverage is NSM, and coherence comes from a
    classifier that is fitted on `paragraphs`, or is 1 if they have no sentence pairs.
    """
    get_similarity = cache(lambda: WordSimilarity(fit_embedder(CORPUS_EMBEDDER, paragraphs)))
    coverage = compute_coverage_scores(paragraphs, get_similarity)
    coherence = _get_corpus_scores(paragraphs, "coherence_score")
    if coherence is None and (pairs := list(build_sentence_pairs(paragraphs))):
        coherence = Classifier.fit(COHERENCE_TASK, pairs, get_similarity(), ClassifierConfig())(paragraphs)
    return coverage + (1 if coherence is None else coherence)


def compute_coverage_scores(
    examples: Sequence[Example], get_similarity: Callable[[], WordSimilarity]
) -> np.ndarray:
    """Return each example's `coverage_score` if all have one, or else its NSM under `get_similarity()`."""
    corpus_scores = _get_corpus_scores(examples, "coverage_score")
    return NSMScorer(get_similarity())(examples) if corpus_scores is None else corpus_scores


def _get_corpus_scores(examples: Sequence[Example], score_name: str) -> np.ndarray | None:
    """Return each example's score `score_name`, or None if any example lacks it."""
    if not all(score_name in example.scores for example in examples):
        return None
    return np.array([example.scores[score_name] for example in examples])

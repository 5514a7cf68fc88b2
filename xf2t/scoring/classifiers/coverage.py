"""The coverage task, which predicts whether a sentence's facts cover everything that it states."""

from collections.abc import Sequence
from functools import cache
from itertools import chain, groupby

import numpy as np

from xf2t.data.records import Example
from xf2t.data.terms import get_fact_terms, is_number, iter_sentence_examples, split_terms
from xf2t.scoring.classifiers.metrics import compute_weighted_f1
from xf2t.scoring.classifiers.task import ClassificationTask, Features
from xf2t.scoring.lexical import require_text
from xf2t.similarity.lexicon import get_phonetic_stem
from xf2t.similarity.matching import WordSimilarity, create_phonetic_similarity

# Embedders differ in the similarity that indicates a match, so the head gets features at several thresholds.
_MATCH_THRESHOLDS = (0.3, 0.5, 0.7, 0.85)
_LOWEST_SUPPORT_COUNT = 5
"""The number of least supported words whose support values are individual features."""


def _extract_features(examples: Sequence[Example], similarity: WordSimilarity) -> Features:
    """Return the features of `examples`, each of which is a single sentence."""
    texts = [split_terms(require_text(example)) for example in examples]
    facts = [get_fact_terms(example) for example in examples]
    text_matches, fact_matches = (
        matches.split_by_example() for matches in similarity.match_terms(texts, facts)
    )
    phonetic_text_matches, phonetic_fact_matches = (
        matches.split_by_example() for matches in _get_phonetic_similarity().match_terms(texts, facts)
    )
    numeric = [
        list(map(_compute_length_features, examples, texts, facts)),
        list(map(_compute_alignment_features, texts, text_matches, fact_matches)),
        list(map(_compute_alignment_features, texts, phonetic_text_matches, phonetic_fact_matches)),
    ]
    # Pooling the unsupported words' cached vectors is as accurate as embedding each sentence, and cheaper.
    embeddings = np.array(
        [
            (1 - support) @ similarity.embed_terms(text)
            for text, support in zip(texts, text_matches, strict=True)
        ]
    )
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-3)
    return Features(np.hstack(numeric), list(map(_extract_token_features, examples, texts)), embeddings)


@cache
def _get_phonetic_similarity() -> WordSimilarity:
    """Return a cached similarity that matches only names and numbers, equally well in every language."""
    return create_phonetic_similarity()


def _compute_length_features(example: Example, text_terms: list[str], fact_terms: list[str]) -> list[float]:
    """Return log counts of the words, characters, punctuation and facts, and the facts per word."""
    text, facts = require_text(example), example.facts
    counts = [len(text_terms), len(text), text.count(","), text.count("("), sum(map(is_number, text_terms))]
    counts += [
        len(fact_terms),
        len("".join(fact_terms)),
        len(facts),
        sum(len(fact.qualifiers) for fact in facts),
    ]
    return [*np.log1p(counts), len(facts) / max(len(text_terms), 1)]


def _compute_alignment_features(
    text_terms: list[str], text_matches: np.ndarray, fact_matches: np.ndarray
) -> list[float]:
    """Return log counts and fractions of unmatched terms, from each text and fact term's best similarity."""
    term_count, term_lengths = max(len(text_terms), 1), np.array([len(term) for term in text_terms])
    wrong_number_count = sum(
        is_number(term) and support < 1 for term, support in zip(text_terms, text_matches, strict=True)
    )
    lowest_supports = sorted([*text_matches, *[1] * _LOWEST_SUPPORT_COUNT])[:_LOWEST_SUPPORT_COUNT]
    counts = [wrong_number_count, (1 - text_matches).sum()]
    fractions = [wrong_number_count > 0, text_matches.sum() / term_count, *lowest_supports]
    for threshold in _MATCH_THRESHOLDS:
        unsupported_mask = text_matches < threshold
        run_lengths = (len(list(run)) for is_unsupported, run in groupby(unsupported_mask) if is_unsupported)
        counts += [unsupported_mask.sum(), term_lengths[unsupported_mask].sum(), max(run_lengths, default=0)]
        fractions += [
            unsupported_mask.sum() / term_count,
            (fact_matches >= threshold).sum() / max(len(fact_matches), 1),
        ]
    return [*np.log1p(counts), *fractions]


def _extract_token_features(example: Example, text_terms: list[str]) -> list[str]:
    """Return the language, the predicates and the text's stems.

    From these the head learns which words need no support, and which predicates usually cover a sentence.
    """
    # Saved heads depend on the hashes of these exact strings.
    stems = [get_phonetic_stem(term) for term in text_terms if not is_number(term)]
    return [f"language {example.language}", *(f"fact {fact.predicate}" for fact in example.facts), *stems]


def _get_text_pair(example: Example) -> tuple[str, str]:
    """Return the text of `example` and its linearized facts."""
    facts = (
        " ".join((fact.predicate, fact.object, *chain(*fact.qualifiers))) for fact in sorted(example.facts)
    )
    return require_text(example), " | ".join((example.entity, *facts))


COVERAGE_TASK = ClassificationTask(
    name="coverage",
    label_key="complete",
    split_example=lambda example: list(iter_sentence_examples(example)),
    extract_features=_extract_features,
    get_text_pair=_get_text_pair,
    threshold_metric=compute_weighted_f1,
)

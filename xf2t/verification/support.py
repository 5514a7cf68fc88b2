"""Corpus statistics that estimate which words need support from the facts, and which are names."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Self
from zlib import crc32

import numpy as np
from safetensors.numpy import load_file, save_file

from xf2t.data.records import Example
from xf2t.data.sampling import sample_groups
from xf2t.data.terms import get_fact_terms, is_number, iter_sentence_examples, split_terms
from xf2t.similarity.lexicon import get_phonetic_stem
from xf2t.similarity.matching import WordSimilarity, create_phonetic_similarity
from xf2t.similarity.serialization import read_metadata, write_metadata

MATCH_THRESHOLD = 0.4
"""The similarity to a fact term above which a word is supported. Tuned with benchmarks/faults.py."""
MAX_SENTENCES = 200_000
"""The number of sentences to which a larger corpus is subsampled."""
_ANY_PREDICATE = ""
"""The pseudo-predicate that every sentence has."""
_SMOOTHING_COUNT = 10
"""The pseudo-count of sentences without the word that is added to each predicate's total."""
_MIN_RATE = 0.001
_FUNCTION_WORD_RATE = 0.01
_FEATURE_COUNT = 1 << 18

UnmatchedRates = dict[str, dict[str, dict[str, float]]]


@dataclass(frozen=True)
class WordStatistics:
    """Per-predicate rates of unsupported words and a name classifier, fitted on unlabelled texts."""

    rates: UnmatchedRates
    """By language, predicate and stem: the fraction of the predicate's sentences that have it unmatched."""
    name_weights: np.ndarray
    """The weights of a logistic regression on hashed character n-grams, which classifies words as names."""

    @classmethod
    def fit(cls, examples: Iterable[Example], similarity: WordSimilarity) -> Self:
        """Fit on up to `MAX_SENTENCES` distinct sentences of `examples`, matching words by `similarity`."""
        groups = sample_groups(
            (
                sentence
                for example in examples
                for sentence in iter_sentence_examples(example)
                if sentence.text
            ),
            lambda sentence: f"{sentence.language}{sentence.text}",
            lambda _: 1,
            MAX_SENTENCES,
        )
        sentences = [group[0] for group in groups]
        word_lists = [
            [term for term in split_terms(sentence.text or "") if not is_number(term)]
            for sentence in sentences
        ]
        best_matches, _ = similarity.match_terms(word_lists, list(map(get_fact_terms, sentences)))
        unmatched_words = [
            list(compress(words, similarities <= MATCH_THRESHOLD))
            for words, similarities in zip(word_lists, best_matches.split_by_example(), strict=True)
        ]
        return cls(_compute_rates(unmatched_words, sentences), _fit_name_classifier(word_lists, sentences))

    def get_expected_rates(self, words: Sequence[str], example: Example) -> list[float]:
        """Return the maximum unmatched rate of each of `words` over the predicates of `example`."""
        rates_by_predicate = self.rates.get(example.language or "", {})
        stems = [get_phonetic_stem(word) for word in words]
        tables = [rates_by_predicate.get(predicate, {}) for predicate in _get_predicates(example)]
        return [max([table.get(stem, _MIN_RATE) for table in tables]) for stem in stems]

    def remove_function_words(self, words: Sequence[str], example: Example) -> list[str]:
        """Return `words` without those that frequently occur unmatched in the language of `example`."""
        rates = self.rates.get(example.language or "", {}).get(_ANY_PREDICATE, {})
        return [word for word in words if rates.get(get_phonetic_stem(word), 0) < _FUNCTION_WORD_RATE]

    def predict_name_probabilities(self, words: Sequence[str]) -> np.ndarray:
        """Return the [len(words)] probabilities that each word is a name."""
        logits = np.array([self.name_weights[_hash_word_features(word)].sum() for word in words])
        return (1 + np.tanh(logits / 2)) / 2

    def save(self, directory: Path) -> None:
        """Write the rates as JSON and the name weights as safetensors to `directory`."""
        write_metadata(directory, "checker", rates=self.rates)
        save_file({"name_weights": self.name_weights}, directory / "checker.safetensors")

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load the statistics that `save` wrote to `directory`."""
        rates = read_metadata(directory, "checker")["rates"]
        return cls(rates, load_file(directory / "checker.safetensors")["name_weights"])


def _get_name_terms(example: Example) -> list[str]:
    """Return the terms of the entity, and the capitalized terms of the objects that are not dates."""
    objects = (fact.object for fact in example.facts if not fact.object[:1].isdecimal())
    return split_terms(example.entity) + [
        term for term in split_terms(" ".join(objects)) if term[0].isupper()
    ]


def _get_predicates(example: Example) -> set[str]:
    """Return the predicates and qualifier names of `example`, and `_ANY_PREDICATE`."""
    qualifiers = (qualifier for fact in example.facts for qualifier, _ in fact.qualifiers)
    return {_ANY_PREDICATE, *(fact.predicate for fact in example.facts), *qualifiers}


def _compute_rates(unmatched_words: list[list[str]], sentences: list[Example]) -> UnmatchedRates:
    """Return `WordStatistics.rates`, given the `unmatched_words` of each of `sentences`."""
    sentence_counts: Counter[tuple[str, str]] = Counter()
    stem_counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for words, sentence in zip(unmatched_words, sentences, strict=True):
        stems = set(map(get_phonetic_stem, words))
        for predicate in _get_predicates(sentence):
            sentence_counts[sentence.language or "", predicate] += 1
            stem_counts[sentence.language or "", predicate].update(stems)
    rates: UnmatchedRates = defaultdict(dict)
    for (language, predicate), sentence_count in sorted(sentence_counts.items()):
        # Each count is discounted by 1, since a single co-occurrence is no evidence.
        stem_rates = (
            (stem, (count - 1) / (sentence_count + _SMOOTHING_COUNT))
            for stem, count in stem_counts[language, predicate].items()
        )
        rates[language][predicate] = dict(
            sorted((stem, round(rate, 4)) for stem, rate in stem_rates if rate > _MIN_RATE)
        )
    return dict(rates)


def _fit_name_classifier(word_lists: list[list[str]], sentences: list[Example]) -> np.ndarray:
    """Return `WordStatistics.name_weights`, fitted on the `word_lists` of `sentences` by weak supervision.

    A word is labelled as a name if it is phonetically similar to a name in the facts of its sentence.
    """
    # Imported lazily: these take seconds to load, and inference does not need them.
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression

    best_matches, _ = create_phonetic_similarity().match_terms(
        word_lists, list(map(_get_name_terms, sentences))
    )
    words = [word for word_list in word_lists for word in word_list]
    counts = Counter(zip(words, (best_matches.values > 0.5).tolist(), strict=True))
    labels = [is_name for _, is_name in counts]
    if len(set(labels)) < 2:
        return np.zeros(_FEATURE_COUNT, np.float32)
    rows = [_hash_word_features(word) for word, _ in counts]
    column_indices = np.concatenate(rows, dtype=np.int32)
    row_offsets = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    features = sparse.csr_array(
        (np.ones(len(column_indices)), column_indices, row_offsets), (len(rows), _FEATURE_COUNT)
    )
    model = LogisticRegression(
        class_weight={False: 0.3, True: 1.2}, fit_intercept=False, solver="newton-cg", tol=1e-5
    )
    return model.fit(features, labels, np.sqrt(list(counts.values()))).coef_[0].astype(np.float32)


def _hash_word_features(word: str) -> list[int]:
    """Return the sorted feature indices of `word`: a bias, itself, its stem, suffixes, case and trigrams."""
    padded = f"<{word}>"
    features = ["", padded, f"={get_phonetic_stem(word)}", padded[-2:], padded[-4:], padded[-5:]]
    features += [str(word.istitle()), *(padded[start : start + 3] for start in range(len(word)))]
    return sorted({crc32(feature.encode()) % _FEATURE_COUNT for feature in features})

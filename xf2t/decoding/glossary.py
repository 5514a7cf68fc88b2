"""A table of the target words that each fact term supports, which replaces an encoder at decoding time."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from xf2t.data.records import Example
from xf2t.data.terms import get_value_terms, is_number, split_terms
from xf2t.models.example_encoder import get_language
from xf2t.similarity.matching import WordSimilarity
from xf2t.similarity.serialization import read_metadata, write_metadata

_MIN_SIMILARITY = 0.6
_MAX_WORDS_PER_TERM = 6


def get_glossary_terms(example: Example) -> list[str]:
    """Return the value terms of `example` that are not numbers, sorted."""
    return sorted(term for term in get_value_terms(example) if not is_number(term))


@dataclass(frozen=True)
class Glossary:
    """The target words that most often match each fact term in the training corpus."""

    entries: dict[str, dict[str, dict[str, float]]]
    """The similarity, by language, fact term and target word."""

    @classmethod
    def fit(cls, examples: Iterable[Example], similarity: WordSimilarity) -> Self:
        """Build a glossary from the similar words in the text and the facts of each of `examples`."""
        match_counts: dict[tuple[str, str], Counter[tuple[str, float]]] = defaultdict(Counter)
        for example in examples:
            text_terms, value_terms = split_terms(example.text or ""), get_glossary_terms(example)
            if text_terms and value_terms:
                similarities = similarity.compute_matrix(text_terms, value_terms)
                for row, column in np.argwhere(similarities >= _MIN_SIMILARITY).tolist():
                    match = text_terms[row], round(float(similarities[row, column]), 2)
                    match_counts[get_language(example), value_terms[column]][match] += 1
        entries: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
        for (language, term), counts in sorted(match_counts.items()):
            ranked_matches = sorted(counts, key=lambda match: (-counts[match], match))
            entries[language][term] = dict(ranked_matches[:_MAX_WORDS_PER_TERM])
        return cls(dict(entries))

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read `glossary.json` from `directory`."""
        return cls(**read_metadata(directory, "glossary"))

    def save(self, directory: Path) -> None:
        """Write `glossary.json` to `directory`."""
        write_metadata(directory, "glossary", entries=self.entries)

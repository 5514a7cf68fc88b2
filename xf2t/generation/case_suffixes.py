"""The case suffixes that a language attaches to names, learned from the glossary."""

import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

_MIN_SUFFIX_FRACTION = 0.008
"""Relative to all observed differences between two spellings of a name."""
_MIN_VOWEL_SIGN_FRACTION = 0.08
"""The threshold for a single vowel sign is higher, because it is often only a spelling variant."""
_MIN_STEM_LENGTH = 2
_POSSESSIVES = ("'s", "’s")


@dataclass(frozen=True)
class CaseSuffixes:
    """The case suffixes of one language."""

    suffixes: tuple[str, ...]
    """Sorted by descending length."""

    @classmethod
    def from_glossary(cls, entries: Mapping[str, Mapping[str, float]]) -> Self:
        """Learn the suffixes by which two target words of a name in `entries` often differ.

        `entries` holds one language of a `Glossary`. For example, নেহেৰুৰ and নেহেৰু differ by ৰ.
        """
        counts: Counter[str] = Counter()
        for term, forms in entries.items():
            if term[0].isupper():
                counts.update(
                    {form[len(stem) :] for stem in forms for form in forms if form.startswith(stem)}
                )
        del counts[""]
        total = counts.total()
        suffixes = [suffix for suffix, count in counts.items() if _is_case_suffix(suffix, count / total)]
        return cls(tuple(sorted({*suffixes, *_POSSESSIVES}, key=lambda suffix: (-len(suffix), suffix))))

    def list_splits(self, word: str) -> list[tuple[str, str]]:
        """Return every (stem, suffix) split of `word`, ending with `(word, "")`."""
        splits = [
            (word.removesuffix(suffix), suffix)
            for suffix in self.suffixes
            if word.endswith(suffix) and len(word) - len(suffix) >= _MIN_STEM_LENGTH
        ]
        return [*splits, (word, "")]

    def find_longest_suffix(self, text: str) -> str:
        """Return the longest case suffix that `text` ends with, or "" if there is none."""
        return next(filter(text.endswith, self.suffixes), "")


def _is_case_suffix(suffix: str, fraction: float) -> bool:
    """Return whether `suffix`, with relative frequency `fraction`, qualifies as a case suffix."""
    if unicodedata.name(suffix[0], "").endswith("VIRAMA"):
        return False
    is_single_sign = unicodedata.category(suffix[0])[0] == "M" and not suffix[1:]
    return fraction >= (_MIN_VOWEL_SIGN_FRACTION if is_single_sign else _MIN_SUFFIX_FRACTION)

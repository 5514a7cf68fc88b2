"""The spelling of English names in each language: mined from the corpus, or else transliterated."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from heapq import nlargest
from pathlib import Path
from typing import Self
from unicodedata import normalize

import regex
from safetensors.numpy import load_file, save_file

from xf2t.data.records import Example, get_fact_values
from xf2t.similarity.matching import WordSimilarity, create_phonetic_similarity
from xf2t.similarity.serialization import read_metadata, write_metadata
from xf2t.text.dates import find_months
from xf2t.text.scripts import restore, unify
from xf2t.text.syllables import is_well_formed, repair_syllables
from xf2t.text.words import fold_text, split_words
from xf2t.transliteration.alignment import Alignment, CandidatePair, align_pairs
from xf2t.transliteration.name_detection import ACRONYM_PATTERN, find_names, get_name_key
from xf2t.transliteration.network import Transliterator

WEIGHTS_FILE = "speller.safetensors"
_METADATA_NAME = "speller"
_NON_NATIVE_PATTERN = regex.compile(r"[\p{Latin}\p{N}]")
_CHILLU_PATTERN = regex.compile("(?<!\u094d)[णनरऱलळ]\u094d$")
_MAX_WORD_LENGTH = 24
_COMMON_WORD_MIN_ENTITIES = 60
_MIN_SUFFIX_FRACTION = 0.001
_MAX_CORPUS_WORDS = 50_000
_SAME_LANGUAGE_BOOST, _OTHER_LANGUAGE_BOOST = 20.0, 3.0
"""The factors on the probability of a spelling that occurs in the corpus of its language, or of another."""

_ChunkCounts = dict[tuple[str, str, str], Counter[tuple[str, ...]]]
"""The count of each segmented spelling, by (language, name key, phrase)."""


@dataclass(frozen=True)
class NameLexicon:
    """The name spellings of a corpus, with a transliterator for unseen names."""

    spellings: dict[str, dict[str, str]]
    """The Devanagari spelling by language and name key. A `phrase/name` key overrides it in one phrase."""
    case_suffixes: dict[str, frozenset[str]]
    """The suffixes that can follow a name, by language."""
    common_words: frozenset[str]
    """Words in the fact values of many entities. They get no placeholder, so the model may translate them."""
    corpus_words: dict[str, frozenset[str]]
    """The most frequent words of each language, in Devanagari. They include many names that no fact has."""
    transliterator: Transliterator

    @classmethod
    def fit(cls, examples: Sequence[Example], seed: int) -> Self:
        """Mine name spellings from the non-English `examples`, and train a transliterator on them."""
        similarity = create_phonetic_similarity()
        candidates = [
            candidate
            for example in examples
            if example.language != "en"
            for candidate in _iter_candidate_pairs(example, similarity)
        ]
        alignments = align_pairs({pair: score for _, pairs in candidates for pair, score in pairs.items()})
        chunk_counts: _ChunkCounts = defaultdict(Counter)
        for phrase, pairs in candidates:
            if aligned_pairs := [pair for pair in pairs if pair in alignments]:
                best = max(aligned_pairs, key=lambda pair: alignments[pair].log_odds)
                chunk_counts[best.language, best.name, phrase][alignments[best].chunks] += 1
        distinct_spellings = {
            (language, name, chunks)
            for (language, name, _), counts in chunk_counts.items()
            for chunks in counts
        }
        transliterator = Transliterator.fit(sorted(distinct_spellings), seed)
        return cls(
            _select_spellings(chunk_counts),
            _collect_case_suffixes(alignments),
            _collect_common_words(examples),
            _collect_corpus_words(examples),
            transliterator,
        )

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read speller.json and speller.safetensors in `directory`."""
        stored = read_metadata(directory, _METADATA_NAME)
        transliterator = Transliterator.from_state_dict(
            stored["languages"], stored["chunks"], load_file(directory / WEIGHTS_FILE)
        )
        return cls(
            spellings=stored["spellings"],
            case_suffixes={language: frozenset(items) for language, items in stored["endings"].items()},
            common_words=frozenset(stored["common"]),
            corpus_words={language: frozenset(items) for language, items in stored["lexicon"].items()},
            transliterator=transliterator,
        )

    def save(self, directory: Path) -> None:
        """Write speller.json and speller.safetensors to `directory`."""
        write_metadata(
            directory,
            _METADATA_NAME,
            spellings=self.spellings,
            endings={language: sorted(items) for language, items in self.case_suffixes.items()},
            common=sorted(self.common_words),
            lexicon={language: sorted(items) for language, items in self.corpus_words.items()},
            languages=self.transliterator.languages,
            chunks=self.transliterator.chunks,
        )
        save_file(self.transliterator.state_dict(), directory / WEIGHTS_FILE)

    @cached_property
    def spell_names(self) -> Callable[[str, str], tuple[tuple[str, str], ...]]:
        """A cached function that maps (language, phrase) to the (name key, spelling) of each name in it."""

        @lru_cache(1 << 16)
        def transliterate_name(language: str, name: str) -> str:
            probabilities = self.transliterator.predict_spellings(language, name)
            return max(
                probabilities, key=lambda word: probabilities[word] * self._get_prior_weight(language, word)
            )

        def spell_name(language: str, phrase: str, name: str, word: str) -> str:
            if not (spellings := self.spellings.get(language)):
                return normalize("NFC", word) if language == "en" else ""
            mined = spellings.get(f"{fold_text(phrase)}/{name}") or spellings.get(name)
            keys = map(get_name_key, word) if ACRONYM_PATTERN.fullmatch(word) else [name]
            devanagari = mined or "".join(
                spellings.get(key) or transliterate_name(language, key) for key in keys
            )
            return repair_syllables(
                restore(_complete_name(devanagari, name, language), language, "devanagari")
            )

        @lru_cache(1 << 16)
        def spell_names(language: str, phrase: str) -> tuple[tuple[str, str], ...]:
            spellings = (
                (name, spell_name(language, phrase, name, word)) for name, word in find_names(phrase)
            )
            # A placeholder must not hide a month from the decoding constraints. The model generates the
            # month of a date itself.
            allowed_months = set() if any(map(str.isdigit, phrase)) else set(find_months(phrase, "en"))
            return tuple(
                (name, word)
                for name, word in spellings
                if word and allowed_months >= {*find_months(word, language)}
            )

        return spell_names

    def _get_prior_weight(self, language: str, word: str) -> float:
        """Return the prior weight of the spelling `word`: 0 if malformed, above 1 if it is in the corpus."""
        if not (word[:1].isalpha() and is_well_formed(restore(word, language, "devanagari"))):
            return 0
        if word in self.corpus_words[language]:
            return _SAME_LANGUAGE_BOOST
        return (
            _OTHER_LANGUAGE_BOOST if any(word in attested for attested in self.corpus_words.values()) else 1
        )


def _complete_name(spelling: str, name: str, language: str) -> str:
    """Return the Devanagari `spelling` of `name` with the final virama or chillu that `language` requires.

    A spelling lacks it if it was mined from an inflected word.
    """
    if language in ("ml", "ta") and name[-1] not in "aeiouyh" and "क" <= spelling[-1:] <= "ह":
        spelling += "\u094d"
    if language == "ml":
        return _CHILLU_PATTERN.sub(lambda match: match[0].replace("ऱ", "र") + "\u200d", spelling)
    return spelling


def _iter_candidate_pairs(
    example: Example, similarity: WordSimilarity
) -> Iterator[tuple[str, dict[CandidatePair, float]]]:
    """Yield, for each name in the facts or translation of `example`, its phrase and its candidate pairs.

    The candidates are the words of `example.text` with a positive `similarity`, mapped to that score.
    """
    language, native_words = example.language or "", _extract_native_words(example)
    # The first word of the translation is capitalized whether or not it is a name.
    _, _, translation_tail = (example.translation or "").partition(" ")
    phrase_by_name = {
        name: fold_text(example.entity) for name, word in find_names(translation_tail) if word.istitle()
    }
    phrase_by_name |= {
        name: fold_text(phrase)
        for phrase in [*get_fact_values(example.facts, sort_qualifiers=True), example.entity]
        for name, _ in find_names(phrase)
    }
    if phrase_by_name and native_words:
        score_matrix = similarity.compute_matrix(native_words, list(phrase_by_name)).T.tolist()
        for (name, phrase), scores in zip(phrase_by_name.items(), score_matrix, strict=True):
            pairs = {
                CandidatePair(language, name, _convert_to_devanagari(word, language)): score
                for word, score in zip(native_words, scores, strict=True)
                if score > 0
            }
            if pairs:
                yield phrase, pairs


def _extract_native_words(example: Example) -> list[str]:
    """Return the words of `example.text` that have no Latin letter or digit and are not too long."""
    return [
        word
        for word in split_words(example.text or "")
        if len(word) <= _MAX_WORD_LENGTH and not _NON_NATIVE_PATTERN.search(word)
    ]


@lru_cache(1 << 16)
def _convert_to_devanagari(word: str, language: str) -> str:
    """Return `word` in the pivot script, in which all languages share their transliteration data."""
    return unify(word, language, "devanagari")


def _select_spellings(chunk_counts: _ChunkCounts) -> dict[str, dict[str, str]]:
    """Return `NameLexicon.spellings`: each name's majority spelling, and the phrases that differ from it."""
    spelling_by_phrase, votes_by_name = {}, defaultdict[tuple[str, str], Counter[str]](Counter)
    for (language, name, phrase), counts in sorted(chunk_counts.items()):
        word_counts = Counter("".join(chunks) for chunks in sorted(counts.elements()))
        spelling_by_phrase[language, name, phrase] = word_counts.most_common(1)[0][0]
        # Each phrase has a total weight of 1, independent of the length of its article.
        votes_by_name[language, name].update(
            {word: count / word_counts.total() for word, count in word_counts.items()}
        )
    spellings: dict[str, dict[str, str]] = defaultdict(dict)
    for (language, name, phrase), word in spelling_by_phrase.items():
        majority = spellings[language].setdefault(name, votes_by_name[language, name].most_common(1)[0][0])
        if word != majority and name in dict(find_names(phrase)):
            spellings[language][f"{phrase}/{name}"] = word
    return dict(spellings)


def _collect_case_suffixes(alignments: Mapping[CandidatePair, Alignment]) -> dict[str, frozenset[str]]:
    """Return the frequent suffixes of `alignments` by language, in the native script."""
    counts_by_language: dict[str, Counter[str]] = defaultdict(Counter)
    for (language, _, _), alignment in alignments.items():
        counts_by_language[language][restore(alignment.suffix, language, "devanagari")] += 1
    return {
        language: frozenset(
            suffix
            for suffix, count in counts.items()
            if count > max(_MIN_SUFFIX_FRACTION * counts.total(), 1)
        )
        for language, counts in counts_by_language.items()
    }


def _collect_common_words(examples: Sequence[Example]) -> frozenset[str]:
    """Return the name keys that occur in the fact values of at least `_COMMON_WORD_MIN_ENTITIES` entities."""
    name_entity_pairs = {
        (name, example.entity)
        for example in examples
        for value in get_fact_values(example.facts)
        for name, _ in find_names(value)
    }
    entity_counts = Counter(name for name, _ in name_entity_pairs)
    return frozenset(name for name, count in entity_counts.items() if count >= _COMMON_WORD_MIN_ENTITIES)


def _collect_corpus_words(examples: Sequence[Example]) -> dict[str, frozenset[str]]:
    """Return the `_MAX_CORPUS_WORDS` most frequent native words of each language, in Devanagari."""
    counts_by_language: dict[str, Counter[str]] = defaultdict(Counter)
    for example in examples:
        counts_by_language[example.language or ""].update(_extract_native_words(example))
    return {
        language: frozenset(
            _convert_to_devanagari(word, language)
            for word in nlargest(_MAX_CORPUS_WORDS, sorted(counts), counts.__getitem__)
        )
        for language, counts in counts_by_language.items()
    }

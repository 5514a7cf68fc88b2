"""Phonetic keys and embeddings, with which a name matches its transliteration in any script."""

import re
from collections.abc import Sequence
from functools import lru_cache
from zlib import crc32

import numpy as np

from xf2t.text.scripts import romanize

EMBEDDING_DIMENSION = 256

# These rules rewrite English and romanized Indic spellings to one letter per phoneme. C stands for "ch".
_REWRITE_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        ("[^a-z]", ""),
        ("[st]ion", "san"),
        ("t?ch+", "C"),
        ("c(?=[eiy])", "s"),
        ("[cq]", "k"),
        ("x", "ks"),
        ("(?<=[^aeiou])h", ""),
        ("m(?=[^aeioumpby])", "n"),
        ("ee|y", "i"),
        ("oo|(?<=[aeo])w(?![aeiou])", "u"),
        (r"(.)(?=\1)", ""),
    )
]
_CONFUSABLE_CONSONANTS = str.maketrans("vwzf", "bbjp")
_VOWEL_CLASSES = str.maketrans("eo", "iu", "a")
_DELETE_VOWELS = str.maketrans("", "", "aeiou")
# Tamil has one letter for k and g, and Assamese one phoneme for s and ch.
_DEVOICE = str.maketrans("gdbjCm", "ktpssn", "h")
# Later bigrams get less weight, because case suffixes change the end of a word.
_POSITION_DECAY = 0.88
_LEVEL_COUNT = 3
_CODE_POINT_BITS = 21


@lru_cache(maxsize=1 << 18)
def get_phonetic_key(word: str) -> str:
    """Return `word` in Latin letters with one letter per phoneme, or "" if it has no such letters."""
    key = romanize(word).lower()
    for pattern, replacement in _REWRITE_RULES:
        key = pattern.sub(replacement, key)
    return key.translate(_CONFUSABLE_CONSONANTS)


def compute_phonetic_embeddings(words: Sequence[str]) -> np.ndarray:
    """Return unit vectors [words, EMBEDDING_DIMENSION] of hashed phoneme bigrams at three granularities."""
    keys = [f"^{key}$" for word in words for key in _coarsen_key(get_phonetic_key(word) or word)]
    lengths = np.fromiter(map(len, keys), np.int64, len(keys))
    code_points = np.frombuffer("".join(keys).encode("utf-32-le"), np.uint32)
    # For each bigram: the index of its key, its offset in `code_points`, and its position in the key.
    key_indices = np.arange(len(keys)).repeat(lengths - 1)
    offsets = np.arange(len(key_indices)) + key_indices
    positions = offsets - (lengths.cumsum() - lengths)[key_indices]
    prefixes = key_indices % _LEVEL_COUNT << _CODE_POINT_BITS | code_points[offsets]
    bigrams = prefixes << _CODE_POINT_BITS | code_points[offsets + 1]
    hashes = np.fromiter(map(_hash_bigram, bigrams.tolist()), np.int64, len(bigrams))
    flat_indices = key_indices // _LEVEL_COUNT * EMBEDDING_DIMENSION + hashes % EMBEDDING_DIMENSION
    weights = _POSITION_DECAY**positions * np.where(hashes & EMBEDDING_DIMENSION, 1, -1)
    sums = np.bincount(flat_indices, weights, len(words) * EMBEDDING_DIMENSION)
    vectors = sums.reshape(-1, EMBEDDING_DIMENSION).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)


def rescale_phonetic_cosines(cosines: np.ndarray) -> np.ndarray:
    """Map `cosines` of phonetic embeddings to [0, 1]: 0 for unrelated words, 1 for spellings of one name."""
    return ((cosines - 0.45) / 0.4).clip(0, 1)


def _coarsen_key(key: str) -> tuple[str, str, str]:
    """Return the phonetic `key` unchanged, devoiced with merged vowels, and devoiced without vowels."""
    if len(key) <= 3:  # A coarser form of a short key would match too many words.
        return key, key, key
    devoiced = key.translate(_DEVOICE)
    return key, devoiced.translate(_VOWEL_CLASSES), devoiced.translate(_DELETE_VOWELS)


@lru_cache(maxsize=1 << 14)
def _hash_bigram(bigram: int) -> int:
    """Return the CRC-32 of `bigram`, an integer that packs a detail level and two code points."""
    prefix, second = divmod(bigram, 1 << _CODE_POINT_BITS)
    level, first = divmod(prefix, 1 << _CODE_POINT_BITS)
    return crc32(f"{level}{chr(first)}{chr(second)}".encode())

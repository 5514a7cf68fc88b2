"""Tokenization into terms, the unit of lexical comparison: words as written, and numbers by value."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from unicodedata import normalize

from xf2t.data.records import Example, get_fact_phrases, get_fact_values
from xf2t.text.numbers import find_numbers
from xf2t.text.words import split_words


def split_terms(text: str) -> list[str]:
    """Return the words of `text`, with each word that contains digits replaced by its numeric values.

    For example, ०८ is 8, and 1871లో is 1871.
    """
    # No word spans a space, and chunks repeat so often in a corpus that most are cache hits.
    return list(chain.from_iterable(map(_split_chunk, text.split())))


def is_number(term: str) -> bool:
    """Return whether `term`, an item of `split_terms`, is a numeric value."""
    return term[0].isdecimal()


def get_fact_terms(example: Example) -> list[str]:
    """Return the distinct terms of the entity's names, the predicates and the values of `example`."""
    return list(dict.fromkeys(split_terms(" ".join(get_fact_phrases(example)))))


def get_value_terms(example: Example) -> list[str]:
    """Return the distinct terms of the entity, the objects and the qualifier values of `example`."""
    return list(dict.fromkeys(split_terms(" ".join([example.entity, *get_fact_values(example.facts)]))))


def iter_sentence_examples(example: Example) -> Iterator[Example]:
    """Yield an example for each sentence of a paragraph, with only its facts.

    Without a plan, yield `example`.
    """
    if not example.sentences:
        yield example
    for sentence in example.sentences:
        facts = tuple(example.facts[index] for index in sentence.facts)
        yield replace(example, text=sentence.text, facts=facts, sentences=())


@lru_cache(maxsize=1 << 18)
def _split_chunk(chunk: str) -> tuple[str, ...]:
    terms: list[str] = []
    for word in split_words(normalize("NFC", chunk)):
        terms += [f"{value.normalize():f}" for value in find_numbers(word)] or [word]
    return tuple(terms)

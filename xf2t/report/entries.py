"""Outputs as JSON for the report's text browser: sentences split at their flags, each with its facts."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any
from unicodedata import normalize

from xf2t.data.records import Fact, Output, Sentence
from xf2t.text.words import find_word_spans

_STATEMENT_ID_PATTERN = re.compile(r"([Qq]\d+)\$[0-9A-Za-z-]+")


def build_entry(output: Output, reference: str | None) -> dict[str, Any]:
    """Return the browser's JSON object for `output` and its `reference` text."""
    return {
        "id": output.id,
        "language": output.language,
        "entity": output.entity,
        "sentences": [_serialize_sentence(sentence, output) for sentence in output.sentences],
        "leftOut": [_serialize_fact(output.facts[index], output.entity) for index in output.left_out],
        "reference": reference,
    }


def split_flagged_spans(sentence: Sentence) -> list[tuple[str, list[str]]]:
    """Return the sentence's text as consecutive spans, each with the kinds of the flags that cover it."""
    text = normalize("NFC", sentence.text)
    kinds: list[set[str]] = [set() for _ in text]
    for flag in sentence.flags:
        if flag.words:
            for index in _find_character_indices(normalize("NFC", flag.words), text):
                kinds[index].add(flag.kind)
    runs = groupby(zip(text, kinds, strict=True), lambda pair: pair[1])
    return [
        ("".join(character for character, _ in characters), sorted(span_kinds))
        for span_kinds, characters in runs
    ]


def get_statement_url(statement: str | None) -> str | None:
    """Return the Wikidata URL of `statement`, or None if it is not a well-formed statement id."""
    match = _STATEMENT_ID_PATTERN.fullmatch(statement or "")
    return f"https://www.wikidata.org/wiki/{match[1].upper()}#{statement}" if match else None


def _find_character_indices(phrase: str, text: str) -> Iterator[int]:
    """Yield the indices in `text` that `phrase` covers.

    Matches on word boundaries take precedence, so that "ten" is not marked in "written".
    """
    word_interior_indices = {index for start, end in find_word_spans(text) for index in range(start + 1, end)}
    spans = [match.span() for match in re.finditer(re.escape(phrase), text)]
    for start, end in [span for span in spans if word_interior_indices.isdisjoint(span)] or spans:
        yield from range(start, end)


def _serialize_sentence(sentence: Sentence, output: Output) -> dict[str, Any]:
    return {
        "parts": split_flagged_spans(sentence),
        "support": sentence.support,
        "flags": [flag.kind for flag in sentence.flags],
        "facts": [
            _serialize_fact(
                output.facts[index],
                output.entity,
                [flag.kind for flag in sentence.flags if flag.fact == index],
            )
            for index in (sentence.facts if output.facts else ())
        ],
    }


def _serialize_fact(fact: Fact, entity: str, flags: Sequence[str] = ()) -> dict[str, Any]:
    """Return the JSON object for `fact`. Empty fields are omitted, since a page holds tens of thousands."""
    fields = {
        "subject": fact.object if fact.backward else None,
        "predicate": fact.predicate,
        "object": entity if fact.backward else fact.object,
        "qualifiers": fact.qualifiers,
        "link": get_statement_url(fact.statement),
        "flags": flags,
    }
    return {key: value for key, value in fields.items() if value}

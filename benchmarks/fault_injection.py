"""Faults injected into correct sentences. Names are located by spelling, not by the similarity under test."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cache
from random import Random

from xf2t.data.records import Example, FlagKind
from xf2t.text.dates import find_months, parse_date
from xf2t.text.numbers import to_ascii_digits
from xf2t.text.scripts import romanize
from xf2t.text.words import find_word_spans, split_words

FaultInjector = Callable[[Example, Example], Example | None]
"""Takes an example and a donor of words, and returns the faulty example, or None if it does not apply."""

CONJUNCTIONS = {"as": "আৰু", "gu": "અને", "mr": "आणि", "or": "ଏବଂ"}
_FINAL_PUNCTUATION = " .।|"


def swap_name(example: Example, donor: Example) -> Example | None:
    """Replace the entity's name with the `donor`'s."""
    return _swap_span(
        example, _find_name_span(example.entity, example), donor, _find_name_span(donor.entity, donor)
    )


def swap_object(example: Example, donor: Example) -> Example | None:
    """Replace a named object, such as a city or a work, with one of the `donor`'s."""
    if {fact.object for fact in example.facts} & {fact.object for fact in donor.facts}:
        return None  # The donor's object might be true.
    return _swap_span(example, _find_object_span(example), donor, _find_object_span(donor))


def drop_fact(example: Example, donor: Example) -> Example | None:
    """Delete the words of a named object or of a date."""
    span = _find_object_span(example) or _find_date_span(example)
    return span and _replace_span(example, span, "")


def add_fact(example: Example, donor: Example) -> Example | None:
    """Add one of the `donor`'s facts and keep the text, so that the omitted fact can be of any kind."""
    existing_values = {part for fact in example.facts for part in (fact.predicate, fact.object)}
    new = [fact for fact in donor.facts if not existing_values & {fact.predicate, fact.object}]
    return replace(example, facts=(*example.facts, new[0])) if new else None


def add_clause(example: Example, donor: Example) -> Example | None:
    """Append a conjunction and the last clause (four to eight words) of a `donor` with other predicates."""
    if {fact.predicate for fact in example.facts} & {fact.predicate for fact in donor.facts}:
        return None
    conjunction, text = CONJUNCTIONS[str(example.language)], str(example.text)
    clause = re.split(rf"[,;()]| {conjunction} ", str(donor.text).rstrip(_FINAL_PUNCTUATION))[-1].split()[-8:]
    end = len(text.rstrip(_FINAL_PUNCTUATION))
    return (
        _replace_span(example, slice(end, end), " ".join(["", conjunction, *clause]))
        if len(clause) >= 4
        else None
    )


def swap_dates(example: Example, donor: Example) -> Example | None:
    """Swap the years of a birth and a death, or of a start and an end."""
    values = dict(
        pair for fact in example.facts for pair in [(fact.predicate, fact.object), *fact.qualifiers]
    )
    text = str(example.text)
    for roles in (("date of birth", "date of death"), ("start time", "end time")):
        dates = [parse_date(values.get(role, "")) for role in roles]
        starts = sorted({to_ascii_digits(text).find(str(date.year)) for date in dates if date} - {-1})
        if len(starts) == 2:
            first, second = (slice(start, start + 4) for start in starts)
            return _replace_span(_replace_span(example, first, text[second]), second, text[first])
    return None


FAULTS: dict[str, tuple[FaultInjector, FlagKind]] = {
    "swapped name (entity)": (swap_name, "name"),
    "swapped name (object)": (swap_object, "name"),
    "dropped fact (words cut)": (drop_fact, "fact_left_out"),
    "dropped fact (fact added)": (add_fact, "fact_left_out"),
    "added clause": (add_clause, "clause"),
    "swapped dates": (swap_dates, "swapped_dates"),
}


def inject_faults(injector: FaultInjector, examples: Sequence[Example]) -> dict[int, Example]:
    """Return the faulty copy of each example that `injector` applies to, by the example's index."""
    random = Random(0)
    faulty_examples = {}
    for index, example in enumerate(examples):
        donors = [
            other
            for other in examples
            if other.language == example.language and other.entity != example.entity
        ]
        attempts = (injector(example, donor) for donor in random.sample(donors, min(len(donors), 20)))
        if faulty := next(filter(None, attempts), None):
            faulty_examples[index] = faulty
    return faulty_examples


def _replace_span(example: Example, span: slice, new: str) -> Example:
    text = str(example.text)
    return replace(example, text=text[: span.start] + new + text[span.stop :])


def _swap_span(example: Example, old: slice | None, donor: Example, new: slice | None) -> Example | None:
    if not (old and new) or set(split_words(str(donor.text)[new])) & set(split_words(str(example.text))):
        return None
    return _replace_span(example, old, str(donor.text)[new])


def _find_object_span(example: Example) -> slice | None:
    entity_words = set(split_words(example.entity))
    names = [
        fact.object
        for fact in example.facts
        if fact.object.istitle() and not entity_words & set(split_words(fact.object))
    ]
    return next(
        filter(None, (_find_name_span(name, example) for name in names if not parse_date(name))), None
    )


def _find_name_span(name: str, example: Example) -> slice | None:
    return _find_name_span_in_text(name, str(example.text))


@cache
def _find_name_span_in_text(name: str, text: str) -> slice | None:
    """Return the span of `text` that spells every word of `name`, with at most one other word among them."""
    spans = find_word_spans(text)
    romanized_words = [romanize(text[start:end]) for start, end in spans]
    matches = []
    for part in split_words(name.lower()):
        ratio, word_index = max(
            (SequenceMatcher(None, part, word).ratio(), index) for index, word in enumerate(romanized_words)
        )
        if ratio < 0.65:
            return None
        matches.append(word_index)
    return (
        slice(spans[min(matches)][0], spans[max(matches)][1])
        if max(matches) - min(matches) <= len(matches)
        else None
    )


def _find_date_span(example: Example) -> slice | None:
    for date in filter(None, (parse_date(fact.object) for fact in example.facts)):
        pattern = rf"\b0?{date.day} (\S+) {date.year}"
        matches = re.search(pattern, to_ascii_digits(str(example.text)))
        if matches and find_months(matches[1], str(example.language)) == [date.month]:
            return slice(*matches.span())
    return None

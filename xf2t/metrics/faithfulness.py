"""Faithfulness metrics, which check a text's numbers, dates, names and fact coverage against its record."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache, partial
from itertools import batched, chain

import numpy as np
import regex

from xf2t.data.records import Example, Fact, get_fact_phrases, get_fact_values
from xf2t.data.terms import is_number, split_terms
from xf2t.metrics.xparent import WordMatcher
from xf2t.similarity.matching import Terms, WordSimilarity, create_phonetic_similarity
from xf2t.text.dates import find_months, parse_date
from xf2t.text.numbers import find_numbers

_EMPTY_BRACKETS_PATTERN = regex.compile(r"[(\[{][^\p{L}\p{N}]*?[)\]}]")
_NUMERIC_MONTH_PATTERN = regex.compile(r"(?<=\d[-/.])\d\d?(?=[-/.]\d)")
_STOP_WORDS = frozenset(["a", "an", "and", "at", "by", "de", "for", "in", "of", "on", "or", "the", "to"])
_NAME_SIMILARITY_THRESHOLD = 0.6
_MIN_NAME_TERM_LENGTH = 3
"""Excludes initials, which are phonetically similar to too many words."""
_NAME_BATCH_SIZE = 1000

OutcomeFunction = Callable[[Sequence[str], Sequence[Example]], list[list[bool]]]
"""Maps (texts, examples) to a list for each text, with a boolean for each item checked, such as a date."""


class RateMetric:
    """The percentage of true outcomes of `compute_outcomes` over all texts, reported as the score `name`."""

    def __init__(self, name: str, compute_outcomes: OutcomeFunction) -> None:
        self._name, self._compute_outcomes = name, compute_outcomes
        self.signatures: dict[str, str] = {}

    def compute_statistics(self, texts: Sequence[str], references: Sequence[Example]) -> np.ndarray:
        """Return [len(texts), 2]: the number of true outcomes and of all outcomes for each text."""
        return np.array([(sum(row), len(row)) for row in self._compute_outcomes(texts, references)])

    def compute_scores(self, totals: np.ndarray) -> dict[str, float]:
        """Return the percentage for `totals`, or no score without outcomes (e.g. no fact has a date)."""
        return {self._name: float(100 * totals[0] / totals[1])} if totals[1] else {}


def create_faithfulness_metrics(matcher: WordMatcher | None) -> list[RateMetric]:
    """Return the faithfulness metrics, including `facts_expressed` if there is a `matcher`.

    Only `wrong_names` reads the reference text, and it has no outcomes for a record without one.
    """
    functions: dict[str, OutcomeFunction] = {
        "unsupported_numbers": _map_over_batch(
            lambda text, example: [bool(find_unsupported_numbers(text, example))]
        ),
        "unsupported_months": _map_over_batch(
            lambda text, example: [bool(find_unsupported_months(text, example))]
        ),
        "empty_brackets": _map_over_batch(lambda text, _: [has_empty_brackets(text)]),
        "dates_given": _map_over_batch(mark_expressed_dates),
        "wrong_names": mark_name_errors,
    }
    if matcher:
        functions["facts_expressed"] = partial(mark_expressed_facts, matcher=matcher)
    return [RateMetric(name, function) for name, function in functions.items()]


def get_fact_numbers(example: Example) -> set[Decimal]:
    """Return the numbers that occur as digits in the entity name or the facts of `example`."""
    return set(find_numbers("\n".join(get_fact_phrases(example))))


def get_fact_months(example: Example) -> set[int]:
    """Return the 1-based months that occur in the entity name or the facts of `example`."""
    language = example.language or "en"
    return {month for phrase in get_fact_phrases(example) for month in get_phrase_months(phrase, language)}


@lru_cache(1 << 16)
def get_phrase_months(phrase: str, language: str) -> tuple[int, ...]:
    """Return the 1-based months that `phrase` gives by name, or in a date such as 1947-08-15."""
    date = parse_date(phrase)
    return *find_months(phrase, language), *([date.month] if date and date.month else [])


def find_unsupported_numbers(text: str, example: Example) -> list[Decimal]:
    """Return the numbers in `text` that occur in neither the entity name nor the facts of `example`."""
    fact_numbers = get_fact_numbers(example)
    return [number for number in find_numbers(text) if number not in fact_numbers]


def find_unsupported_months(text: str, example: Example) -> list[int]:
    """Return the months in `text` that occur in neither the entity name nor the facts of `example`."""
    fact_months = get_fact_months(example)
    return [month for month in find_months(text, example.language or "en") if month not in fact_months]


def mark_expressed_dates(text: str, example: Example) -> list[bool]:
    """Return, for each distinct date in the facts of `example`, whether `text` has all of its components."""
    dates = dict.fromkeys(filter(None, map(parse_date, get_fact_values(example.facts))))
    # A date's missing day or month is 0, which always matches.
    numbers, months = {0, *find_numbers(text)}, {0, *find_months(text, example.language or "en")}
    months |= {int(month) for month in _NUMERIC_MONTH_PATTERN.findall(text)}
    return [{date.year, date.day} <= numbers and date.month in months for date in dates]


def has_empty_brackets(text: str) -> bool:
    """Return whether `text` has a pair of brackets that encloses no letter or digit."""
    return bool(_EMPTY_BRACKETS_PATTERN.search(text))


def mark_expressed_facts(
    texts: Sequence[str], examples: Sequence[Example], matcher: WordMatcher
) -> list[list[bool]]:
    """Return, for each of `texts` and each fact of its example, whether the text expresses the fact."""
    salient_terms = [
        [get_salient_terms(fact, example.entity) for fact in example.facts] for example in examples
    ]
    expressed_terms = matcher.find_expressed_terms(
        [split_terms(text) for text in texts], [list(chain(*by_fact)) for by_fact in salient_terms]
    )
    return [
        [is_expressed(terms, expressed) for terms in by_fact]
        for by_fact, expressed in zip(salient_terms, expressed_terms, strict=True)
    ]


def is_expressed(terms: Sequence[str], expressed_terms: set[str]) -> bool:
    """Return whether at least half of `terms` are in `expressed_terms`. Texts shorten names and titles."""
    return 2 * sum(term in expressed_terms for term in terms) >= len(terms)


def get_salient_terms(fact: Fact, entity: str) -> list[str]:
    """Return the terms that identify `fact`: a date's year, or else the terms of its object.

    Stop words and terms of `entity`, such as a shared surname, are excluded unless no others remain.
    """
    if date := parse_date(fact.object):
        return [str(date.year)]
    object_terms, entity_terms = split_terms(fact.object), split_terms(entity)
    salient = [term for term in object_terms if term.lower() not in _STOP_WORDS and term not in entity_terms]
    return salient or object_terms


def mark_name_errors(texts: Sequence[str], references: Sequence[Example]) -> list[list[bool]]:
    """Return, for each of `texts`, `[True]` if it omits or misspells the entity name and else `[False]`.

    The reference defines the spelling, so the list is empty if the reference does not contain the name.
    """
    rows = []
    for text_terms, name_stems in zip(map(split_terms, texts), find_reference_names(references), strict=True):
        is_correct = all(any(term.startswith(stem) for term in text_terms) for stem in name_stems)
        rows.append([not is_correct] if name_stems else [])
    return rows


def find_reference_names(references: Iterable[Example]) -> Iterator[list[str]]:
    """Yield the words of each reference text that transliterate its entity name, without case suffixes."""
    similarity = create_phonetic_similarity()
    for batch in batched(references, _NAME_BATCH_SIZE):
        term_pairs = [(split_terms(example.text or ""), _get_name_terms(example.entity)) for example in batch]
        similarity.cache_embeddings(chain.from_iterable(chain(*term_pairs)))
        alignments = [
            _align_name(text_terms, name_terms, similarity) for text_terms, name_terms in term_pairs
        ]
        similarity.cache_embeddings(
            prefix for word, _ in chain(*alignments) for prefix in _get_prefixes(word)
        )
        for alignment in alignments:
            yield [_strip_case_suffix(word, name_term, similarity) for word, name_term in alignment]


def _get_name_terms(entity: str) -> list[str]:
    """Return the capitalized terms of `entity` except initials, or else all of its non-numeric terms."""
    terms = split_terms(entity)
    capitalized = [term for term in terms if len(term) >= _MIN_NAME_TERM_LENGTH and term[0].isupper()]
    return capitalized or [term for term in terms if not is_number(term)]


def _align_name(text_terms: Terms, name_terms: Terms, similarity: WordSimilarity) -> list[tuple[str, str]]:
    """Return (most similar text term, name term) for each of `name_terms` that has a phonetic match."""
    if not (text_terms and name_terms):
        return []
    columns = zip(name_terms, similarity.compute_matrix(text_terms, name_terms).T, strict=True)
    return [
        (text_terms[scores.argmax()], name_term)
        for name_term, scores in columns
        if scores.max() > _NAME_SIMILARITY_THRESHOLD
    ]


def _get_prefixes(word: str) -> list[str]:
    """Return the prefixes of `word`, longest first, without trailing apostrophes."""
    return [word[:end].rstrip("'’") for end in range(len(word), 0, -1)]


def _strip_case_suffix(word: str, english_term: str, similarity: WordSimilarity) -> str:
    """Return the prefix of `word` that is phonetically closest to `english_term`; on a tie, the longest."""
    prefixes = _get_prefixes(word)
    embeddings = similarity.embed_terms([english_term, *prefixes])
    return prefixes[(embeddings[1:] @ embeddings[0]).round(4).argmax()]


def _map_over_batch(compute_outcomes: Callable[[str, Example], list[bool]]) -> OutcomeFunction:
    """Return an `OutcomeFunction` that applies `compute_outcomes` to each (text, example) of a batch."""
    return lambda texts, examples: list(map(compute_outcomes, texts, examples))

"""Rule-based checks of a sentence's number words, dates and script, which need no fitted model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

import regex

from xf2t.data.records import Example, Flag
from xf2t.data.terms import get_fact_terms, is_number, split_terms
from xf2t.text.dates import Date, find_months, parse_date
from xf2t.text.languages import LANGUAGES
from xf2t.text.numbers import get_number_words

_INTERVAL_PREDICATES = (("date of birth", "date of death"), ("work period (start)", "work period (end)"))
_INTERVAL_QUALIFIERS = ("start time", "end time")
_DATE_WINDOW_RADIUS = 2
"""The maximum distance in terms from a month to the day and the year of the same date."""


def find_unsupported_number_words(terms: Sequence[str], example: Example) -> Iterator[int]:
    """Yield the indices of the number words in `terms` whose value is not in the facts of `example`.

    A fact may give the value in digits or in English. So may the count of a predicate, as in "two children".
    """
    value_by_word = get_number_words(example.language or "en")
    if indices := [index for index, term in enumerate(terms) if term.lower() in value_by_word]:
        fact_terms = get_fact_terms(example)
        fact_values = {
            float(term) if is_number(term) else get_number_words("en").get(term.lower())
            for term in fact_terms
        }
        fact_values |= set(Counter(fact.predicate for fact in example.facts).values()) - {1}
        for index in indices:
            if terms[index] not in fact_terms and value_by_word[terms[index].lower()] not in fact_values:
                yield index


def find_swapped_dates(terms: Sequence[str], example: Example) -> Iterator[int]:
    """Yield the indices of the facts of `example` whose dates are swapped in `terms`, possibly repeated.

    Either the end of an interval precedes its start, or a date has the year or the day of another date.
    """
    dated_facts = [
        (index, relation, date)
        for index, fact in enumerate(example.facts)
        for relation, value in [(fact.predicate, fact.object), *fact.qualifiers]
        if (date := parse_date(value))
    ]
    if len(dated_facts) < 2:
        return
    for start_index, start_relation, start in dated_facts:
        for end_index, end_relation, end in dated_facts:
            relations = (start_relation, end_relation)
            is_interval = relations in _INTERVAL_PREDICATES or (
                start_index == end_index and relations == _INTERVAL_QUALIFIERS
            )
            if is_interval and _is_interval_reversed(terms, start, end):
                yield from (start_index, end_index)
    mentions = list(_find_date_mentions(terms, example.language or "en"))
    fact_dates = [date for _, _, date in dated_facts]
    for index, _, date in dated_facts:
        if any(_is_date_mixed(date, fact_dates, month, numbers) for month, numbers in mentions):
            yield index


def flag_wrong_script(text: str, example: Example) -> Iterator[Flag]:
    """Yield a flag for each run of words in `text` that is not in the script of the example's language.

    Acronyms and non-ASCII words that are copied from the facts are allowed.
    """
    pattern = _compile_foreign_script_pattern(LANGUAGES[example.language or "en"].script)
    for span_text in pattern.findall(text):
        allowed_terms = {term for term in get_fact_terms(example) if term.isupper() or not term.isascii()}
        if not allowed_terms.issuperset(split_terms(span_text)):
            yield Flag("script", words=span_text)


def _is_interval_reversed(terms: Sequence[str], start: Date, end: Date) -> bool:
    """Return whether `terms` has both years, and every mention of `end.year` precedes `start.year`."""
    start_indices, end_indices = (
        [index for index, term in enumerate(terms) if term == str(date.year)] for date in (start, end)
    )
    has_both_years = bool(start_indices and end_indices)
    return start.year != end.year and has_both_years and max(end_indices) < min(start_indices)


def _find_date_mentions(terms: Sequence[str], language: str) -> Iterator[tuple[int, set[int]]]:
    """Yield each month in `terms`, with the integers of up to four digits in the window around it."""
    # Single letters are skipped, since an abbreviated era can separate the month from the year.
    terms = [term for term in terms if len(term) > 1 or is_number(term)]
    for index, term in enumerate(terms):
        for month in find_months(term, language):
            window = terms[max(index - _DATE_WINDOW_RADIUS, 0) : index + _DATE_WINDOW_RADIUS + 1]
            yield month, {int(number) for number in window if number.isdecimal() and len(number) <= 4}


def _is_date_mixed(date: Date, fact_dates: Sequence[Date], month: int, nearby_numbers: set[int]) -> bool:
    """Return whether a mention of `month`, the month of `date`, has the year or the day of another date.

    That is so if `nearby_numbers` has that component of one of `fact_dates`, but of none in `month`.
    """
    same_month_dates = [other for other in fact_dates if other.month == month]
    return date.month == month and any(
        nearby_numbers & {getattr(other, component) for other in fact_dates}
        and not nearby_numbers & {getattr(other, component) for other in same_month_dates}
        for component in (("year", "day") if date.day else ("year",))
    )


@cache
def _compile_foreign_script_pattern(script: str) -> regex.Pattern[str]:
    """Return a pattern that matches runs of words that each have a letter outside the Unicode `script`."""
    foreign_letter = rf"[[\p{{L}}\p{{M}}]--[\p{{{script}}}\p{{Common}}\p{{Inherited}}]]"
    word = rf"[\p{{L}}\p{{M}}]*?{foreign_letter}[\p{{L}}\p{{M}}]*"
    return regex.compile(rf"(?<![\p{{L}}\p{{M}}]){word}(?: {word})*", regex.V1)

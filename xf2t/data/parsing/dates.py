"""Normalization of date values to XAlign's format, which models are trained on."""

import re
from calendar import monthrange
from functools import lru_cache

from xf2t.errors import UserError
from xf2t.text.dates import MONTH_NAME, Date, format_date, parse_month
from xf2t.text.numbers import to_ascii_digits

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{3,4})"
_FULL_OR_SHORT_YEAR = r"'?(?P<year>\d{2,4})"
_SEPARATOR = r"(?: ?[-/.,] ?| )"
_TIME = r"(?:(?:T|,? |,? at )(?P<time>\d\d?:\d\d[\d:.]*(?: ?[ap]m)?(?: ?(?:Z|UTC|GMT|IST|[+-]\d\d:?\d*))?))?"
_MIDNIGHT = re.compile(r"(?:0[0:.]+|12[0:.]+ ?am)(?![\d:.]| ?pm)", re.IGNORECASE)


def _compile_date_patterns(*patterns: str) -> list[re.Pattern[str]]:
    """Compile each of `patterns` with an optional weekday before it and an optional time after it."""
    return [re.compile(f"{_WEEKDAY}{pattern}{_TIME}", re.IGNORECASE | re.ASCII) for pattern in patterns]


_DATE_PATTERNS = _compile_date_patterns(
    r"\+?(?P<year>\d{4})(?P<separator>[-/.])(?P<month>[01]?\d)(?P=separator)(?P<day>[0-3]?\d)",
    rf"{_DAY}{_SEPARATOR}?(?:of )?{MONTH_NAME}{_SEPARATOR}?{_FULL_OR_SHORT_YEAR}",
    rf"{MONTH_NAME}{_SEPARATOR}{_DAY}{_SEPARATOR}{_FULL_OR_SHORT_YEAR}",
    rf"{MONTH_NAME}{_SEPARATOR}{_YEAR}",
    rf"{_YEAR}{_SEPARATOR}{MONTH_NAME}(?:{_SEPARATOR}{_DAY})?",
    r"(?P<day>[0-3]?\d)(?P<separator>[-/.])(?P<day_or_month>[0-3]?\d)(?P=separator)(?P<year>\d{4})",
    r"(?P<day>[0-3]?\d)/(?P<day_or_month>[0-3]?\d)/(?P<year>\d\d)",
    # 1952-03 is a month. 2001-05 may be five years, so it depends on the predicate.
    r"(?P<year>(?:1\d|20)(?:1[2-9]|[2-9]\d))-(?P<month>0[1-9]|1[0-2])",
)
# These also match scores, ranges and plain numbers, so they apply only if the predicate expects a date.
_AMBIGUOUS_DATE_PATTERNS = _compile_date_patterns(
    r"(?P<year>\d{4})\.0",
    r"(?P<year>[12]\d{3})(?P<month>0[1-9]|1[0-2])(?P<day>[0-3]\d)",
    r"(?P<year>\d{4})[-/](?P<month>0[1-9]|1[0-2])",
    r"(?P<month>0?[1-9]|1[0-2])[-/.](?P<year>\d{4})",
    rf"(?P<day>[0-3]?\d){_SEPARATOR}(?P<day_or_month>[0-3]?\d){_SEPARATOR}{_FULL_OR_SHORT_YEAR}",
    rf"{MONTH_NAME}(?:-| ')(?P<year>\d\d)",
)
_DATE_PREDICATE = re.compile(
    r"(?:\b|_)(?:date|born|died|dob|birthday|(?:birth|death)date|inception|founded|established|year"
    r"|(?:start|end|point in) time)(?:\b|_)|(?-i:Date)",
    re.IGNORECASE,
)
_NAME_PREDICATE = re.compile(
    r"\b(?:notable work|title|name|id|identifier|code|number|version)$", re.IGNORECASE
)
_SERIAL_NUMBER = re.compile(r"-?\d{5,}(?:\.\d+)?")
_NEGATIVE_YEAR = re.compile(r"-\d{4}-\d\d-\d\d(?:T.*)?")
_TWO_DIGITS = re.compile(r"\d\d")
_MAX_DATE_LENGTH = 64


def normalize_date(predicate: str, value: str) -> str:
    """Return `value` in XAlign's format ("11 March 1952") if all of it is a date, and otherwise unchanged.

    `predicate` decides whether a value such as "19520311" is a date. Raise `UserError` if the date is
    ambiguous or does not exist.
    """
    if len(value) > _MAX_DATE_LENGTH or not _TWO_DIGITS.search(value):
        return value
    return _normalize_date_cached(predicate, value)


@lru_cache(maxsize=1 << 14)
def _normalize_date_cached(predicate: str, value: str) -> str:
    if _NAME_PREDICATE.search(predicate):
        return value
    is_date_predicate, text = _DATE_PREDICATE.search(predicate), to_ascii_digits(value)
    for pattern in _DATE_PATTERNS + _AMBIGUOUS_DATE_PATTERNS if is_date_predicate else _DATE_PATTERNS:
        if match := pattern.fullmatch(text):
            date = _resolve_date(value, match.groupdict(""))
            time = match["time"]
            return f"{format_date(date)} {time}" if time and not _MIDNIGHT.match(time) else format_date(date)
    # Wikidata's JSON means 44 BCE by -0044, and its query service 45 BCE.
    if _NEGATIVE_YEAR.fullmatch(text):
        raise UserError(f"The date '{value}' is ambiguous by a year. Write it like 15 March 0044 BCE.")
    if is_date_predicate and _SERIAL_NUMBER.fullmatch(text):
        raise UserError(f"'{predicate}' is {value}, which is a count of days or seconds. Write it as a date.")
    return value


def _resolve_date(value: str, groups: dict[str, str]) -> Date:
    """Return the one valid date that the regex `groups` of `value` denote, or raise `UserError`."""
    if len(groups["year"]) == 2:
        raise UserError(f"The date '{value}' is ambiguous: it has no century. Write it like 11 March 1952.")
    year, day = int(groups["year"]), int(groups.get("day") or 0)
    if "day_or_month" in groups:
        day_or_month = int(groups["day_or_month"])
        candidates = [Date(year, day_or_month, day), Date(year, day, day_or_month)]
    else:
        candidates = [Date(year, parse_month(groups.get("month", "0")), day)]
    valid_dates = list(dict.fromkeys(filter(_is_valid_date, candidates)))
    # Wikidata contains dates such as 30 February, and the corpora inherit them.
    if not valid_dates and candidates[0].month <= 12 and format_date(candidates[0]) == value:
        return candidates[0]
    if not valid_dates:
        raise UserError(f"There is no such date as '{value}'.")
    if len(valid_dates) > 1:
        choices = " or ".join(f"'{format_date(date)}'" for date in valid_dates)
        raise UserError(f"The date '{value}' is ambiguous. Write {choices}.")
    if value.replace("/", "-") == f"{year}-{(year + 1) % 100:02}":
        raise UserError(
            f"'{value}' is ambiguous. Write '{format_date(valid_dates[0])}' or '{year}-{year + 1}'."
        )
    return valid_dates[0]


def _is_valid_date(date: Date) -> bool:
    if not 1 <= date.month <= 12:
        return date.month == date.day == 0 < date.year
    # Every fourth year is a leap year in the Julian calendar.
    return date.day <= monthrange(2000 + date.year % 4, date.month)[1]

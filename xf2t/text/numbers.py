"""Numbers, in any script's digits."""

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache

_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_RUN = re.compile(r"\d[\d,.]*")
"""Far quicker to find than a number, and the same few recur."""
_NUMBER = re.compile(
    r"""
    (?<!\d\.)                                       # 8.11.1939 is three numbers, not a fraction
    (?: \d{1,3} (?:,\d{2,3})* ,\d{3} (?!\d) | \d+ ) # grouped as 100,000 or 1,00,000, or not at all
    (?: \.\d+ (?!\.?\d) )?
    | \d+
    """,
    re.VERBOSE,
)


def ascii_digits(text: str) -> str:
    """The text with every decimal digit as 0 to 9."""
    if text.isascii():
        return text
    return _OTHER_DIGIT.sub(lambda digit: str(unicodedata.decimal(digit[0])), text)


def numbers(text: str) -> list[Decimal]:
    """The values written in digits, in order. They have no sign: 1939-45 holds 1939 and 45."""
    return [number for run in _RUN.findall(text) for number in _numbers_in(run)]


@lru_cache(1 << 14)
def _numbers_in(run: str) -> tuple[Decimal, ...]:
    return tuple(Decimal(number.replace(",", "")) for number in _NUMBER.findall(run))

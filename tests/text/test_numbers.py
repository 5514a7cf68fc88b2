from decimal import Decimal

import pytest

from xf2t.text.numbers import find_numbers, to_ascii_digits


def test_to_ascii_digits_changes_only_decimal_digits():
    assert to_ascii_digits("१९३९ ৮ ੫ ೭ 4 km² ½ वर्ष") == "1939 8 5 7 4 km² ½ वर्ष"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("08 November 1939", "8 1939"),
        ("८ नोव्हेंबर, १९३९ला", "8 1939"),
        ("1,00,000 or 100,000.", "100000 100000"),
        ("૩.૫0 and 1,234.5.", "3.5 1234.5"),
        ("8.11.1939", "8 11 1939"),
        ("November 8,1939-45", "8 1939 45"),
        ("none", ""),
    ],
)
def test_find_numbers_parses_values(text, expected):
    assert find_numbers(text) == [Decimal(value) for value in expected.split()]

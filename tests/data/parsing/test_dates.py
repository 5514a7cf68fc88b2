from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xf2t.data.parsing.dates import normalize_date
from xf2t.data.parsing.records import parse_example
from xf2t.errors import UserError

FORMATS = ["%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%d-%b-%Y", "%B %d, %Y", "%A, %d %B %Y", "%d%b%Y", "%Y %B %d"]
FORMATS += ["+%Y-%m-%dT00:00:00Z", "%Y-%m-%d 00:00:00.000+05:30", "%b. %d %Y 12:00 AM"]


@settings(max_examples=50, derandomize=True)
@given(day=st.dates(date(1000, 1, 1)))
def test_all_day_formats_normalize_to_xalign_format(day):
    spellings = [day.strftime(date_format) for date_format in FORMATS]
    if day.day > 12 or day.day == day.month:
        spellings += [day.strftime(date_format) for date_format in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y")]
    assert {normalize_date("joined", text) for text in spellings} == {day.strftime("%d %B %Y")}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("8th of NOVEMBER, 1939", "08 November 1939"),
        ("१९५२-०३-११", "11 March 1952"),
        ("19520311", "11 March 1952"),
        ("5 Sept 973", "05 September 0973"),
        ("1952-03-11 00:30", "11 March 1952 00:30"),
        ("1952-03-11 12:00 PM", "11 March 1952 12:00 PM"),
        *((month, "March 1952") for month in ("1952-03", "1952-03-00", "Mar 1952", "3/1952")),
        *((year, "1952") for year in ("1952-00-00", "1952.0")),
        *(
            (unchanged, unchanged)
            for unchanged in ("1950s", "March 14", "30 February 1900", "c. 1952", "1939-45", "44 BCE")
        ),
    ],
)
def test_normalization_preserves_precision(value, expected):
    assert normalize_date("date of birth", value) == expected


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("03/04/1952", "ambiguous. Write '03 April 1952' or '04 March 1952'"),
        *((value, "no century") for value in ("25/03/52", "11-Mar-52", "Mar-52", "25.3.52")),
        ("2011-12", "Write 'December 2011' or '2011-2012'"),
        *((value, "no such date") for value in ("1953-02-29", "13/13/1952", "1952-13-01", "1952-00-11")),
        ("0000-00-00", "no such date"),
        ("-0044-03-15T00:00:00Z", "ambiguous by a year"),
        *((value, "count of days or seconds") for value in ("19064", "-562032000000")),
    ],
)
def test_ambiguous_or_invalid_date_raises(value, message):
    for predicate in ("date of birth", "birthdate", "established"):
        with pytest.raises(UserError, match=message):
            normalize_date(predicate, value)


@pytest.mark.parametrize(
    "fact",
    [
        ["author", "September 1, 1939", [], True],
        ["notable work", "September 1, 1939"],
        ["software version", "1.2.2020"],
        ["population", "19520311"],
        ["years active", "2001-05"],
        ["record", "10-2-15"],
        ["event", "Attack of 03/04/1952"],
    ],
)
def test_date_like_value_is_unchanged(fact):
    assert parse_example({"entity": "A", "facts": [fact]}).facts[0].object == fact[1]


def test_qualifier_dates_are_normalized_but_text_is_not():
    example = parse_example(
        {"entity": "A", "facts": [["a", "b", {"start time": "1952-03-11"}]], "text": "1952-03-11"}
    )
    assert (example.facts[0].qualifiers, example.text) == ((("start time", "11 March 1952"),), "1952-03-11")

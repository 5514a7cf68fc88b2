"""Validation and normalization of single field values. The `name` parameter is the field's name in errors."""

import io
import math
import re
import reprlib
from collections.abc import Collection
from typing import IO, Any
from unicodedata import normalize

from xf2t.data.limits import MAX_LABEL_LENGTH, MAX_TEXT_LENGTH, check_size
from xf2t.errors import UserError, format_suggestion
from xf2t.text.languages import LANGUAGES, find_language

SPLIT_BY_ALIAS = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "test": "test",
}

LANGUAGE_CODE_BY_ALIAS = {
    word.lower(): code
    for code, language in LANGUAGES.items()
    for word in (code, language.name, *language.other_names)
}
INVALID_UTF8_PATTERN = re.compile("[\0\udc80-\udcff]")
_BOOL_BY_WORD = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}
# Common in text copied from web pages. ZWJ and ZWNJ are excluded, because Indic spelling needs them.
_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\u00ad\u200b\u2060\ufeff"))


def decode_stream(stream: IO[bytes]) -> IO[str]:
    """Return `stream` as UTF-8 text.

    Invalid bytes become surrogates, which `INVALID_UTF8_PATTERN` finds by line.
    """
    return io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape")


def parse_optional_text(value: Any, name: str) -> str | None:
    """Return a string or number as stripped NFC text, or None if it is missing or blank."""
    if value is None:
        return None
    if type(value) in (int, float):
        return str(value)
    if not isinstance(value, str):
        raise make_type_error(value, name, "text or a number")
    check_size(len(value), MAX_TEXT_LENGTH, f"'{name}'")
    if "\0" in value or "\x1b" in value:
        raise UserError(f"'{name}' contains a NUL or a terminal code: {reprlib.repr(value)}.")
    if value.isascii():
        return value.strip() or None
    try:
        value.encode()
    except UnicodeEncodeError:
        raise UserError(f"'{name}' is not UTF-8 text. Save the file in UTF-8.") from None
    return normalize("NFC", value).strip() or None


def parse_text(value: Any, name: str) -> str:
    """Return a string or number as stripped NFC text. Raise `UserError` if it is missing or blank."""
    text = parse_optional_text(value, name)
    if text is None:
        raise UserError(f"'{name}' is missing or empty.")
    return text


def parse_label(value: Any, name: str) -> str:
    """Return a name, predicate or object with whitespace collapsed and invisible characters removed."""
    text = parse_text(value, name)
    check_size(len(text), MAX_LABEL_LENGTH, f"'{name}'")
    if not text.isascii():
        text = parse_text(text.translate(_INVISIBLE_CHARACTERS), name)
    return " ".join(text.split())


def parse_language(value: Any) -> str | None:
    """Return the code of the language that `value` names, or None if it is blank."""
    text = parse_optional_text(value, "language")
    return text and find_language(text).code


def parse_split(value: Any) -> str | None:
    """Return "train", "validation" or "test" for a split alias such as "dev", or None if `value` is blank."""
    name = parse_optional_text(value, "split")
    if name and name.lower() not in SPLIT_BY_ALIAS:
        raise UserError(
            f"Unknown split '{name}'. {format_suggestion(name, dict.fromkeys(SPLIT_BY_ALIAS.values()))}"
        )
    return name and SPLIT_BY_ALIAS[name.lower()]


def parse_number(value: Any, name: str) -> float:
    """Return `value` as a finite float."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise make_type_error(value, name, "a number")
    return number


def parse_index(value: Any, name: str) -> int:
    """Return `value` as a non-negative 32-bit integer."""
    number = parse_number(value, name)
    if not (number.is_integer() and 0 <= number < 2**31):
        raise make_type_error(value, name, "a non-negative integer")
    return int(number)


def parse_bool(value: Any, name: str) -> bool:
    """Return `value` as a bool. It may be true/false, yes/no or 1/0, and a missing value is False."""
    if value is None or isinstance(value, bool):
        return bool(value)
    word = str(value).strip().lower()
    if word not in _BOOL_BY_WORD:
        raise make_type_error(value, name, "true or false")
    return _BOOL_BY_WORD[word]


def parse_list(value: Any, name: str) -> list[Any]:
    """Return `value`, which must be a list, or [] for None."""
    if value is not None and not isinstance(value, list):
        raise make_type_error(value, name, "a list")
    return value or []


def parse_mapping(value: Any, name: str) -> dict[str, Any]:
    """Return `value`, which must be a dict, or {} for None or an empty list."""
    if value not in (None, []) and not isinstance(value, dict):
        raise make_type_error(value, name, "an object")
    return value or {}


def check_keys(row: dict[str, Any], known_keys: Collection[str]) -> None:
    """Raise `UserError` if `row` has a key that is not in `known_keys`."""
    for key in row:
        if key not in known_keys:
            raise UserError(f"Unknown key {key!r}. {format_suggestion(key.lower(), known_keys)}")


def is_blank(value: Any) -> bool:
    """Return whether `value` is None or the empty string."""
    return value is None or value == ""


def make_type_error(value: Any, name: str, expected: str) -> UserError:
    """Return the error for a field `name` whose `value` does not match the description `expected`."""
    actual = "empty" if value is None else reprlib.repr(value)
    return UserError(f"'{name}' must be {expected}, not {actual}.")

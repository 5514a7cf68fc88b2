"""Parsing of a table row's cells into identity fields, facts and names."""

import datetime
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from xf2t.data.parsing.facts import normalize_fact_dates, parse_fact
from xf2t.data.parsing.values import make_type_error, parse_label, parse_language, parse_split, parse_text
from xf2t.data.readers.json import parse_json
from xf2t.data.records import Fact
from xf2t.data.tabular.header import IDENTITY_FIELDS, TableRow, normalize_predicate
from xf2t.errors import UserError

UNCALCULATED_FORMULA = "#UNCALCULATED"
"""The placeholder for a formula that was saved without its value."""

_NULL_VALUES = {
    *("-", "--", "–", "—", "?", "NA", "N/A", "n/a", "N.A.", "NIL", "nil", "TBD", "unknown", "Unknown"),
    *("NaN", "nan", "NULL", "null", "None", "none", "<NA>", "NaT", "\\N"),
}
_SPREADSHEET_ERROR_PATTERN = re.compile(r"#(N/A|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC)!|#{2,})|-?inf")
_SEPARATOR_PATTERN = re.compile(r"(?<!\\)[;|]|[\r\n]")
_ESCAPED_SEPARATOR_PATTERN = re.compile(r"\\([;|])")
_PAIR_PATTERN = re.compile(r"([^:=]+)[:=](.+)")
_SCIENTIFIC_NOTATION_PATTERN = re.compile(r"-?\d(\.\d+)?[eE][+-]\d\d?")
# Matches only numbers that are invalid in English notation: 1,200 and 1.200 are unchanged.
_EUROPEAN_NUMBER_PATTERN = re.compile(r"-?(\d+|\d{1,3}([.\s]\d{3})+),\d\d?|-?\d{1,3}([\u00a0\u202f]\d{3})+")
_JSON_START_PATTERN = re.compile(r"""\[\s*(["'\]{]|\[\s*["'])|\{\s*["'}]""")


_JSON_FIELDS = ("facts", "triples", "sentences", "names", "scores", "left_out")


def format_number(number: float | Decimal) -> str:
    """Return `number` without an exponent. A fraction is rounded to 15 significant digits, as in Excel."""
    if isinstance(number, float) and not (number.is_integer() and abs(number) < 2**53):
        number = Decimal(f"{number:.15g}")
    return f"{Decimal(number):f}"


def parse_row_identity(row: TableRow) -> dict[str, str]:
    """Return the nonempty `IDENTITY_FIELDS` of `row`, parsed."""
    identity = {}
    for column_index, cell in row.cells.items():
        kind, key = row.header.columns.get(column_index, ("", ""))
        if kind == "field" and key in IDENTITY_FIELDS:
            # A film may be named "NA" or "?".
            value = _parse_cell(cell) or (cell if key == "entity" and isinstance(cell, str) else None)
            if value:
                identity[key] = _parse_identity_field(key, value)
    return identity


def parse_row_facts(
    row: TableRow, previous_predicate: str | None
) -> tuple[list[Fact], list[tuple[str, str]]]:
    """Return the facts of `row` and the entity's (language, name) pairs.

    A blank predicate cell takes the value of `previous_predicate`.
    """
    names: list[tuple[str, str]] = []
    facts, qualifiers, fact_fields = [], [], {}
    for kind, key, value in _iter_cell_values(row):
        if kind == "predicate":
            facts += [parse_fact([key, _normalize_number(item)]) for item in _split_values(value)]
        elif kind == "name" or key == "names":
            names += map(_parse_name, [[key, value]] if kind == "name" else _parse_pairs(value, key))
        elif kind == "qualifier":
            qualifiers += [[key, _normalize_number(item)] for item in _split_values(value)]
        elif key == "qualifiers":
            qualifiers += _parse_pairs(value, key)
        elif key not in IDENTITY_FIELDS:
            fact_fields[key] = _normalize_number(value) if key == "object" else value
    if qualifiers or fact_fields.keys() - {"backward"}:
        predicate = normalize_predicate(
            parse_label(fact_fields.get("predicate", previous_predicate), "predicate")
        )
        facts.append(parse_fact(fact_fields | {"predicate": predicate, "qualifiers": qualifiers}))
    return [normalize_fact_dates(fact) for fact in facts], names


def parse_row_record(row: TableRow) -> dict[str, Any]:
    """Return a `row` that is a complete record or output as the dict that its JSON form would give."""
    defaults: dict[str, Any] = {key: None for kind, key in row.header.columns.values() if kind == "field"}
    return defaults | {
        key: _decode_json_cell(value) if key in _JSON_FIELDS else value
        for _, key, value in _iter_cell_values(row)
    }


def _parse_cell(cell: Any) -> Any:
    """Return `cell` as stripped text, or unchanged if it is a list or dict, or None for a null marker.

    Raise `UserError` for a spreadsheet error value or an uncalculated formula.
    """
    if isinstance(cell, float | Decimal):
        cell = format_number(cell)
    elif isinstance(cell, datetime.date | datetime.time | datetime.timedelta | int):
        cell = str(cell).lower() if isinstance(cell, bool) else str(cell)
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    if text == UNCALCULATED_FORMULA:
        raise UserError("A formula has no saved value. Open the file in a spreadsheet and save it again.")
    if _SPREADSHEET_ERROR_PATTERN.fullmatch(text):
        raise UserError(f"A cell holds the spreadsheet's error {text}. Fix or clear it.")
    return None if text in _NULL_VALUES else text


def _normalize_number(value: Any) -> Any:
    """Return "1.62" for a spreadsheet's `1,62` or `1.62E+00`, and any other `value` unchanged."""
    if not isinstance(value, str):
        return value
    if _EUROPEAN_NUMBER_PATTERN.fullmatch(value):
        return re.sub(r"[.\s]", "", value).replace(",", ".")
    if not _SCIENTIFIC_NOTATION_PATTERN.fullmatch(value):
        return value
    if "." in value and int(Decimal(value).as_tuple().exponent) > 0:
        raise UserError(f"The number {value} may have lost its last digits. Write it in full.")
    return format_number(Decimal(value).normalize())


def _split_values(value: Any) -> list[Any]:
    """Return the nonempty items of `value`: a list, or text separated by semicolons, bars or line breaks."""
    value = _decode_json_cell(value)
    if isinstance(value, str):
        value = [_ESCAPED_SEPARATOR_PATTERN.sub(r"\1", part) for part in _SEPARATOR_PATTERN.split(value)]
    return [item for item in map(_parse_cell, value if isinstance(value, list) else [value]) if item]


def _parse_pairs(value: Any, field_name: str) -> list[Any]:
    """Return the [key, value] pairs of a list, a dict, or text such as `start time: 1995; end time: 1999`."""
    value = _decode_json_cell(value)
    if isinstance(value, dict):
        return [
            [key, item]
            for key, values in value.items()
            for item in _split_values(values if isinstance(values, list) else [values])
        ]
    return [_parse_pair(item, field_name) if isinstance(item, str) else item for item in _split_values(value)]


def _decode_json_cell(value: Any) -> Any:
    """Return the list or dict that `value` encodes as JSON, and any other `value` unchanged."""
    if not (isinstance(value, str) and _JSON_START_PATTERN.match(value) and value.endswith(("]", "}"))):
        return value
    try:
        return parse_json(value)
    except UserError as error:
        raise UserError(f"A cell holds a list that is not JSON, which has double quotes. {error}") from None


def _parse_pair(text: str, field_name: str) -> list[str]:
    if not (match := _PAIR_PATTERN.fullmatch(text)):
        raise UserError(f"In '{field_name}', write 'name: value; name: value', not '{text[:40]}'.")
    return [match[1], match[2]]


def _parse_identity_field(key: str, value: Any) -> str:
    if key == "language":
        return parse_text(parse_language(value), key)
    if key == "split":
        return parse_text(parse_split(value), key)
    if key == "id":
        # pandas writes the ids of a column that has a blank cell as 1.0.
        return re.sub(r"^(\d+)\.0$", r"\1", parse_label(value, key))
    return parse_text(value, key) if key == "text" else parse_label(value, key)


def _iter_cell_values(row: TableRow) -> Iterator[tuple[str, str, Any]]:
    """Yield (column kind, column key, parsed value) for each nonempty cell of `row` that is not skipped."""
    for column_index, cell in row.cells.items():
        if column := row.header.columns.get(column_index):
            if column.kind != "skipped" and (value := _parse_cell(cell)):
                yield column.kind, column.key, value
        # pandas and R number the rows in a first column that has no name.
        elif column_index > 0 or not str(cell).isdigit():
            raise UserError(
                f"{str(cell)[:40]!r} is in column {column_index + 1}, which has no name in the header."
            )


def _parse_name(pair: Any) -> tuple[str, str]:
    """Return the validated (language code, name) of `pair`."""
    if not (isinstance(pair, list) and len(pair) == 2 and (language := parse_language(pair[0]))):
        raise make_type_error(pair, "names", "a language and a name")
    return language, parse_label(pair[1], "name")

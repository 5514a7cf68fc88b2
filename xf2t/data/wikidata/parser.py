"""The first pass over Wikidata JSON: splits a source into blocks, and parses each independently.

Values are formatted as in XAlign. Ids stay unresolved, since their labels may not have been read yet.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import IO, NamedTuple

import msgspec

from xf2t.data.limits import MAX_RECORD_SIZE, NESTING_ERROR_MESSAGE, check_fact_count, check_size
from xf2t.data.parsing.values import parse_label
from xf2t.data.readers.json import read_json_rows
from xf2t.data.records import InvalidRow
from xf2t.data.sources import Source
from xf2t.data.wikidata.schema import ENGLISH_LANGUAGE_CODES, Document, Entity, Snak, Statement
from xf2t.errors import UserError
from xf2t.text.dates import Date, format_date

Claim = tuple[str, str, str]
"""(property id, literal text, id whose label follows the text). Either of the last two may be empty."""
ParsedStatement = tuple[str | None, Claim, tuple[Claim, ...]]
"""A statement's id, its claim and its qualifiers."""

# Nearly all other plain strings are codes: an ISBN, a postcode, a page on Commons.
_TEXT_VALUED_PROPERTIES = {"P225", "P274", "P742", "P1618", "P2093"}
_DIMENSIONLESS_UNITS = ("", "1", "Q199")
_DAY, _MONTH, _YEAR, _DECADE, _CENTURY, _MILLENNIUM = 11, 10, 9, 8, 7, 6


# Lax, because a pretty-printed file is re-serialized with its decimals as strings.
_DECODER = msgspec.json.Decoder(Document, strict=False)
_NON_ITEM_DESCRIPTIONS = {"P": "a property", "L": "a lexeme", "M": "a media file"}


_HEAD_BYTES = 1 << 16

_JSON_PREFIX = rb"(?:\xef\xbb\xbf)?\s*"
_JSON_START_PATTERN = re.compile(_JSON_PREFIX + rb"(?:[\[{]|\Z)")
_DISTINGUISHING_KEY_PATTERN = re.compile(
    rb"""(?<!\\) " (?: (?P<record_key> facts | triples | entity | entity_name | sentences ) "\s*:
    | (?: entities | claims | labels | descriptions | aliases | sitelinks | lemmas | error ) "\s*:\s*\{
    | (?: lastrevid "\s*: | claims "\s*:\s*\[\s*\] ) )""",
    re.VERBOSE,
)
# The first entity ends on the line that it starts on, or extends beyond the first `_HEAD_BYTES`.
_LINE_DELIMITED_PATTERN = re.compile(
    _JSON_PREFIX + rb"(?:\[[ \t\r]*\n\s*)?\{ *\"[^\r\n]*(?:\}[, \t\r]*\n|\Z)"
)


class ParsedEntity(msgspec.Struct, array_like=True, gc=False):
    """An entity whose statements still refer to other entities by id."""

    line: int
    id: str
    qid: str
    label: str | None = None
    names: dict[str, str] = msgspec.field(default_factory=dict)
    statements: list[ParsedStatement] = msgspec.field(default_factory=list)
    skip_reason: str | None = None
    """Why it yields no facts regardless of labels, or None."""


class ParsedBlock(NamedTuple):
    """The result of parsing one block of input."""

    content: bytes
    """The entities and invalid rows as MessagePack, for spooling to disk."""
    required_ids: list[str]
    """The ids whose labels the block needs."""
    labels: dict[str, str]
    """The labels that the block defines, by id."""
    line_count: int = 0
    """The offset to add to later blocks' line numbers, which restart at 1."""
    bracket_balance: int = 0
    """The number of top-level arrays that the block opens, minus those that it closes."""


def decode_parsed_entities(content: bytes) -> list[ParsedEntity | InvalidRow]:
    """Return the entities and invalid rows that `ParsedBlock.content` serializes."""
    return msgspec.msgpack.decode(content, type=list[ParsedEntity | InvalidRow])


def contains_entities(source: Source) -> bool:
    """Return whether `source` is Wikidata JSON.

    Reading stops at the first key that is specific either to Wikidata or to xf2t records.
    """
    if source.is_fetched or source.suffix in (".parquet", ".xlsx", ".csv", ".tsv"):
        return source.is_fetched
    head = b""
    with source.open() as stream:
        while (
            len(head) < _HEAD_BYTES
            and _JSON_START_PATTERN.match(head)
            and (chunk := stream.read1(_HEAD_BYTES))
        ):
            head += chunk
            if match := _DISTINGUISHING_KEY_PATTERN.search(head):
                return not match["record_key"] and bool(_JSON_START_PATTERN.match(head))
    return False


def iter_parse_tasks(source: Source, block_bytes: int) -> Iterator[Callable[[], ParsedBlock]]:
    """Yield tasks that each parse about `block_bytes` of `source`, in file order.

    A task needs no local file, so it can run on any node.
    """
    with source.open() as stream:
        is_line_delimited = _LINE_DELIMITED_PATTERN.match(stream.read(_HEAD_BYTES))
    if is_line_delimited and not source.location.is_local and not source.is_compressed:
        starts = range(0, source.materialize().get_size(), block_bytes)
        yield from (partial(_parse_byte_range, source, start, start + block_bytes) for start in starts)
        return
    with source.open() as stream:
        if is_line_delimited:
            while block := _read_complete_lines(stream, block_bytes):
                yield partial(_parse_line_block, source.name, block)
        else:
            values = read_json_rows(source.name, stream)
            while serialized_values := list(_serialize_next_block(values, block_bytes)):
                yield partial(_parse_value_block, source.name, serialized_values)


def _parse_statements(entity: Entity) -> list[ParsedStatement]:
    """Return the best-ranked statements of `entity` that have a value expressible as text."""
    return [
        (statement.id, claim, _parse_qualifiers(statement) if statement.qualifiers else ())
        for property_id, statements in (entity.claims or {}).items()
        for statement in (statements if len(statements) == 1 else _select_best_rank(statements))
        if statement.rank != "deprecated" and (claim := _parse_claim(property_id, statement.mainsnak))
    ]


def _select_best_rank(statements: list[Statement]) -> list[Statement]:
    """Return the preferred `statements`, or all of them if none is preferred."""
    return [statement for statement in statements if statement.rank == "preferred"] or statements


def _parse_qualifiers(statement: Statement) -> tuple[Claim, ...]:
    qualifiers = (statement.qualifiers or {}).items()
    return tuple(
        [
            claim
            for property_id, snaks in qualifiers
            for snak in snaks
            if (claim := _parse_claim(property_id, snak))
        ]
    )


def _parse_claim(property_id: str, snak: Snak) -> Claim | None:
    """Return the claim of `snak`, or None if it is valueless, an identifier, a file, a URL or coordinates."""
    if snak.datavalue is None:
        return None
    value = snak.datavalue.value
    if isinstance(value, str):
        return (
            (property_id, parse_label(value, property_id), "")
            if property_id in _TEXT_VALUED_PROPERTIES
            else None
        )
    if value.id.startswith("Q"):
        return property_id, "", value.id
    if value.kind == "item" and value.number:  # Before 2016, a value had no `id`.
        return property_id, "", f"Q{value.number}"
    if value.time:
        text = _format_time(value.time, value.precision)
        return (property_id, text, "") if text else None
    if value.amount:
        unit = value.unit.rpartition("/")[2]
        return (
            property_id,
            parse_label(value.amount.removeprefix("+"), property_id),
            "" if unit in _DIMENSIONLESS_UNITS else unit,
        )
    if value.text and value.language in ENGLISH_LANGUAGE_CODES:
        return property_id, parse_label(value.text, property_id), ""
    return None


@lru_cache(maxsize=4096)
def _format_time(time: str, precision: float | None) -> str | None:
    """Return the Wikidata timestamp `time` as English text at `precision`, or None for year 0.

    The digits beyond `precision` are arbitrary padding.
    """
    try:
        year, month, day = map(int, time.lstrip("+-").partition("T")[0].split("-"))
        if precision is None or month > 12 or day > 31:
            raise ValueError
    except ValueError:
        raise UserError(f"'{time[:40]}' is not a Wikidata time with a precision.") from None
    if not year:  # There is no year 0.
        return None
    if precision >= _YEAR:
        month = month if precision >= _MONTH else 0
        text = format_date(Date(year, month, day if month and precision >= _DAY else 0))
    elif precision == _DECADE:
        text = f"{year // 10 * 10}s"
    elif precision == _CENTURY:
        text = f"{_format_ordinal((year + 99) // 100)} century"
    elif precision == _MILLENNIUM:
        text = f"{_format_ordinal((year + 999) // 1000)} millennium"
    else:
        text = f"about {year}"
    return f"{text} BCE" if time.startswith("-") else text


def _format_ordinal(number: int) -> str:
    is_teen = number % 100 in (11, 12, 13)
    return f"{number}{'th' if is_teen else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"


def _parse_line_block(file: str, block: bytes) -> ParsedBlock:
    """Parse a `block` of a dump or JSON Lines `file`. `block` must start at the beginning of a line."""
    parser, bracket_balance = _BlockParser(file), 0
    lines = block.split(b"\n")
    for line_number, line in enumerate(lines, 1):
        text = line.strip(b"\xef\xbb\xbf, \t\r")
        if text in (b"[", b"]"):
            bracket_balance += 1 if text == b"[" else -1
        elif text:
            # The block's last line lacks its line break only where the file ends.
            is_json = parser.add_document(
                line_number, text.removesuffix(b"]"), may_be_truncated=line_number == len(lines)
            )
            bracket_balance -= is_json and text.endswith(b"]")
    return parser.build_block()._replace(line_count=len(lines) - 1, bracket_balance=bracket_balance)


def _parse_value_block(file: str, values: Iterable[tuple[int, bytes] | InvalidRow]) -> ParsedBlock:
    """Parse `values`, the (line number, compact JSON) pairs of a `file` that is not line-delimited."""
    parser = _BlockParser(file)
    for value in values:
        if isinstance(value, InvalidRow):
            parser.items.append(value)
        else:
            parser.add_document(*value)
    return parser.build_block()


class _BlockParser:
    """Accumulates the entities of one block, the labels they define, and the ids they refer to."""

    def __init__(self, file: str) -> None:
        self._file = file
        self.items: list[ParsedEntity | InvalidRow] = []
        self._required_ids: set[str] = set()
        self._labels: dict[str, str] = {}

    def add_document(self, line: int, text: bytes, may_be_truncated: bool = False) -> bool:
        """Add the entities in `text`, or an `InvalidRow` for `line`. Return whether it was Wikidata JSON."""
        try:
            entities = _decode_entities(text)
        except UserError as error:
            self.items.append(InvalidRow(self._file, line, str(error), is_truncated=may_be_truncated))
            return False
        for entity in entities:
            try:
                self.items.append(self._parse_entity(line, entity))
            except UserError as error:
                self.items.append(
                    InvalidRow(
                        self._file, line, f"{entity.id or 'An entity'}: {error}", entity.requested_id or None
                    )
                )
        return True

    def build_block(self) -> ParsedBlock:
        return ParsedBlock(
            msgspec.msgpack.encode(self.items), sorted(self._required_ids - {""}), self._labels
        )

    def _parse_entity(self, line: int, entity: Entity) -> ParsedEntity:
        """Return `entity` parsed, with `skip_reason` set if it cannot yield facts."""
        qid = parse_label(entity.id, "id")
        id = parse_label(entity.requested_id, "id") if entity.redirects else qid
        parsed = ParsedEntity(line, id, qid, entity.get_english_label())
        if parsed.label:
            self._labels[id] = self._labels[qid] = parsed.label
        if entity.missing not in (None, False):
            parsed.skip_reason = "does not exist on Wikidata."
        elif not qid.startswith("Q"):
            parsed.skip_reason = (
                f"is {_NON_ITEM_DESCRIPTIONS.get(qid[0], 'of an unknown kind')}, and only items give facts."
            )
        elif statements := _parse_statements(entity):
            check_fact_count(len(statements))
            parsed.statements = statements
            parsed.names = entity.get_non_english_labels()
            self._required_ids.add(qid)
            self._add_required_ids(statements)
        elif entity.claims:
            parsed.skip_reason = "has no usable statements: only identifiers, media, URLs and the like."
        else:
            parsed.skip_reason = "has no statements."
        return parsed

    def _add_required_ids(self, statements: list[ParsedStatement]) -> None:
        add_id = self._required_ids.add
        for _, (property_id, _, target_id), qualifiers in statements:
            add_id(property_id)
            add_id(target_id)
            for property_id, _, target_id in qualifiers:
                add_id(property_id)
                add_id(target_id)


def _decode_entities(text: bytes) -> list[Entity]:
    """Return the entities in the JSON `text`, a single entity or an API response, or raise `UserError`."""
    check_size(len(text))
    try:
        document = _DECODER.decode(text)
    except msgspec.ValidationError as error:
        raise UserError(f"This is not a Wikidata entity: {error}.") from None
    except ValueError as error:
        raise UserError(f"Not valid JSON: {str(error).removeprefix('JSON is malformed: ')}.") from None
    except RecursionError:
        raise UserError(NESTING_ERROR_MESSAGE) from None
    if document.error:
        raise UserError(f"This is an error from Wikidata's API: {document.error.info or document.error.code}")
    if document.entities is None:
        return [document]
    if not document.entities:
        raise UserError("This response from Wikidata contains no entity.")
    return list(document.entities.values())


def _parse_byte_range(source: Source, start: int, end: int) -> ParsedBlock:
    """Parse the lines of `source` that start in the byte range [`start`, `end`)."""
    with source.open() as stream:
        if start:
            stream.seek(start - 1)
            _read_rest_of_line(stream)
        return _parse_line_block(source.name, _read_complete_lines(stream, max(end - stream.tell(), 0)))


def _read_complete_lines(stream: IO[bytes], size: int) -> bytes:
    """Read `size` bytes of `stream`, and then up to the end of the current line."""
    block = stream.read(size)
    return block + _read_rest_of_line(stream) if block and not block.endswith(b"\n") else block


def _read_rest_of_line(stream: IO[bytes]) -> bytes:
    """Read to the end of the line. An overlong line is truncated, but still exceeds `MAX_RECORD_SIZE`."""
    line = rest = stream.readline(MAX_RECORD_SIZE + 1)
    while rest and not rest.endswith(b"\n"):
        rest = stream.readline(_HEAD_BYTES)
    return line + b"\n" if rest and rest is not line else line


def _serialize_next_block(
    values: Iterator[tuple[int, object] | InvalidRow], block_bytes: int
) -> Iterator[tuple[int, bytes] | InvalidRow]:
    """Yield `values` as single-line JSON until their total size reaches `block_bytes`."""
    size = 0
    while size < block_bytes and (value := next(values, None)):
        if isinstance(value, InvalidRow):
            yield value
        else:
            text = json.dumps(value[1], ensure_ascii=False).encode(errors="surrogatepass")
            size += len(text)
            yield value[0], text

"""Wikidata's entity ids, and the subset of its JSON schema that yields facts.

The decoder skips all undeclared fields, which are most of the input.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct, defstruct, field
from msgspec.structs import astuple

from xf2t.data.parsing.values import parse_label
from xf2t.errors import UserError
from xf2t.text.languages import LANGUAGES

ENGLISH_LANGUAGE_CODES = ("en", "mul", "en-gb", "en-us", "en-ca")
"""In order of preference. `mul` is the default label for all languages."""
_NON_ENGLISH_LANGUAGE_CODES = tuple(code for code in LANGUAGES if code != "en")
LABEL_LANGUAGES = ENGLISH_LANGUAGE_CODES + _NON_ENGLISH_LANGUAGE_CODES

EmptyMap = tuple[()]
"""PHP serializes an empty map as `[]`."""


_ENTITY_ID_PATTERN = re.compile(
    r"(?:wd:|(?:https?://)?(?:www\.|m\.)?wikidata\.org/(?:entity/|wiki/(?:Property:)?))?([PQL][1-9][0-9]{0,11})",
    re.IGNORECASE,
)
_TOKEN_PATTERN = re.compile(r"""[^\s,;|"'<>]+""")
_ID_LIST_HEADERS = {"id", "ids", "qid", "qids", "item", "?item", "wikidata"}


class _WikidataStruct(Struct, omit_defaults=True, gc=False):
    """The base of all Wikidata structs."""


class Term(_WikidataStruct):
    """A label in one language."""

    value: str = ""
    fallback_for_language: str = field(name="for-language", default="")
    """Set if the API substituted a label in another language for a missing one."""


class Value(_WikidataStruct):
    """The union of the fields of an entity, time, quantity or monolingual text value."""

    id: str = ""
    kind: str = field(name="entity-type", default="")
    number: int = field(name="numeric-id", default=0)
    time: str = ""
    precision: float | None = None
    amount: str = ""
    unit: str = ""
    text: str = ""
    language: str = ""


class DataValue(_WikidataStruct):
    """The value of a snak: a plain string or a structured value."""

    value: Value | str


class Snak(_WikidataStruct):
    """Wikidata's unit of assertion: the value of a statement or of a qualifier."""

    datavalue: DataValue | None = None
    """None for an "unknown value" or "no value" snak."""


class Statement(_WikidataStruct):
    """A main value with its rank and qualifiers."""

    mainsnak: Snak
    id: str | None = None
    rank: Literal["preferred", "normal", "deprecated"] = "normal"
    qualifiers: dict[str, list[Snak]] | EmptyMap = ()


class Redirect(_WikidataStruct):
    """The id from which the API redirected to an entity."""

    origin: str = field(name="from")


class ApiError(_WikidataStruct):
    """An error in an API response."""

    code: str = ""
    info: str = ""
    id: str = ""


# One field per supported language, so that labels in hundreds of others are not decoded.
_Labels = defstruct(
    "_Labels",
    [(code.replace("-", "_") + "_", Term | None, field(name=code, default=None)) for code in LABEL_LANGUAGES],
    bases=(_WikidataStruct,),
    module=__name__,
)


class Entity(_WikidataStruct):
    """An item, property or lexeme with its labels and statements."""

    id: str = ""
    lastrevid: int = 0
    redirects: Redirect | None = None
    missing: str | bool | None = None
    labels: _Labels | EmptyMap = ()  # type: ignore[valid-type]
    claims: dict[str, list[Statement]] | EmptyMap = ()

    @property
    def requested_id(self) -> str:
        """The id that was requested. It differs from `id` if that entity was merged into this one."""
        return self.redirects.origin if self.redirects else self.id

    def get_english_label(self) -> str | None:
        """Return the first nonblank label in the order of `ENGLISH_LANGUAGE_CODES`, or None."""
        for term in self._get_terms()[: len(ENGLISH_LANGUAGE_CODES)]:
            if term and term.value.strip():
                return parse_label(term.value, "label")
        return None

    def get_non_english_labels(self) -> dict[str, str]:
        """Return the labels in the supported non-English languages by code, excluding API fallbacks."""
        return {
            code: parse_label(term.value, "label")
            for code, term in zip(
                _NON_ENGLISH_LANGUAGE_CODES, self._get_terms()[len(ENGLISH_LANGUAGE_CODES) :], strict=False
            )
            if term and not term.fallback_for_language and term.value.strip()
        }

    def _get_terms(self) -> tuple[Term | None, ...]:
        """Return the label terms in the order of `LABEL_LANGUAGES`."""
        return astuple(self.labels) if self.labels else ()


class Document(Entity):
    """A single entity, or an API response with any number of entities or an error."""

    entities: dict[str, Entity] | EmptyMap | None = None
    error: ApiError | None = None


def parse_entity_id(text: str) -> str | None:
    """Return the item, property or lexeme id in `text` (`Q42`, `q42`, `wd:Q42` or a URL), or None."""
    match = _ENTITY_ID_PATTERN.fullmatch(text.strip())
    return match and match[1].upper()


def parse_item_ids(text: str) -> list[str]:
    """Return the Q-ids of which `text` consists, or [] if it contains anything else."""
    ids = [parse_entity_id(token) or "" for token in _TOKEN_PATTERN.findall(text)]
    return ids if all(id.startswith("Q") for id in ids) else []


def parse_id_list(file_name: str, lines: Iterable[str]) -> Iterator[str]:
    """Yield the Q-ids in `lines`, which may have a header and `#` comments.

    Yield nothing if `lines` are not a list of ids. Raise `UserError` at an invalid line after the first id.
    """
    has_seen_id = False
    for line_number, line in enumerate(lines, 1):
        text = line.partition("#")[0].strip()
        if ids := parse_item_ids(text):
            has_seen_id = True
            yield from ids
        elif has_seen_id and _TOKEN_PATTERN.search(text):
            raise UserError(f"{file_name}:{line_number}: '{text[:60]}' is not a Wikidata id, such as Q42.")
        elif not has_seen_id and text and text.strip('"').lower() not in _ID_LIST_HEADERS:
            return

"""A caching client for Wikidata's API that follows its usage policy.

Requests are sequential, have at most 50 ids each, and honor `maxlag` and `Retry-After`.
"""

import hashlib
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from time import sleep
from typing import Self

import msgspec
import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from xf2t.data.parsing.values import parse_number
from xf2t.data.wikidata.schema import ENGLISH_LANGUAGE_CODES, LABEL_LANGUAGES, Document, Entity, Redirect
from xf2t.errors import ServiceUnavailableError, UserError
from xf2t.version import get_version

# Long enough to resume a job, and short enough that a nightly job sees each day's edits.
_DEFAULT_CACHE_TTL_HOURS = 6
_CACHE_RETENTION_DAYS = 7


_DEFAULT_ENDPOINT = "https://www.wikidata.org/w/api.php"
_MAX_IDS_PER_REQUEST = 50
_MAX_LAG_SECONDS = 5
_MAX_ATTEMPTS_IF_BUSY = 10
_MAX_ATTEMPTS_ON_FAILURE = 4
_MAX_RETRY_DELAY_SECONDS = 300
_BUSY_ERROR_CODES = ("maxlag", "ratelimited", "readonly")

_ENTITY_QUERY = {"props": "info|labels|claims", "languages": "|".join(LABEL_LANGUAGES)}
_LABEL_QUERY = {"props": "labels", "languages": "|".join(ENGLISH_LANGUAGE_CODES)}


class WikidataClient:
    """Fetches entities and labels from `$XF2T_WIKIDATA_API`, by default Wikidata's public endpoint."""

    def __init__(self) -> None:
        self._endpoint = os.environ.get("XF2T_WIKIDATA_API") or _DEFAULT_ENDPOINT
        self._session = requests.Session()
        contact = os.environ.get("XF2T_WIKIDATA_CONTACT") or "facts to text in Indian languages"
        self._session.headers["User-Agent"] = (
            f"xf2t/{get_version()} ({contact}) {requests.utils.default_user_agent()}"
        )

    def fetch_entities(self, ids: Sequence[str]) -> Iterator[bytes]:
        """Yield one line of JSON for each of `ids`, in order. A nonexistent entity is marked `missing`."""
        return (content + b"\n" for content in self._iter_cached_entities(ids, _ENTITY_QUERY))

    def fetch_labels(self, ids: Sequence[str]) -> dict[str, str]:
        """Return the English label of each of `ids` that has one."""
        entities = (
            msgspec.json.decode(content, type=Entity)
            for content in self._iter_cached_entities(ids, _LABEL_QUERY)
        )
        return {entity.requested_id: label for entity in entities if (label := entity.get_english_label())}

    def _iter_cached_entities(self, ids: Sequence[str], query: dict[str, str]) -> Iterator[bytes]:
        """Yield the JSON of each of `ids`. A cache miss also prefetches the next uncached ids."""
        with _ResponseCache(f"{self._endpoint} {query}") as cache:
            for index, id in enumerate(ids):
                if id not in cache:
                    uncached_ids = (
                        ids[later_index]
                        for later_index in range(index + 1, len(ids))
                        if ids[later_index] not in cache
                    )
                    cache.update(
                        self._fetch_entities([id, *islice(uncached_ids, _MAX_IDS_PER_REQUEST - 1)], query)
                    )
                yield cache[id]

    def _fetch_entities(self, ids: list[str], query: dict[str, str]) -> dict[str, bytes]:
        """Request all of `ids`, and return the JSON of each entity by id."""
        entities: dict[str, Entity] = {}
        # The API truncates a large response, and a single unassigned id fails the entire request.
        while pending_ids := [id for id in ids if id not in entities]:
            document = self._request_with_retries(query | {"ids": "|".join(pending_ids)})
            if (
                document.error
                and document.error.code == "no-such-entity"
                and document.error.id in pending_ids
            ):
                entities[document.error.id] = Entity(document.error.id, missing="")
            elif document.error:
                raise UserError(
                    f"{self._endpoint} rejected the request: {document.error.info} ({document.error.code})"
                )
            elif received_entities := _get_requested_entities(document, pending_ids):
                entities |= received_entities
            else:
                raise ServiceUnavailableError(f"{self._endpoint} returned no entity for {pending_ids[0]}.")
        return {id: msgspec.json.encode(entity) for id, entity in entities.items()}

    def _request_with_retries(self, query: dict[str, str]) -> Document:
        """Return the response to `query`, retrying after the server's delay or with exponential backoff."""
        query = {"action": "wbgetentities", "format": "json", "maxlag": str(_MAX_LAG_SECONDS), **query}
        attempt_count = 0
        while True:
            attempt_count += 1
            try:
                return self._send_request(query)
            except _RetryableError as error:
                delay_seconds = 2 ** (attempt_count - 1) if error.retry_after is None else error.retry_after
                max_attempts = (
                    _MAX_ATTEMPTS_ON_FAILURE if error.retry_after is None else _MAX_ATTEMPTS_IF_BUSY
                )
                if attempt_count >= max_attempts or delay_seconds > _MAX_RETRY_DELAY_SECONDS:
                    raise ServiceUnavailableError(
                        f"{self._endpoint} {error}. Try again later, or read a dump."
                    ) from None
                sleep(delay_seconds)

    def _send_request(self, query: dict[str, str]) -> Document:
        """Send `query` once and return the response. Raise `_RetryableError` for a transient failure."""
        try:
            response = self._session.get(self._endpoint, params=query, timeout=(10, 60))
        except (ValueError, requests.TooManyRedirects) as error:
            raise UserError(f"Cannot use {self._endpoint} as Wikidata's API: {error}") from None
        except requests.RequestException as error:
            raise _RetryableError(f"cannot be reached ({type(error).__name__})", None) from None
        status, retry_after = f"HTTP {response.status_code}", _parse_retry_after(response)
        if response.status_code == 429:
            raise _RetryableError(
                f"is busy ({status})", _MAX_LAG_SECONDS if retry_after is None else retry_after
            )
        if response.status_code >= 500:
            raise _RetryableError(f"failed ({status})", retry_after)
        if not response.ok:
            raise UserError(
                f"{self._endpoint} rejected the request ({status}). "
                "Check XF2T_WIKIDATA_API and XF2T_WIKIDATA_CONTACT."
            )
        try:
            document = msgspec.json.decode(response.content, type=Document)
        except ValueError as error:
            raise _RetryableError(f"did not return entities ({error})", None) from None
        if document.error and document.error.code in _BUSY_ERROR_CODES:
            raise _RetryableError(
                f"is busy ({document.error.code})", _MAX_LAG_SECONDS if retry_after is None else retry_after
            )
        return document


class _ResponseCache:
    """An SQLite cache of API responses by entity id, shared by all of a user's commands.

    `namespace` identifies the endpoint and query. An entry that is fresh at construction stays fresh.
    """

    def __init__(self, namespace: str) -> None:
        self._namespace_hash = hashlib.sha256(namespace.encode()).hexdigest()[:16]
        variable = "XF2T_WIKIDATA_CACHE_HOURS"
        ttl_hours = parse_number(os.environ.get(variable) or _DEFAULT_CACHE_TTL_HOURS, variable)
        self._min_fresh_time = time.time() - 3600 * ttl_hours
        cache_directory = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        self._path = Path(cache_directory, "xf2t", "wikidata-1.sqlite")

    def __enter__(self) -> Self:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self._path, timeout=60, check_same_thread=False)
            # The table and column names are the on-disk format. `question` is the namespace hash.
            self._database.executescript(
                "CREATE TABLE IF NOT EXISTS answers (question, id, time, content, UNIQUE (question, id));"
                "CREATE INDEX IF NOT EXISTS ages ON answers (time);"
            )
            with self._database:
                eviction_time = min(self._min_fresh_time, time.time()) - _CACHE_RETENTION_DAYS * 86400
                self._database.execute("DELETE FROM answers WHERE time < ?", [eviction_time])
        except (OSError, sqlite3.Error) as error:
            raise UserError(
                f"Cannot use the cache {self._path}: {error}. Delete it, or set XDG_CACHE_HOME."
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def __contains__(self, id: str) -> bool:
        return bool(self._select_fresh("1", id))

    def __getitem__(self, id: str) -> bytes:
        [(content,)] = self._select_fresh("content", id)
        return content

    def update(self, responses: Mapping[str, bytes]) -> None:
        """Store `responses`, the JSON of each entity by id."""
        now = max(time.time(), self._min_fresh_time)
        with self._database:
            rows = [(self._namespace_hash, id, now, content) for id, content in responses.items()]
            self._database.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?)", rows)

    def _select_fresh(self, column: str, id: str) -> list[tuple[bytes]]:
        """Return `column` of the unexpired entry for `id`, as a list of zero or one rows."""
        query = f"SELECT {column} FROM answers WHERE question = ? AND id = ? AND time >= ?"
        return self._database.execute(query, [self._namespace_hash, id, self._min_fresh_time]).fetchall()


class _RetryableError(Exception):
    """A transient failure. `retry_after` is the delay in seconds that a busy server requested, or None."""

    def __init__(self, message: str, retry_after: float | None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def _parse_retry_after(response: requests.Response) -> float | None:
    """Return the `Retry-After` header of `response` in seconds, or None if it is missing or invalid."""
    try:
        return Retry().parse_retry_after(response.headers["Retry-After"])
    except (KeyError, InvalidHeader):
        return None


def _get_requested_entities(document: Document, ids: Sequence[str]) -> dict[str, Entity]:
    """Return the entities of `document` by their id in `ids`. A merged item may be listed under either id."""
    entities = dict(document.entities or {})
    entities |= {entity.requested_id: entity for entity in entities.values() if entity.redirects}
    return {
        id: msgspec.structs.replace(entity, redirects=None if entity.id == id else Redirect(id))
        for id in ids
        if (entity := entities.get(id))
    }

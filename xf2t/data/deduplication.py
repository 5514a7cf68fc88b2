"""Memory-efficient containers for detecting duplicate ids in streams of millions of records."""

import json
import sqlite3
import weakref
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable

from xf2t.errors import UserError
from xf2t.text.languages import LANGUAGES

_LANGUAGE_BITS = {code: 1 << index for index, code in enumerate([None, *LANGUAGES])}
_BUCKET_COUNT = 4096
"""Enough to keep each sorted bucket short, so that insertion is fast."""


class SeenIds:
    """A set of (id, language) pairs that takes 12 bytes per id.

    It stores 64-bit hashes. Among ten million ids, the probability of a collision is 3 in a million.
    """

    def __init__(self) -> None:
        self._buckets: dict[int, tuple[array[int], array[int]]] = defaultdict(
            lambda: (array("q"), array("I"))
        )

    def add(self, identifier: str, languages: Iterable[str | None]) -> bool:
        """Add `identifier` in each of `languages`, and return whether it was new in all of them."""
        key, language_mask = hash(identifier), sum(_LANGUAGE_BITS[code] for code in set(languages))
        keys, masks = self._buckets[key % _BUCKET_COUNT]
        index = bisect_left(keys, key)
        if index == len(keys) or keys[index] != key:
            keys.insert(index, key)
            masks.insert(index, 0)
        is_new = not masks[index] & language_mask
        masks[index] |= language_mask
        return is_new


class DiskMap[Value: (str, int)]:
    """A disk-backed dictionary in which the first value of a key wins.

    Both methods are fast only in batches.
    """

    def __init__(self) -> None:
        # With an empty name, SQLite keeps 2 MB in memory and the rest in a file deleted at exit.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE map (key TEXT PRIMARY KEY, value) WITHOUT ROWID")
        weakref.finalize(self, self._database.close)

    def add(self, pairs: Iterable[tuple[str, Value]]) -> None:
        """Insert the (key, value) `pairs`, ignoring keys that are already present."""
        try:
            self._database.executemany("INSERT OR IGNORE INTO map VALUES (?, ?)", pairs)
        except sqlite3.OperationalError as error:
            raise make_disk_full_error(error) from None

    def find(self, keys: Collection[str]) -> dict[str, Value]:
        """Return the entries of those `keys` that are present."""
        query = "SELECT map.key, map.value FROM json_each(?) AS query CROSS JOIN map ON map.key = query.value"
        return dict(self._database.execute(query, [json.dumps(list(keys))]))


def make_disk_full_error(error: Exception) -> UserError:
    """Return the `UserError` that reports `error`, a failed write to a temporary file."""
    return UserError(f"Cannot write a temporary file: {error}. Set TMPDIR to a directory with free space.")

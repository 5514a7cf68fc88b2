"""Size limits on inputs. Each is far above real use, and docs/data.md states it."""

from collections.abc import Iterator
from typing import IO, Any

from xf2t.errors import UserError

MAX_RECORD_SIZE = 64_000_000
"""Characters of JSON. Wikidata's largest entities take a few million."""
MAX_ROW_SIZE = 2_000_000
"""Characters in a line of CSV."""
MAX_NESTING_DEPTH = 64
MAX_FACTS = 50_000
MAX_LABEL_LENGTH = 10_000
"""Characters in a name, a predicate or an object."""
MAX_TEXT_LENGTH = 100_000
MAX_WORKBOOK_SIZE = 500_000_000
"""Bytes, decompressed."""
MAX_MERGED_CELLS = 1_000_000

NESTING_ERROR_MESSAGE = f"The record is nested too deeply: the limit is {MAX_NESTING_DEPTH} levels."


class LimitExceededError(UserError):
    """An input exceeds a limit.

    Readers catch this to add the line number, and let storage errors propagate.
    """


def check_size(size: int, limit: int = MAX_RECORD_SIZE, subject: str = "The record") -> None:
    """Raise `LimitExceededError` if `size` exceeds `limit` characters. `subject` starts the message."""
    if size > limit:
        raise LimitExceededError(f"{subject} is longer than the limit of {limit:,} characters.")


def check_fact_count(count: int) -> None:
    """Raise `LimitExceededError` if a record's fact `count` exceeds `MAX_FACTS`."""
    if count > MAX_FACTS:
        raise LimitExceededError(f"The record has {count:,} facts, and the limit is {MAX_FACTS:,}.")


def check_nesting(value: Any) -> None:
    """Raise `LimitExceededError` if the JSON `value` is nested deeper than `MAX_NESTING_DEPTH`."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING_DEPTH):
        children = (container.values() if type(container) is dict else container for container in level)
        level = [item for items in children for item in items if type(item) in (dict, list)]
        if not level:
            return
    raise LimitExceededError(NESTING_ERROR_MESSAGE)


def iter_bounded_lines[Line: (bytes, str)](file: IO[Line], limit: int = MAX_RECORD_SIZE) -> Iterator[Line]:
    """Yield the lines of `file`, each truncated to `limit + 1` characters.

    The caller can detect an overlong line by its length. The rest of that line is skipped, never buffered.
    """
    while line := file.readline(limit + 1):
        yield line
        while len(line) > limit and line[-1:] not in ("\n", "\r", b"\n"):
            line = file.readline(limit + 1)

import io
import json

import pytest
from helpers.table_files import read_table_file, summarize_rows
from hypothesis import given, settings
from hypothesis import strategies as st

from xf2t.data.limits import (
    MAX_FACTS,
    MAX_LABEL_LENGTH,
    MAX_NESTING_DEPTH,
    MAX_RECORD_SIZE,
    MAX_ROW_SIZE,
    MAX_TEXT_LENGTH,
)
from xf2t.data.readers import json as json_module
from xf2t.data.readers.csv import read_csv_cells
from xf2t.data.readers.json import read_json_rows


class InfiniteStream(io.RawIOBase):
    """Yields `prefix`, then `pattern` repeated forever."""

    def __init__(self, prefix, pattern):
        self.pending, self.pattern, self.bytes_read = prefix, pattern, 0

    def readable(self):
        return True

    def readinto(self, buffer):
        self.pending += (
            self.pattern * (len(buffer) // len(self.pattern) + 1) * (len(self.pending) < len(buffer))
        )
        buffer[:], self.pending = self.pending[: len(buffer)], self.pending[len(buffer) :]
        self.bytes_read += len(buffer)
        return len(buffer)


@pytest.mark.parametrize(
    ("reader", "prefix", "limit"),
    [
        (read_json_rows, b'{"a": "', MAX_RECORD_SIZE),
        (read_json_rows, b'[{"a": "', MAX_RECORD_SIZE),
        (read_csv_cells, b"", MAX_ROW_SIZE),
    ],
)
def test_unbounded_line_is_rejected_at_limit(reader, prefix, limit):
    stream = InfiniteStream(prefix, b"x")
    assert f"limit of {limit:,}" in next(reader("file", io.BufferedReader(stream))).message
    assert stream.bytes_read < limit * 1.1


def test_single_line_array_is_streamed():
    stream = InfiniteStream(b"[", b'{"entity": "A"}, ')
    rows = read_json_rows("file", io.BufferedReader(stream))
    assert all(next(rows) == (1, {"entity": "A"}) for _ in range(20_000))
    assert stream.bytes_read < 500_000


def test_array_syntax_error_is_located_without_reading_further():
    stream = InfiniteStream(b"[\n" + b'{"a": 1}, ' * 20_000 + b'{"a" 1}', b" ")
    *_, invalid_row = read_json_rows("file", io.BufferedReader(stream))
    assert (invalid_row.line, invalid_row.is_truncated) == (2, True)
    assert "column 200006: Expecting ':'" in invalid_row.message
    assert stream.bytes_read < 500_000


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda children: st.lists(children, max_size=3),
    max_leaves=6,
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.dictionaries(st.text(), VALUES, max_size=3), max_size=4),
    st.integers(1, 9),
    st.sampled_from([None, 1]),
)
def test_block_size_does_not_affect_values(records, block_size, indent):
    stream = io.BufferedReader(io.BytesIO(json.dumps(records, indent=indent).encode()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_module, "_BLOCK_SIZE", block_size)
        assert [value for _, value in read_json_rows("file", stream)] == records


def build_nested_record(depth):
    return {
        "entity_name": "A",
        "facts": [["a", "b"]],
        "sentence": "One.",
        "notes": json.loads("[" * depth + "]" * depth),
    }


@pytest.mark.parametrize(
    ("build_record", "limit"),
    [
        (lambda size: {"entity": "A", "facts": [["a", "b"]] * size}, MAX_FACTS),
        (lambda size: {"entity": "A", "facts": [["a", "b" * size]]}, MAX_LABEL_LENGTH),
        (lambda size: {"entity": "A", "facts": [["a", "b"]], "text": "c" * size}, MAX_TEXT_LENGTH),
        (lambda size: build_nested_record(size - 1), MAX_NESTING_DEPTH),
    ],
)
def test_record_is_accepted_at_each_limit_and_rejected_above(tmp_path, build_record, limit):
    at_limit, above_limit = summarize_rows(
        read_table_file(
            tmp_path, f"{json.dumps(build_record(limit))}\n{json.dumps(build_record(limit + 1))}\n", "jsonl"
        )
    )
    assert at_limit.startswith("A: a=b")
    assert above_limit.startswith("2: ")
    assert "limit" in above_limit
    assert f"{limit:,}" in above_limit

import bz2
import gzip
import io
import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from helpers.wikidata_json import build_dump, build_item, build_students, build_time

from xf2t.config.data import DEFAULT_READING_CONFIG
from xf2t.data.records import Fact, InvalidRow
from xf2t.data.sources import find_sources
from xf2t.data.wikidata.reader import IN_PROCESS_EXECUTOR, EntityReader
from xf2t.errors import UserError

MIRA = build_item("Q9", {"en": "Mira", "hi": "मीरा"}, P106="Q1", P1066="Q8")
RAVI = build_item("Q8", "Ravi", P106="Q1")
POET = build_item("Q1", "poet")
ENTITIES = [MIRA, RAVI, POET]
DUMP = build_dump(ENTITIES)
EXPECTED_FACTS = [(Fact("occupation", "poet"), Fact("student of", "Ravi")), (Fact("occupation", "poet"),)]


def build_response(*entities):
    return {"entities": {entity["id"]: entity for entity in entities}, "success": 1}


def build_json_lines(values, **json_options):
    return "\n".join(map(partial(json.dumps, **json_options), values)).encode()


@pytest.mark.parametrize(
    "files",
    [
        [DUMP],
        [b"\xef\xbb\xbf" + DUMP.replace(b"\n", b"\r\n\r\n")],
        [DUMP.replace(b"\n", b"\r")],
        [DUMP.replace(b"\n]", b"]")],
        [DUMP.replace(b"[\n", b"[", 1)],
        [DUMP[2:-2]],
        [ENTITIES],
        [build_json_lines([ENTITIES], indent=2)],
        [build_json_lines(ENTITIES)],
        [build_json_lines(ENTITIES, indent=1)],
        [build_response(*ENTITIES)],
        [build_json_lines([build_response(*ENTITIES)], indent=4)],
        [build_json_lines([build_response(MIRA), build_response(RAVI, POET)])],
        [MIRA, build_response(RAVI), POET],
    ],
)
def test_all_json_layouts_yield_same_facts(read_inputs, files):
    assert [example.facts for example in read_inputs(*files)] == EXPECTED_FACTS


def test_dump_is_read_from_compressed_file_or_stdin(read_inputs, monkeypatch):
    Path("d.json.gz").write_bytes(gzip.compress(DUMP))
    Path("d.json.bz2").write_bytes(bz2.compress(DUMP[:99]) + bz2.compress(DUMP[99:]))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(DUMP)))
    for name in ("d.json.gz", "d.json.bz2", "-"):
        assert [example.facts for example in read_inputs(name)] == EXPECTED_FACTS


def test_entities_and_records_preserve_input_order(read_inputs):
    record = {"id": "Q7", "entity": "Asha", "facts": [["claims", "labels"]]}
    assert [example.id for example in read_inputs(MIRA, record, RAVI, POET)] == ["Q9", "Q7", "Q8"]


def test_user_and_builtin_labels_override_dump_labels(read_inputs):
    entities = [
        build_item("Q9", "Mira", P140="Q1"),
        build_item("P140", "religion or worldview"),
        build_item("Q1", "Jain"),
    ]
    [example] = read_inputs(build_dump(entities), labels="Q1,Jainism\nQ9,Mira Bai")
    assert (example.entity, example.facts) == ("Mira Bai", (Fact("religion", "Jainism"),))


@pytest.mark.parametrize("content", [DUMP[:-2], DUMP[:-30], DUMP[: DUMP.index(b"]") + 1]])
def test_truncated_dump_raises(read_inputs, content):
    with pytest.raises(UserError, match="truncated dump"):
        read_inputs(b"[\n" + json.dumps(build_item("Q2", "x")).encode() + b",\n" + content[2:])


def test_truncated_json_lines_yield_truncated_row(read_inputs):
    assert [
        row.is_truncated
        for row in read_inputs(build_json_lines(ENTITIES)[:-9])
        if isinstance(row, InvalidRow)
    ] == [True]


def test_entities_without_facts_are_skipped_with_warning(read_inputs, caplog):
    factless_entities = [
        build_item("P7", "a"),
        build_item("P8", "b"),
        build_item("Q5", {"fr": "c"}, P106="Q1"),
        {"id": "Q6", "missing": ""},
    ]
    assert [
        example.facts for example in read_inputs(build_dump([*factless_entities, *ENTITIES]))
    ] == EXPECTED_FACTS
    [warning] = caplog.messages
    for phrase in (
        ": 5.",
        "P7 is a property",
        "1 more",
        "Q5 has no English",
        "Q6 does not",
        "Q1 has no statem",
    ):
        assert phrase in warning


@pytest.mark.parametrize(
    ("line", "message", "id"),
    [
        (b'{"id": "Q3", "claims": {', "Not valid JSON", None),
        (b'{"id": "Q3", "claims": {"P31": ["Q5"]}}', "not a Wikidata entity", None),
        (b'{"id": "Q3", "labels": {"en": {"value": "\xe9"}}}', "(?i)UTF-8", None),
        (b'{"id": "Q3", "title": "' + b"a" * 50_000 + b'"}', "longer than the limit", None),
        (b'{"error": {"code": "maxlag", "info": "Waiting"}}', "error from Wikidata's API: Waiting", None),
        (b'{"claims": {}}', "'id' is missing", None),
        (
            json.dumps(build_item("Q3", "x", P569=build_time("+1952-13-01", 11))).encode(),
            "not a Wikidata time",
            "Q3",
        ),
        (json.dumps(MIRA).encode(), "already used", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_line_is_reported_and_reading_continues(read_inputs, monkeypatch, line, message, id):
    monkeypatch.setattr("xf2t.data.limits.check_size.__defaults__", (20_000, "The record"))
    monkeypatch.setattr("xf2t.data.wikidata.parser.MAX_RECORD_SIZE", 20_000)
    monkeypatch.setattr(
        "xf2t.data.readers.reader.IN_PROCESS_EXECUTOR", IN_PROCESS_EXECUTOR._replace(block_bytes=50)
    )
    first, invalid_row, last = read_inputs(DUMP.replace(b",\n", b",\n" + line + b",\n", 1))
    assert [first.facts, last.facts] == EXPECTED_FACTS
    assert (invalid_row.line, invalid_row.id) == (3, id)
    assert re.search(message, invalid_row.message)


def test_excessive_nesting_yields_invalid_row(read_inputs):
    line = b'{"id": "Q3", "sitelinks": ' + b"[" * 10**6 + b"]" * 10**6 + b"}"
    first, invalid_row, last = read_inputs(DUMP.replace(b",\n", b",\n" + line + b",\n", 1))
    assert ([first.facts, last.facts], invalid_row.line) == (EXPECTED_FACTS, 3)
    assert "nested too deeply" in invalid_row.message


@pytest.mark.slow
def test_s3_ranges_and_local_blocks_cover_each_line_once(s3):
    content = build_dump(build_students(6)).replace(b'"Q1000003", "l', b'Q1000003, "l')
    Path("d.json").write_bytes(content)
    (s3 / "d.json").write_bytes(content)
    second_line_offset = content.index(b",\n") + 2
    for name in ("d.json", f"{s3}/d.json"):
        for block_bytes in (150, second_line_offset - 1, second_line_offset, second_line_offset + 1, 1 << 20):
            [source] = find_sources([name])
            reader = EntityReader(
                [source], DEFAULT_READING_CONFIG, IN_PROCESS_EXECUTOR._replace(block_bytes=block_bytes)
            )
            rows = [row for batch in reader.iter_batches(source) for row in batch.resolve_labels()[0]]
            actual = [
                row.line if isinstance(row, InvalidRow) else (row[0], row[1].entity[-1]) for row in rows
            ]
            assert actual == [(2, "0"), (3, "1"), 5, (6, "4")]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_peak_memory_is_independent_of_dump_size():
    def measure_peak_kilobytes(count):
        Path("d.json").write_bytes(build_dump(build_students(count + 1)))
        program = (
            "from xf2t.data.readers.reader import read_examples;"
            "print(sum(1 for _ in read_examples(['d.json'])), open('/proc/self/status').read())"
        )
        stdout = subprocess.check_output([sys.executable, "-c", program], text=True)
        assert stdout.startswith(f"{count} ")
        return int(re.search(r"VmHWM:\s*(\d+)", stdout)[1])

    # SQLite's cache fills up to 2 MB, and duplicate detection takes 12 bytes per id.
    assert measure_peak_kilobytes(100_000) < measure_peak_kilobytes(10_000) + 6_000

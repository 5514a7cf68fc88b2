"""Parsing on Ray, compared with parsing in one process."""

import gzip
import io
import json
from types import SimpleNamespace

import pytest
from helpers.wikidata_json import build_dump, build_item, build_students, serve_api

from xf2t.config.job import PrepareConfig
from xf2t.data.readers.reader import ExampleReader
from xf2t.data.records import InvalidRow
from xf2t.data.schema import examples_from_table
from xf2t.data.sources import find_sources
from xf2t.distributed.ingest import read_tables
from xf2t.distributed.session import Session
from xf2t.storage import resolve_path

pytestmark = pytest.mark.slow

CONFIG = PrepareConfig(bad_rows="skip")
RECORDS_JSONL = "".join(
    json.dumps({"id": name, "entity": name, "facts": [{"predicate": "occupation", "object": "poet"}]}) + "\n"
    for name in ("Zoya Rao", "Amit Das", "Meera Pillai")
)


@pytest.fixture
def parse_on_ray(ray_cluster, tmp_path, monkeypatch):
    """A function that returns the tables of its sources, and the messages that were printed."""
    monkeypatch.setattr("xf2t.distributed.ingest._BLOCK_BYTES", 3000)

    def parse_sources(sources):
        messages = []
        display = SimpleNamespace(print_message=messages.append, update_progress=lambda *_: None)
        session, output_directory = Session(ray_cluster, display), resolve_path(tmp_path / "out")
        return list(read_tables(sources, CONFIG, output_directory, session, requires_text=False)), messages

    return parse_sources


def test_mixed_sources_keep_input_order_and_report_invalid_rows(parse_on_ray, tmp_path, monkeypatch):
    entities = build_students(100)
    (tmp_path / "a.json").write_bytes(build_dump(entities[:50]).replace(b'"Q1000040", "l', b'Q1000040, "l'))
    (tmp_path / "b.json.gz").write_bytes(gzip.compress(build_dump(entities[50:])))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(RECORDS_JSONL.encode())))
    with serve_api(monkeypatch, tmp_path / ".cache") as api:
        api.add_entities(build_item("Q9", "Mira", P106="Q1"), build_item("Q1", "poet"))
        sources = find_sources([str(tmp_path / "a.json"), "-", str(tmp_path / "b.json.gz"), "Q9"])
        tables, messages = parse_on_ray(sources)
        rows = list(reader := ExampleReader(sources))

    [invalid_row] = [row for row in rows if isinstance(row, InvalidRow)]
    expected_examples = [row for row in rows if row != invalid_row]
    assert [example for table in tables for example in examples_from_table(table)] == expected_examples
    assert list(map(len, tables)) == [48, 3, 50]
    assert (invalid_row.line, (tmp_path / "out/bad_rows.txt").read_text()) == (42, f"{invalid_row}\n")
    assert messages[:2] == reader.skip_counts.format_warnings()


def test_source_without_any_facts_is_reported_as_an_invalid_row(parse_on_ray, tmp_path):
    (tmp_path / "a.json").write_bytes(build_dump([build_item("P7", "brother")]))
    tables, messages = parse_on_ray(find_sources([str(tmp_path / "a.json")]))
    assert not tables
    assert "a.json:2: P7 is a property" in messages[0]

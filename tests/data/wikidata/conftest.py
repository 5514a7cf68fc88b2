import json
from pathlib import Path

import pytest
from helpers.wikidata_json import serve_api

from xf2t.config.data import ReadingConfig
from xf2t.data.readers.reader import ExampleReader
from xf2t.data.sources import find_sources


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def api(tmp_path, monkeypatch):
    with serve_api(monkeypatch, tmp_path / ".cache") as server:
        yield server


@pytest.fixture
def read_inputs():
    """A function that returns all examples and invalid rows of its inputs.

    Each input that is not a string is written to a file first, and so is `labels`.
    """

    def read_rows(*inputs, labels=None, **options):
        names = [
            content if isinstance(content, str) else f"{index}.json" for index, content in enumerate(inputs)
        ]
        for name, content in zip(names, inputs, strict=True):
            if name is not content:
                Path(name).write_bytes(
                    content if isinstance(content, bytes) else json.dumps(content).encode()
                )
        if labels is not None:
            Path("labels.csv").write_bytes(labels.encode(errors="surrogateescape"))
        config = ReadingConfig(labels=None if labels is None else "labels.csv", **options)
        return list(ExampleReader(find_sources(names, config), config))

    return read_rows

"""Tests of the API with a trained model, called from a host process."""

import csv
import doctest
import json
import os
import shutil
from itertools import count, islice
from pathlib import Path

import pytest
import torch

import xf2t
from xf2t.pipeline import inline, standalone
from xf2t.storage import resolve_path

pytestmark = pytest.mark.slow

API_DOCS_PATH = Path(__file__).parents[2] / "docs" / "api.md"
RECORD = {"entity": "Asha Rao", "facts": [["occupation", "poet"], ["shoe size", "9"]]}


@pytest.fixture(scope="module")
def model(demo_run):
    return xf2t.load(demo_run.directory / "model", precision="fp32")


def test_documented_examples_pass(demo_run, tmp_path, monkeypatch):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "demo").symlink_to(demo_run.directory)
    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestParser().get_doctest(
        API_DOCS_PATH.read_text().replace("```", ""), {}, "api", None, 0
    )
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert (failed, attempted > 10) == (0, True)


def test_stream_consumes_input_lazily(demo_run, model, monkeypatch):
    monkeypatch.setattr(inline, "CPU_CHUNK_SIZE", 2)
    [record], counter = xf2t.read(RECORD, language="hi"), count()
    generator = inline.InlineGenerator(demo_run.directory / "model", model.settings, "cpu")
    assert len(list(islice(generator.generate(record for _ in counter), 3))) == 3
    assert next(counter) == 4


def test_directory_output_on_ray_equals_file_output_and_restores_process_state(
    model, ray_cluster_env, tmp_path, monkeypatch, caplog
):
    import ray

    def get_process_state():
        return ray.is_initialized(), torch.get_num_threads(), dict(os.environ), *map(os.fstat, (1, 2))

    monkeypatch.setattr(standalone, "_MAX_INLINE_INPUT_BYTES", 0)
    records, initial_state = [RECORD | {"id": name} for name in "ba"], get_process_state()
    assert model.generate_to(tmp_path / "output", records, "hi", format="csv") == 2
    assert model.generate_to(tmp_path / "file.csv", records, "hi") == 2
    final_state = get_process_state()
    assert final_state[:3] == initial_state[:3]
    assert all(map(os.path.samestat, final_state[3:], initial_state[3:]))

    [shard_path] = (tmp_path / "output").glob("**/language=*/*")
    assert shard_path.read_bytes() == (tmp_path / "file.csv").read_bytes()
    rows = list(csv.DictReader(shard_path.open(encoding="utf-8-sig")))
    assert [row["id"] for row in rows if row["flags"] == "not chosen"] == ["b", "a"]
    assert caplog.text.count("Left out 2 fact(s) from 2 text(s)") == 2


@pytest.mark.parametrize(
    ("out", "format", "message"),
    [
        ("facts.jsonl", None, "overwrite or write into the input"),
        ("texts.xlsx", None, "Unsupported output suffix .xlsx"),
        ("texts.csv", "jsonl", "implies csv"),
        ("texts", "xml", "Unknown format"),
        ("texts", None, "Duplicate record id"),
    ],
)
def test_invalid_output_raises_before_writing(model, facts_path, tmp_path, out, format, message):
    duplicate_path = shutil.copy(facts_path, tmp_path / "duplicate.jsonl")
    with pytest.raises(xf2t.UserError, match=message):
        model.generate_to(tmp_path / out, [tmp_path / "*.jsonl"], format=format)
    assert set(tmp_path.iterdir()) == {facts_path, duplicate_path}


def test_model_input_and_output_on_s3(demo_run, model, s3):
    (s3 / "model").write_files(resolve_path(demo_run.directory / "model").read_files())
    (s3 / "in.jsonl").write_text(json.dumps(RECORD))
    with pytest.raises(xf2t.UserError, match=f"Did you mean {s3 / 'model'}"):
        xf2t.load(str(s3))
    model_uri, records_uri, texts_uri = (str(s3 / name) for name in ("model", "in.jsonl", "texts.jsonl"))
    xf2t.load(model_uri, precision="fp32").generate_to(texts_uri, records_uri, "hi")
    assert json.loads((s3 / "texts.jsonl").read_text())["text"] == model.generate(RECORD, "hi")[0].text
    metrics = xf2t.evaluate(texts_uri, records_uri, model=model_uri)
    assert "facts_expressed" in metrics["faithfulness"]["macro"]

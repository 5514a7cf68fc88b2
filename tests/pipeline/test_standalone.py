"""The `prepare` and `generate` commands, through the CLI."""

import json
import os
from collections import Counter

import psutil
import pytest
from helpers.local_ray import get_command_line, get_listening_hosts
from helpers.paragraph_corpus import build_paragraph_corpus

from xf2t.corpus.synthetic import synthetic_corpus
from xf2t.data.readers.reader import read_examples, read_outputs
from xf2t.data.schema import examples_to_table
from xf2t.storage import resolve_path

pytestmark = pytest.mark.slow


def test_private_cluster_listens_only_on_loopback_and_has_no_api_server(ray_cluster_env):
    processes = psutil.Process().children(recursive=True)
    assert get_listening_hosts(processes) - {"::1"} == {"127.0.0.1"}
    assert not any("dashboard.py" in " ".join(get_command_line(process)) for process in processes)


def test_prepare_lists_invalid_rows_and_skips_them_only_on_request(
    run_cli, facts_path, tmp_path, ray_cluster_env
):
    invalid_path, output_directory = tmp_path / "invalid.jsonl", tmp_path / "out"
    invalid_path.write_text(
        facts_path.read_text().splitlines()[0] + '\n{"entity": \n{"entity": "No facts"}\n'
    )
    command = ["prepare", facts_path, invalid_path, "--out", output_directory]

    stderr = run_cli(*command, expected_status=2, env=ray_cluster_env).stderr
    assert "3 bad rows" in stderr
    assert "'Zoya Rao' is also in" in stderr
    assert not (output_directory / "manifest.json").exists()

    run_cli(*command, "--skip-bad-rows", env=ray_cluster_env)
    error_lines = (output_directory / "bad_rows.txt").read_text().splitlines()
    assert [line.startswith(str(invalid_path)) for line in error_lines] == [True] * 3
    assert run_cli("show", output_directory).stdout == run_cli("show", facts_path).stdout


def test_inline_generation_keeps_input_order_and_does_not_import_ray(run_cli, demo_run, facts_path):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    result = run_cli(
        "generate", demo_run.directory / "model", facts_path, "--languages", "ta,hi", env=environment
    )
    outputs = map(json.loads, result.stdout.splitlines())
    expected = [(name, code) for name in ("Zoya Rao", "Amit Das", "Meera Pillai") for code in ("ta", "hi")]
    assert [(output["id"], output["language"]) for output in outputs] == expected
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imported_modules & {"torch", "ray", "transformers"} == {"torch"}


def test_generation_on_ray_writes_only_missing_shards(
    run_cli, demo_run, facts_path, tmp_path, ray_cluster_env
):
    output_directory, inline_path = tmp_path / "out", tmp_path / "inline.jsonl"
    command = [
        "generate",
        demo_run.directory / "model",
        facts_path,
        "--languages",
        "hi,ta",
        "--precision",
        "fp32",
    ]
    run_cli(*command, "--out", output_directory, env=ray_cluster_env)
    [retained_shard] = output_directory.glob("language=hi/*")
    [deleted_shard] = output_directory.glob("language=ta/*")
    original_mtime = retained_shard.stat().st_mtime_ns
    deleted_shard.unlink()
    (output_directory / "manifest.json").unlink()

    run_cli(*command, "--out", output_directory, env=ray_cluster_env)
    assert retained_shard.stat().st_mtime_ns == original_mtime
    inline_path.write_text(run_cli(*command).stdout)
    assert Counter(read_outputs([str(output_directory)])) == Counter(read_outputs([str(inline_path)]))
    assert json.loads((output_directory / "manifest.json").read_text())["outputs"] == {"hi": 3, "ta": 3}


def test_prepare_joins_sentences_into_paragraphs(run_cli, tmp_path, ray_cluster_env):
    resolve_path(tmp_path / "in.parquet").write_table(examples_to_table(synthetic_corpus(5)[::-1]))
    run_cli(
        "prepare", tmp_path / "in.parquet", "--paragraphs", "--out", tmp_path / "out", env=ray_cluster_env
    )
    texts = [paragraph.text for paragraph in read_examples([str(tmp_path / "out")])]
    assert sorted(texts) == sorted(paragraph.text for paragraph in build_paragraph_corpus(5))

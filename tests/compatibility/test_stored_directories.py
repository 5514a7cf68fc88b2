"""The runs, sweeps and nights of commit 461fb04 open with nothing to redo. No test here starts Ray."""

import shutil
from importlib.metadata import version
from pathlib import Path

import pytest
from helpers.release_fixtures import (
    assert_keys_retained,
    get_job_arguments,
    get_modification_times,
    preview_job,
    read_json,
    read_rows,
    run_xf2t,
)

import xf2t

pytestmark = pytest.mark.usefixtures("workspace")

# A stage is skipped only if the current code computes the fingerprint in its manifest.
FINGERPRINTS = {
    "coherence": "114c6b53ff0568cd",
    "coverage": "114c6b53ff0568cd",
    "denoised": "f0db2e09d7f0dd9e",
    "evaluate": "f2652fb9671d99c6",
    "generate": "2a74af4a229e71f2",
    "ground": "ebb157bb4876c7c9",
    "initialize": "3c1d4b654687ca2f",
    "noisy": "00ef3b70a57200c9",
    "package": "c3b12ea8f52653a7",
    "plan": "9b5c273f79f77fc7",
    "prepare": "e39ba0fc65fc36da",
    "reinforce": "fa650ad92fc0baac",
    "score/coherence": "f23b7e46fe7be6f1",
    "score/coverage": "9742dfee346596d5",
    "score/length": "ebb157bb4876c7c9",
    "score/noise": "446ba2c44d1b1ec0",
    "score/nsm": "11eca247735432d6",
    "score/rarity": "f8cae4678e816df0",
    "train": "8fc500f71b05200c",
    "trusted": "f2d508831c6623fc",
    "unigrams": "ebb157bb4876c7c9",
    "validate": "aa06e31f54d949b9",
}


def test_finished_run_skips_every_stage():
    assert preview_job(*get_job_arguments("run")) == dict.fromkeys(FINGERPRINTS, "skip")
    manifest_times = get_modification_times("run", "**/manifest.json")
    metrics = read_json("run/metrics.json")

    assert xf2t.run(*get_job_arguments("run")).results == metrics
    assert get_modification_times("run", "**/manifest.json") == manifest_times
    assert {
        stage: read_json(f"run/{stage}/manifest.json")["fingerprint"] for stage in FINGERPRINTS
    } == FINGERPRINTS


@pytest.mark.parametrize("stage", ["train", "reinforce"])
def test_interrupted_run_plans_to_resume(stage):
    actions = preview_job(*get_job_arguments(f"interrupted_{stage}"))
    assert list(actions.values()).index("resume") == list(actions).index(stage)
    assert set(list(actions.values())[: list(actions).index(stage)]) == {"skip"}


@pytest.mark.slow
def test_rerun_stages_retain_fingerprints_and_json_keys(release_directory):
    stages = ("coverage", "coherence", "package", "evaluate")
    for directory in (*stages, "model"):
        shutil.rmtree(f"run/{directory}")
    xf2t.run(*get_job_arguments("run"))

    for stage in stages:
        manifest = read_json(f"run/{stage}/manifest.json")
        assert manifest["fingerprint"] == FINGERPRINTS[stage]
        assert_keys_retained(manifest, read_json(release_directory / f"run/{stage}/manifest.json"))
    for name in ("metrics.json", "model/decoding.json", "model/seen.json"):
        assert_keys_retained(read_json(f"run/{name}"), read_json(release_directory / "run" / name))


def test_stored_parquet_reads_as_examples():
    rows = read_rows("run/prepare/paragraphs")
    examples = list(xf2t.read("run/prepare/paragraphs/test.parquet"))
    assert any(fact.backward for example in examples for fact in example.facts)
    for example in examples:
        row = rows[example.id, example.language]
        assert (example.entity, example.text, example.qid) == (row["entity"], row["text"], row["qid"])
        assert [(fact.predicate, fact.object, fact.backward) for fact in example.facts] == [
            (fact["predicate"], fact["object"], fact["backward"]) for fact in row["facts"]
        ]
        assert [list(sentence.facts) for sentence in example.sentences] == [
            sentence["facts"] for sentence in row["sentences"]
        ]


def test_finished_sweep_reruns_nothing():
    expected = read_json("sweep/sweep.json")
    manifest_times = get_modification_times("sweep", "**/manifest.json")
    assert xf2t.run("sweep.yaml").sweep == expected
    assert get_modification_times("sweep", "**/manifest.json") == manifest_times


def test_stored_best_job_skips_every_stage():
    actions = preview_job("sweep/best.yaml", "out=sweep", "data=run/synthetic.parquet")
    assert set(actions.values()) == {"skip"}


def test_night_with_unchanged_input_generates_nothing():
    previous = read_json("nightly/latest")
    expected = read_json(f"nightly/nights/{previous['night']}/manifest.json")
    if expected["version"] != version("xf2t"):
        pytest.skip("Another version of xf2t retries rejected records, which starts Ray.")
    manifest = xf2t.run("nightly.yaml").results

    assert manifest["previous"] == previous["night"]
    assert manifest["texts"]["generated"] == 0
    assert {failure["id"] for failure in manifest["failures"]} == {"no-facts", "too-long"}
    assert_keys_retained(manifest, expected | {"changes": []})
    latest = read_json("nightly/latest")
    assert_keys_retained(latest, previous)
    assert read_rows(f"nightly/{latest['texts']}") == read_rows(f"nightly/{previous['texts']}")


def test_withheld_night_reuses_its_texts():
    [manifest_path] = Path("withheld_nightly").glob("nights/*/manifest.json")
    if read_json(manifest_path)["version"] != version("xf2t"):
        pytest.skip("Another version of xf2t does not reuse the shards in work/.")
    assert preview_job("nightly.yaml", "out=withheld_nightly")["generate"].startswith("0 texts")
    assert xf2t.run("nightly.yaml", "out=withheld_nightly").results["status"] == "passed"
    actual, expected = (
        f"{out}/{read_json(f'{out}/latest')['texts']}" for out in ("withheld_nightly", "nightly")
    )
    assert read_rows(actual) == read_rows(expected)


def test_nights_command_lists_stored_nights():
    listing = run_xf2t("nights", "nightly").stdout
    assert [path.name in listing for path in Path("nightly/nights").iterdir()] == [True, True]


def test_complete_output_directory_is_not_regenerated():
    file_times = get_modification_times("generated", "language=*/*")
    model = xf2t.load("run/model", device="cpu", precision="fp32", max_facts=3)
    assert model.generate_to("generated", "records.jsonl", "hi,ta") == len(read_rows("generated"))
    assert get_modification_times("generated", "language=*/*") == file_times


@pytest.mark.parametrize(
    ("directory", "expected_text"),
    [
        ("run", "chrF++"),
        ("sweep", "train.learning_rate"),
        ("interrupted_sweep", "train.learning_rate"),
        ("nightly", "too-long"),
    ],
)
def test_report_renders(directory, expected_text):
    assert expected_text in Path(xf2t.write_report(directory)).read_text("utf-8")

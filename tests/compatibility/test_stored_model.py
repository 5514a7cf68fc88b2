"""The models that commit 461fb04 stored give the outputs that it recorded. No test here starts Ray."""

import os
import tarfile
from pathlib import Path

import pytest
from helpers.release_fixtures import (
    FIXTURE_DIRECTORY,
    assert_keys_retained,
    preview_job,
    read_json,
    read_json_lines,
    read_rows,
)

import xf2t

# Spelling fixes after the release changed its Hindi and Tamil texts on purpose. These files include them.
CURRENT_OUTPUTS_DIRECTORY = FIXTURE_DIRECTORY / "current_outputs"
# For each file of expected outputs: the model, and the options of `xf2t.load`.
CASES = {
    "neural_planner": ("run/model", {}),
    "max_facts": ("run/model", {"max_facts": 2}),
    "statistical_planner": ("sweep/model", {}),
}
DECODING_SETTINGS = {
    "beams": 3,
    "length_penalty": 1.2,
    "length_ratio": 3,
    "patience": 2,
    "margin": 6,
    "confidence": 0.5,
    "candidates": 6,
}


def get_plan(output):
    """Return the facts of `output`, the fact indices of each sentence, and the omitted fact indices."""
    return output["facts"], [sentence["facts"] for sentence in output["sentences"]], output.get("left_out")


@pytest.mark.parametrize("case_name", CASES)
def test_model_reproduces_recorded_outputs(release_directory, tmp_path, case_name):
    model_path, options = CASES[case_name]
    model = xf2t.load(release_directory / model_path, device="cpu", precision="fp32", **options)
    assert model.languages == ("en", "hi", "ta")
    model.generate_to(tmp_path / "outputs.jsonl", release_directory / "records.jsonl", "all")

    outputs = {(row["id"], row["language"]): row for row in read_json_lines(tmp_path / "outputs.jsonl")}
    release_outputs = read_json_lines(release_directory / "expected" / f"{case_name}.jsonl")
    current_outputs = read_json_lines(CURRENT_OUTPUTS_DIRECTORY / f"{case_name}.jsonl")
    assert min(len(release_outputs), len(current_outputs)) >= 0.75 * len(outputs)
    for expected in release_outputs:
        assert get_plan(outputs[expected["id"], expected["language"]]) == get_plan(expected)
    english_outputs = [output for output in release_outputs if output["language"] == "en"]
    assert english_outputs
    for expected in english_outputs + current_outputs:
        actual = outputs[expected["id"], expected["language"]]
        for sentence in expected["sentences"]:
            sentence["support"] = pytest.approx(sentence["support"], abs=2e-3)
        assert {key: actual[key] for key in expected} == expected


def test_model_retains_decoding_settings(release_directory):
    settings = xf2t.load(release_directory / "run/model").settings
    assert {name: getattr(settings, name) for name in DECODING_SETTINGS} == DECODING_SETTINGS


def test_parquet_output_retains_columns(release_directory, tmp_path):
    model = xf2t.load(release_directory / "run/model", device="cpu", precision="fp32", max_facts=3)
    model.generate_to(tmp_path / "outputs.parquet", release_directory / "records.jsonl", "hi,ta")
    actual, expected = read_rows(tmp_path), read_rows(release_directory / "generated")
    assert actual.keys() == expected.keys()
    assert_keys_retained(list(actual.values()), list(expected.values()))


@pytest.mark.slow
def test_full_size_model_and_night_open(tmp_path, monkeypatch):
    if "XF2T_DATA" not in os.environ:
        pytest.skip("XF2T_DATA is not set.")
    stored_directory = Path(os.environ["XF2T_DATA"]).resolve().with_name("stored")
    if not stored_directory.is_dir():
        pytest.skip(f"{stored_directory} does not exist.")
    with tarfile.open(stored_directory / "461fb04.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)

    night = Path("nightly/nights") / read_json("nightly/latest")["night"]
    expected = read_rows(night / "texts")
    outputs = xf2t.load("model", device="cpu").generate("entities.csv", "en,mr")
    assert {(output.id, output.language) for output in outputs} == expected.keys()
    for output in outputs:
        # The night was generated in int8, which rounds differently on each CPU, so only the name is compared.
        assert output.text.split()[:2] == expected[output.id, output.language]["text"].split()[:2]

    Path("job.yaml").write_text(
        "{task: nightly, model: model, data: entities.csv, out: nightly, languages: [en, mr]}"
    )
    assert preview_job("job.yaml")["generate"].startswith("0 texts")
    assert "Nelupi Palusa" in Path(xf2t.write_report("nightly")).read_text("utf-8")

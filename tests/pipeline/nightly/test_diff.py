"""Which outputs a nightly run regenerates, and which it copies from the previous snapshot."""

from contextlib import suppress
from dataclasses import replace
from random import Random

import pytest

from xf2t.data.readers.reader import read_examples, read_outputs
from xf2t.errors import UserError
from xf2t.pipeline.nightly.run import preview_nightly_job
from xf2t.pipeline.nightly.snapshot_store import find_snapshot_texts


def test_only_changed_records_are_generated_in_one_shard(harness):
    records = harness.build_records(200)
    harness.run_job(records)
    for record in records[7::100]:
        record["facts"][0][1] = "singer"
    manifest = harness.run_job([*records[1:], {"id": "N", "entity": "New", "facts": [["born", "1"]]}])

    expected_pairs = [(id, language) for id in ("N", "P107", "P7") for language in ("en", "hi")]
    assert harness.generated_pairs == expected_pairs
    assert len(harness.generated_shards) == 1
    counts = {"total": 200, "new": 1, "changed": 2, "unchanged": 197, "stale": 0, "deleted": 1, "failed": 0}
    assert manifest["entities"] == counts
    changes = {
        row["id"]: row for row in harness.read_table_rows(manifest, "changes") if row["language"] == "hi"
    }
    assert {id: (row["old"], row["new"]) for id, row in changes.items() if id != "P107"} == {
        "N": (None, "v1 hi New 1."),
        "P0": ("v1 hi Person 0 1900. v1 hi Person 0 poet.", None),
        "P7": ("v1 hi Person 7 1907. v1 hi Person 7 poet.", "v1 hi Person 7 1907. v1 hi Person 7 singer."),
    }
    assert [manifest["texts"][key] for key in ("generated", "added", "changed", "deleted")] == [6, 2, 4, 2]


def test_unchanged_input_starts_no_cluster_and_gives_self_contained_snapshot(harness):
    first_manifest = harness.run_job(harness.build_records(3))
    expected_outputs = harness.read_published_outputs()
    second_manifest = harness.run_job(harness.build_records(3)[::-1])
    assert harness.cluster_start_count == 0
    assert (second_manifest["changes"], second_manifest["previous"]) == ([], first_manifest["night"])
    harness.store.get_snapshot(first_manifest["night"]).directory.remove()
    assert harness.read_published_outputs() == expected_outputs
    assert len(harness.store.get_latest_texts_directory().list_files()) == 2
    texts_directory = find_snapshot_texts(harness.output_directory)
    assert set(read_outputs([str(texts_directory)])) == set(expected_outputs.values())


@pytest.mark.parametrize(
    ("changed_fields", "expected_count"),
    [
        ({"entity": "Another"}, 2),
        ({"names": {"hi": "कवि"}}, 2),
        ({"facts": [["occupation", "poet", [["from", "1920"]]], ["born", "1900"]]}, 2),
        ({"facts": [["occupation", "poet", [], True], ["born", "1900"]]}, 2),
        (
            {"facts": [{"predicate": "occupation", "object": "poet", "statement": "Q1$a"}, ["born", "1900"]]},
            2,
        ),
        ({"text": "A reference.", "language": "ta"}, 0),
    ],
)
def test_only_model_input_fields_trigger_regeneration(harness, changed_fields, expected_count):
    first_record, second_record = harness.build_records(2)
    harness.run_job([first_record, second_record])
    harness.run_job([first_record | changed_fields, second_record])
    assert len(harness.generated_pairs) == expected_count


def test_fingerprint_covers_model_content_and_config_but_not_model_path(harness):
    harness.run_job(harness.build_records(2))
    harness.model_directory = harness.model_directory.rename(harness.model_directory.with_name("moved"))
    harness.run_job(generate={"beams": 4})
    assert not harness.generated_pairs

    manifest = harness.run_job(generate={"beams": 2})
    assert (manifest["texts"]["generated"], manifest["texts"]["changed"]) == (4, 0)
    (harness.model_directory / "decoding.json").write_text('{"beams": 3, "length_penalty": 2}')
    config = harness.run_job(generate={"beams": 2})["job"]["generate"]
    assert (config["beams"], config["length_penalty"], len(harness.generated_pairs)) == (2, 2, 4)


def test_model_replaced_during_run_takes_effect_in_next_run(harness):
    def read_published_variants():
        return {output.text.split()[0] for output in harness.read_published_outputs().values()}

    get_worker_resources = harness.get_worker_resources
    harness.get_worker_resources = lambda *_: harness.set_model_variant("v2") or get_worker_resources()
    harness.run_job(harness.build_records(2))
    assert read_published_variants() == {"v1"}
    harness.run_job()
    assert read_published_variants() == {"v2"}


def test_missing_id_falls_back_to_qid_or_name_and_duplicate_names_get_suffix(harness):
    def build_records(year):
        return [
            {"entity": "Asha", "qid": "Q1", "facts": [["born", year]]},
            {"entity": "Ravi", "facts": [["born", year]]},
            *({"entity": "Amit", "facts": [["born", value]]} for value in ("1", "2", "2")),
        ]

    harness.run_job(build_records("1950"), languages="en")
    ids = sorted(id for id, _ in harness.read_published_outputs())
    assert [id.partition("#")[0] for id in ids] == ["Amit", "Amit", "Q1", "Ravi"]
    harness.run_job(build_records("1951")[::-1], languages="en")
    assert harness.generated_pairs == [("Q1", "en"), ("Ravi", "en")]
    assert sorted(id for id, _ in harness.read_published_outputs()) == ids


def test_invalid_job_raises_before_writing(harness):
    with pytest.raises(UserError, match=r"not trained on gu\. .* languages=en,hi,ta"):
        harness.run_job(harness.build_records(1), languages="hi,gu")
    with pytest.raises(UserError, match="No such file"):
        harness.run_job(data=f"{harness.data_path}.missing")
    with pytest.raises(UserError, match=f"{harness.model_directory}-missing is not an xf2t model"):
        harness.run_job(model=f"{harness.model_directory}-missing")
    with pytest.raises(UserError, match="into the input"):
        harness.run_job(data=str(harness.data_path.parent))
    assert not harness.output_directory.exists()


def test_dry_run_counts_missing_outputs_and_writes_nothing(harness):
    harness.run_job(harness.build_records(2))
    expected_files = harness.output_directory.list_files()
    _, lines = preview_nightly_job(harness.create_job(harness.build_records(5)))
    assert lines[-1].startswith("generate: 6 texts")
    assert harness.output_directory.list_files() == expected_files


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_incremental_snapshot_equals_full_generation_after_random_history(harness, seed):
    random, facts_by_id, previous_requests = Random(seed), {}, set()

    def sample_facts():
        return [
            {"predicate": predicate, "object": f"{random.randrange(3)}", "statement": "new"}
            for predicate in random.sample(["born", "died", "flagged", "omitted"], random.randint(2, 4))
        ]

    for entity_count in (5, 40, 37, 3, 20, 20):
        languages = random.sample(["en", "hi", "ta"], random.randint(1, 3))
        variant = random.choice(["v1"] * 4 + ["v2"])
        harness.set_model_variant(variant)
        ids = [f"P{index}" for index in random.sample(range(entity_count + 3), entity_count)]
        facts_by_id = {
            id: facts_by_id[id] if id in facts_by_id and random.random() < 0.8 else sample_facts()
            for id in ids
        }
        generated_pairs = []
        for is_killed in (True, False):
            for facts in facts_by_id.values():
                random.shuffle(facts)
                facts[0]["statement"] = f"s{random.randrange(9)}"
            records = [{"id": id, "entity": id, "facts": facts} for id, facts in facts_by_id.items()]
            harness.kill_after_shards = random.randrange(3) if is_killed else None
            with suppress(harness.SimulatedKill):
                harness.run_job(records, languages=languages, limits={"deleted": 1})
            generated_pairs += harness.generated_pairs

        examples = [
            replace(example, language=language)
            for example in read_examples([str(harness.data_path)])
            for language in languages
        ]
        expected_outputs = harness.FakeGenerator(harness.model_directory, None, None).generate(examples)
        actual_outputs = harness.read_published_outputs().values()
        # Compared by repr, because equality ignores statement ids.
        assert sorted(map(repr, actual_outputs)) == sorted(map(repr, expected_outputs))
        requests = {(example.id, example.language, variant, frozenset(example.facts)) for example in examples}
        assert sorted(generated_pairs) == sorted(request[:2] for request in requests - previous_requests)
        previous_requests = requests

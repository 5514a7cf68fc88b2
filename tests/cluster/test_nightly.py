import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from threading import Event

import pytest
from helpers.local_ray import FaultInjector

from xf2t.corpus.synthetic import synthetic_corpus
from xf2t.data.schema import examples_to_table
from xf2t.distributed.requests import CPU_CHUNK_SIZE
from xf2t.text.languages import LANGUAGES

ENTITY_COUNT = 3 * CPU_CHUNK_SIZE // len(LANGUAGES) + 20


@pytest.fixture(scope="module")
def run_nightly(cluster, bucket, trained_run):
    examples = synthetic_corpus(ENTITY_COUNT)
    records = [
        replace(example, id=f"e{index}", language=None, text=None)
        for index, example in zip(range(ENTITY_COUNT), examples, strict=False)
    ]

    def run(output_directory, entities=ENTITY_COUNT, expected_status=0):
        data = bucket / f"entities-{entities}.parquet"
        data.write_table(examples_to_table(records[:entities]))
        settings = [
            f"model={trained_run.directory}/model",
            f"data={data}",
            f"out={output_directory}",
            "limits.flagged=1",
        ]
        cluster.run("jobs/nightly.yaml", *settings, expected_status=expected_status)

    return run


@pytest.fixture(scope="module")
def expected_rows(run_nightly, bucket):
    run_nightly(bucket / "no-faults")
    return read_rows(list_published_files(bucket / "no-faults"))


def list_published_files(output_directory):
    """Return the files that `latest` points to, found without xf2t's own snapshot code."""
    return tuple((output_directory / (output_directory / "latest").read_json()["texts"]).list_files())


def read_rows(files):
    rows = (row for file in files for row in file.read_table(["id", "language", "text"]).to_pylist())
    return sorted(tuple(row.values()) for row in rows)


@contextmanager
def poll_published_rows(output_directory):
    """Yield each distinct set of rows that a reader sees while it keeps following `latest`."""
    seen, stop_event = {}, Event()

    def poll():
        is_last = False
        while not is_last:
            is_last = stop_event.is_set()
            if (files := list_published_files(output_directory)) not in seen:
                seen[files] = read_rows(files)
            time.sleep(0.3)

    with ThreadPoolExecutor(1) as pool:
        polling = pool.submit(poll)
        try:
            yield seen.values()
        finally:
            stop_event.set()
        polling.result()


def test_submitted_nightly_job_writes_each_entity_once_per_language(expected_rows):
    assert [row[:2] for row in expected_rows] == sorted(
        (f"e{index}", code) for index in range(ENTITY_COUNT) for code in LANGUAGES
    )
    assert all(text for *_, text in expected_rows)
    assert len({text for *_, text in expected_rows}) > 10 * len(LANGUAGES)


def test_nightly_job_survives_node_actor_s3_and_driver_failures(
    cluster, relay, bucket, run_nightly, expected_rows
):
    output_directory = bucket / "with-faults"
    run_nightly(output_directory, entities=10)
    previous_rows = read_rows(list_published_files(output_directory))

    relay.on_request = faults = FaultInjector(cluster)
    shard_request_pattern = r"^GET [^?]*/requests/"
    faults.add(shard_request_pattern, cluster.kill_node_of, skip_head_node=True)
    faults.add(shard_request_pattern, lambda actor: actor.kill())
    faults.add(r"^PUT .*/work/.*/texts/", lambda _: relay.disconnect(seconds=4))
    faults.add(r"^PUT .*/nights/.*/texts/language=mr/", lambda driver: driver.kill())
    dropped = relay.dropped_count
    with poll_published_rows(output_directory) as seen:
        run_nightly(output_directory, expected_status=1)
        assert ["ShardActor" in title for title in faults.process_titles] == [True, True, False, False]
        assert relay.dropped_count > dropped
        partial_texts = (output_directory / "nights").list_children()[-1] / "texts"
        assert 0 < len(partial_texts.list_children()) < len(LANGUAGES)

        before = len(relay.request_lines)
        run_nightly(output_directory)
    assert not [line for line in relay.request_lines[before:] if line.startswith("PUT") and "/work/" in line]
    assert list(seen) == [previous_rows, expected_rows]

import pyarrow as pa
from helpers.local_ray import FaultInjector

from xf2t.text.languages import LANGUAGES


def read_texts(run):
    table = pa.concat_tables(file.read_table() for file in (run / "generate").glob("language=*/*.parquet"))
    return sorted(zip(*table.select(["id", "language", "text"]).to_pydict().values(), strict=True))


def get_checkpoint_request_pattern(step):
    return rf"^PUT .*/train/checkpoints/step-{step:07}/rank-"


def test_submitted_job_trains_on_both_nodes_and_decodes_every_language(trained_run):
    assert trained_run.nodes_by_rank.keys() == {"0", "1"}
    assert len(set.union(*trained_run.nodes_by_rank.values())) == 2
    assert (trained_run.directory / "metrics.json").read_json()["languages"].keys() == LANGUAGES.keys()
    assert len({text for *_, text in read_texts(trained_run.directory)}) >= len(LANGUAGES)


def test_training_survives_worker_node_s3_and_driver_failures(cluster, relay, bucket, corpus, trained_run):
    output_directory = bucket / "disturbed"
    job = ["tests/cluster/job.yaml", f"data={corpus}", f"out={output_directory}"]

    relay.on_request = faults = FaultInjector(cluster)
    faults.add(get_checkpoint_request_pattern(40), lambda worker: worker.kill())
    faults.add(get_checkpoint_request_pattern(60), cluster.kill_node_of, skip_head_node=True)
    faults.add(get_checkpoint_request_pattern(80), lambda _: relay.disconnect(seconds=4))
    faults.add(get_checkpoint_request_pattern(100), lambda _: cluster.kill_driver())
    dropped = relay.dropped_count
    cluster.run(*job, expected_status=1)
    assert len(faults.process_titles) == 4 and all(
        "RayTrainWorker" in title for title in faults.process_titles
    )
    assert relay.dropped_count > dropped
    # The workers outlive their driver by a moment, in which they may finish the checkpoint.
    assert (output_directory / "train/checkpoints/last.json").read_json()["step"] in (80, 100)
    assert not (output_directory / "train/manifest.json").exists()

    before = len(relay.request_lines)
    cluster.run(*job)
    saved = {
        line.partition("/step-")[2][:7] for line in relay.request_lines[before:] if line.startswith("PUT")
    }
    assert saved <= {"", "0000100"}
    weights = "model/model.safetensors"
    assert (output_directory / weights).read_bytes() == (trained_run.directory / weights).read_bytes()
    assert read_texts(output_directory) == read_texts(trained_run.directory)


def test_submitted_sweep_decodes_with_best_trial(cluster, bucket, corpus):
    output_directory, space = bucket / "swept", "tune.space={train.learning_rate: [1e-5, 5e-3]}"
    settings = [
        f"data={corpus}",
        f"out={output_directory}",
        "train.workers=1",
        "train.zero=null",
        "train.steps=20",
        space,
        "tune.search=grid",
    ]
    cluster.run("tests/cluster/job.yaml", *settings)
    sweep = (output_directory / "sweep.json").read_json()
    assert [trial["status"] for trial in sweep["trials"]] == ["finished", "finished"]
    best = sweep["trials"][sweep["best"] - 1]["stages"]["train"]
    assert (output_directory / "train/manifest.json").read_json() == (
        output_directory / best / "manifest.json"
    ).read_json()
    assert {language for _, language, _ in read_texts(output_directory)} == LANGUAGES.keys()

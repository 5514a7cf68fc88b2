import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from xf2t.config.loader import load_job
from xf2t.distributed.cluster import Cluster
from xf2t.distributed.session import ProgressDisplay, Session
from xf2t.pipeline.context import StageContext
from xf2t.storage import resolve_path

TINY_OVERRIDES = (
    "model.width=16 model.heads=1 model.feed_forward=32 model.encoder_layers=1 model.decoder_layers=1 "
    "train.steps=48 train.batch_tokens=400 train.checkpoint_every=6 train.dropout=0.1 generate.beams=1 "
    "model.pieces=700 score.noise.noisy.steps=4 score.noise.denoised.steps=2 score.actors=1 "
    "score.coverage.most_examples=300 score.coherence.most_examples=300 "
    "planner.epochs=1 planner.width=8 reinforce.steps=2"
)


@pytest.fixture(scope="session")
def run_cli():
    """A function that runs `xf2t` in a subprocess, asserts its exit status, and returns the result."""

    def run_command(*arguments, expected_status=0, **subprocess_options):
        command = [sys.executable, "-m", "xf2t", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=600, **subprocess_options)
        assert result.returncode == expected_status, result.stderr
        return result

    return run_command


@pytest.fixture(scope="session")
def demo_run(run_cli, tmp_path_factory):
    """The `directory` and the process `result` of an uninterrupted tiny run, the baseline for other runs."""
    directory = tmp_path_factory.mktemp("demo")
    result = run_cli("demo", "--out", directory, "--entities", 220, *TINY_OVERRIDES.split())
    return SimpleNamespace(directory=directory, result=result)


@pytest.fixture
def run_directory_copy(demo_run, tmp_path):
    """A copy of the demo's run directory, which a test may modify."""
    return shutil.copytree(demo_run.directory, tmp_path / "run")


@pytest.fixture(scope="session")
def ray_cluster_env():
    """The environment with which a command connects to a Ray cluster that this process has started."""
    with closing(Cluster()) as cluster:
        cluster.connect()
        import ray

        yield os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}


@pytest.fixture
def facts_path(tmp_path):
    """A JSON Lines file of three records that have one fact each, and no language or text."""
    path = tmp_path / "facts.jsonl"
    records = [
        {"id": name, "entity": name, "facts": [{"predicate": "occupation", "object": "poet"}]}
        for name in ("Zoya Rao", "Amit Das", "Meera Pillai")
    ]
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


@pytest.fixture
def display_stream():
    """The stream to which the contexts of `create_context` print."""
    return io.StringIO()


@pytest.fixture
def create_context(run_directory_copy, display_stream):
    """A function that returns a `StageContext` on `run_directory_copy`, for the demo's job with overrides."""
    session = Session(Cluster(), ProgressDisplay(display_stream))

    def create_stage_context(*overrides):
        job = load_job(run_directory_copy / "job.yaml", overrides)
        return StageContext(job, resolve_path(run_directory_copy), session)

    return create_stage_context

"""Every stage on a Ray cluster that declares two GPUs. Workers reserve them, and compute on the CPU."""

import json
import os
import re
import shutil
import string
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest

from xf2t.data.readers.reader import read_outputs
from xf2t.storage import resolve_path

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
RESOURCES = {"CPU": 4, "GPU": 2, "memory": 64 << 30}
# The cluster has a separate process, because other tests connect pytest's process to a cluster with no GPUs.
SERVE_CLUSTER = """
import json, os, sys
from contextlib import closing
from xf2t.distributed.cluster import Cluster

with closing(Cluster()) as cluster:
    cluster.connect()
    import ray

    environment = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    log_directory = ray._private.worker.global_worker.node.get_logs_dir_path()
    print("ready", json.dumps([environment, log_directory]), flush=True)
    sys.stdin.read()
"""
TINY_JOB = (
    "languages=hi,mr,ta model.pieces=700 model.width=16 model.heads=1 model.feed_forward=32 "
    "model.encoder_layers=1 model.decoder_layers=1 planner.epochs=1 planner.width=8 "
    "train.steps=4 train.warmup_steps=0 train.batch_tokens=400 train.precision=fp32 reinforce.steps=1 "
    "score.noise.noisy.steps=2 score.noise.denoised.steps=2 score.coverage.most_examples=200 "
    "score.coverage.epochs=1 score.coherence.most_examples=200 generate.beams=1 generate.precision=fp32 "
    "validation.share=1"
)
# The demo's job, reduced to the stages that `train` needs.
TRAIN_ONLY = (
    "score.scores=[] reinforce=null train.prompt_score=null train.curriculum.schedule=none "
    "planner=null prepare.paragraphs=false validation=null languages=hi"
)
WITHOUT_SIMULATION = """
import ray
from xf2t.cli.app import main

ray.init(runtime_env={"env_vars": {"XF2T_SIMULATE_GPUS": "0"}})
main()
"""


@dataclass(frozen=True)
class GpuCluster:
    environment: dict[str, str]
    log_directory: Path

    def count_workers(self):
        """Count the workers so far by (role, GPUs that Ray assigned), from the line that each one logs."""
        logs = "".join(path.read_text() for path in self.log_directory.glob("worker-*.err"))
        matches = re.findall(r"xf2t (\w+) worker: gpus=([\d.]+) device=cpu", logs)
        return Counter((role, float(gpu_count)) for role, gpu_count in matches)

    def run_python(self, *arguments):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=900)

    def run_xf2t(self, *arguments):
        """Run a command that must succeed, and return the counts of the workers that it started."""
        previous_counts = self.count_workers()
        result = self.run_python("-m", "xf2t", *arguments)
        assert result.returncode == 0, result.stderr
        return self.count_workers() - previous_counts


@pytest.fixture(scope="module")
def cluster():
    excluded_names = ("RAY_ADDRESS", "CUDA_VISIBLE_DEVICES", "XF2T_NODES")
    environment = {name: value for name, value in os.environ.items() if name not in excluded_names}
    environment |= {"RAY_OVERRIDE_RESOURCES": json.dumps(RESOURCES), "XF2T_SIMULATE_GPUS": "1"}
    command = [sys.executable, "-c", SERVE_CLUSTER]
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        line = next(line for line in server.stdout if line.startswith("ready "))
        client_environment, log_directory = json.loads(line.removeprefix("ready "))
        yield GpuCluster(client_environment, Path(log_directory))
        server.communicate(timeout=120)


@pytest.fixture(scope="module")
def encoder_directory(tmp_path_factory):
    from transformers import BertConfig, BertModel, BertTokenizer

    directory = tmp_path_factory.mktemp("encoder")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(directory)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    BertModel(BertConfig(vocab_size=len(tokens), **sizes)).save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def full_run(cluster, tmp_path_factory):
    """The `directory` and the `worker_counts` of a job that has every stage."""
    directory = tmp_path_factory.mktemp("gpu-run")
    worker_counts = cluster.run_xf2t("demo", "--out", directory, "--entities", 150, *TINY_JOB.split())
    return SimpleNamespace(directory=directory, worker_counts=worker_counts)


@pytest.fixture
def facts_path(tmp_path):
    path = tmp_path / "facts.jsonl"
    path.write_text(json.dumps({"entity": "Zoya Rao", "facts": [["occupation", "poet"]]}))
    return path


def read_manifest(stage_directory):
    return json.loads((stage_directory / "manifest.json").read_text())


def test_every_stage_runs_with_whole_and_fractional_gpus(full_run):
    directory, worker_counts = full_run.directory, full_run.worker_counts
    # An actor that starts after the last shard is done logs nothing, so the number of actors varies.
    assert worker_counts.keys() == {("training", 1), ("shard", 0.5)}
    assert worker_counts["training", 1] == 4
    for stage in ("noisy", "denoised", "train", "reinforce"):
        assert read_manifest(directory / stage)["device"] == "gpu"
    for stage in ("coverage", "coherence"):  # A head on the corpus's similarity has no encoder.
        assert read_manifest(directory / stage)["device"] == "cpu"
    for stage in ("plan", "score/nsm", "score/noise", "validate", "generate", "evaluate"):
        assert read_manifest(directory / stage)["fingerprint"]


def test_zero_trains_on_two_gpus(cluster, full_run, tmp_path):
    overrides = [*TRAIN_ONLY.split(), "train.workers=2", "train.zero=2", "train.optimizer=adamw"]
    worker_counts = cluster.run_xf2t("run", full_run.directory / "job.yaml", f"out={tmp_path}", *overrides)
    assert worker_counts == {("training", 1): 2, ("shard", 1): 1}


def test_sweep_trials_reserve_gpus_for_fine_tuning_training_and_validation(
    cluster, full_run, encoder_directory, tmp_path
):
    space = {"score.coverage.learning_rate": [1e-3, 1e-2]}
    sweep = {"base": str(full_run.directory / "job.yaml"), "tune": {"search": "grid", "space": space}}
    (tmp_path / "sweep.yaml").write_text(json.dumps(sweep))
    overrides = [
        *TRAIN_ONLY.split(),
        "train.prompt_score=coverage",
        f"score.coverage.fine_tune={encoder_directory}",
    ]
    worker_counts = cluster.run_xf2t("tune", tmp_path / "sweep.yaml", f"out={tmp_path / 'out'}", *overrides)

    trials = json.loads((tmp_path / "out" / "sweep.json").read_text())["trials"]
    assert [trial["status"] for trial in trials] == ["finished", "finished"]
    assert worker_counts == {("classifier", 1): 2, ("training", 1): 2, ("shard", 1): 4}
    for trial in trials:
        assert read_manifest(tmp_path / "out" / trial["stages"]["coverage"])["device"] == "gpu"


def test_classifier_head_extracts_encoder_features_on_a_gpu(cluster, full_run, encoder_directory, tmp_path):
    directory = tmp_path / "out"
    with resolve_path(directory).lock_directory("run"):  # A run accepts only a directory that it has marked.
        shutil.copytree(full_run.directory / "prepare", directory / "prepare")
    overrides = [
        "task=coherence",
        "validation=null",
        "score.scores=[]",
        f"score.similarity={encoder_directory}",
    ]
    worker_counts = cluster.run_xf2t("run", full_run.directory / "job.yaml", f"out={directory}", *overrides)
    assert worker_counts == {("classifier", 1): 1}
    assert read_manifest(directory / "coherence")["device"] == "gpu"
    similarity_metadata = json.loads((directory / "model" / "similarity.json").read_text())
    assert similarity_metadata["source"] == str(encoder_directory)


@pytest.mark.parametrize(("device", "expected_gpus"), [("auto", 1), ("cpu", 0)])
def test_generate_reserves_a_gpu_unless_device_is_cpu(
    cluster, full_run, facts_path, tmp_path, device, expected_gpus
):
    options = ["--languages", "hi", "--device", device, "--out", tmp_path / "out"]
    worker_counts = cluster.run_xf2t("generate", full_run.directory / "model", facts_path, *options)
    assert worker_counts == {("shard", expected_gpus): 1}
    assert [output.language for output in read_outputs([str(tmp_path / "out")])] == ["hi"]


def test_nightly_job_reserves_a_gpu(cluster, full_run, facts_path, tmp_path):
    overrides = [f"model={full_run.directory / 'model'}", f"data={facts_path}", f"out={tmp_path / 'out'}"]
    overrides += ["languages=hi,ta", "limits.flagged=1"]
    assert cluster.run_xf2t("run", ROOT / "jobs" / "nightly.yaml", *overrides) == {("shard", 1): 1}


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="The declared GPUs may exist on this machine.")
def test_unusable_gpu_stops_training_with_a_clear_error(cluster, full_run, tmp_path):
    arguments = ["run", full_run.directory / "job.yaml", f"out={tmp_path}", *TRAIN_ONLY.split()]
    result = cluster.run_python("-c", WITHOUT_SIMULATION, *arguments)
    assert result.returncode == 2, result.stderr
    assert "Ray assigned GPU" in result.stderr and "Traceback" not in result.stderr

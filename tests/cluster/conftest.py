"""One cluster of two nodes, one S3 server, and the jobs that the tests inspect. Each job runs once."""

import os
import secrets
import shutil
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import boto3
import psutil
import pytest
from helpers.local_ray import ROOT, LocalRayCluster
from helpers.s3_relay import S3Relay

from xf2t.corpus.synthetic import synthetic_corpus
from xf2t.data.schema import examples_to_table
from xf2t.storage import resolve_path

_SHORT_TIMEOUTS = {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_failure_threshold": "3",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_worker_niceness": "0",
}


@pytest.fixture(scope="package")
def bucket(s3_endpoint):
    """The tests reach the server directly, and the cluster through the relay."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_PROFILE", "AWS_ENDPOINT_URL_S3", "AWS_SESSION_TOKEN"):
            patch.delenv(name, raising=False)
        patch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_ACCESS_KEY_ID", "testing")
        patch.setenv("AWS_SECRET_ACCESS_KEY", secrets.token_hex(20))
        boto3.Session().client("s3").create_bucket(Bucket="cluster")
        yield resolve_path("s3://cluster/xf2t")


@pytest.fixture(scope="package")
def relay(s3_endpoint):
    with closing(S3Relay(s3_endpoint)) as relay:
        yield relay


@pytest.fixture(scope="package")
def cluster(bucket, relay):
    probe = ["unshare", "--map-root-user", "--mount", "true"]
    is_isolated = bool(shutil.which("unshare")) and subprocess.run(probe, capture_output=True).returncode == 0
    environment = os.environ | _SHORT_TIMEOUTS | {"AWS_ENDPOINT_URL": relay.endpoint}
    with TemporaryDirectory(dir="/tmp") as parent:  # pytest's own directories are too deep for Ray's sockets.
        directory = Path(parent, "ray").resolve()
        command = [sys.executable, ROOT / "infra/local_cluster.py", directory, "--nodes=2", "--port=0"]
        command += ["--isolated"] * is_isolated
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as script:
            try:
                assert script.stdout.readline().startswith("Ready")
                cluster = LocalRayCluster(directory, psutil.Process(script.pid), is_isolated)
                yield cluster
                started = cluster.list_processes()
            finally:
                script.terminate()
        assert psutil.wait_procs(started, timeout=30)[1] == []


@pytest.fixture(scope="package")
def corpus(bucket):
    (bucket / "corpus.parquet").write_table(examples_to_table(synthetic_corpus(120)))
    return bucket / "corpus.parquet"


@pytest.fixture(scope="package")
def trained_run(cluster, relay, bucket, corpus):
    """A job with no injected fault, and the nodes on which each rank ran."""
    nodes = defaultdict(set)

    def record_rank_node(request):
        if request.line.startswith("PUT") and "/step-0000020/rank-" in request.line:
            nodes[request.line.partition("/rank-")[2][0]].add(cluster.get_node_index(request.get_sender()))

    relay.on_request = record_rank_node
    cluster.run("tests/cluster/job.yaml", f"data={corpus}", f"out={bucket}/trained")
    relay.on_request = None
    return SimpleNamespace(directory=bucket / "trained", nodes_by_rank=nodes)

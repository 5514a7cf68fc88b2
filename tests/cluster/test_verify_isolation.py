"""The cluster's isolation and authentication. The file's name sorts last, so it sees all requests."""

import os
import re
from pathlib import Path

import pytest
from cfnlint.decode import cfn_yaml
from helpers.local_ray import ROOT, get_command_line, get_listening_hosts

LIST_DISKS_PROGRAM = """
import os, ray, sys, tempfile

@ray.remote(num_cpus=0)
def list_disk(directory):
    import xf2t
    paths = os.getcwd(), os.environ["HOME"], os.environ["XDG_CACHE_HOME"], tempfile.gettempdir()
    disks = {os.path.relpath(path, directory).split("/")[0] for path in (*paths, xf2t.__file__)}
    return os.listdir(directory), disks

ray.init()
for node in (node["NodeID"] for node in ray.nodes() if node["Alive"]):
    seen, used = ray.get(list_disk.options(label_selector={"ray.io/node-id": node}).remote(sys.argv[1]))
    print("sees", *seen, "uses", *used)
"""


def test_each_node_runs_uploaded_code_and_sees_only_own_disk(cluster):
    if not cluster.is_isolated:
        pytest.skip("this machine allows no mount namespaces")
    results = re.findall(
        r"^sees (.*) uses (.*)$", cluster.submit("-c", LIST_DISKS_PROGRAM, cluster.directory), re.MULTILINE
    )
    assert len(set(results)) == 2 and all(seen == used and seen.isdigit() for seen, used in results)


@pytest.mark.parametrize(
    "changes",
    [{"RAY_AUTH_MODE": "disabled", "RAY_AUTH_TOKEN_PATH": None}, {"RAY_AUTH_TOKEN": "0" * 64}],
    ids=["none", "another"],
)
def test_submit_without_token_is_rejected(cluster, changes):
    output = cluster.submit("-c", "print(6 * 7, 'ran')", expected_status=1, **changes)
    assert "AuthenticationError" in output and "42 ran" not in output


def test_cluster_listens_on_loopback_only_and_sends_no_usage_stats(cluster):
    assert get_listening_hosts(cluster.list_processes()) == {"127.0.0.1"}
    log = (cluster.directory / "0/tmp/session_latest/logs/dashboard.log").read_text()
    loaded = " ".join(line for line in log.splitlines() if " Loading " in line)
    assert "JobHead" in loaded and "UsageStats" not in loaded


@pytest.mark.usefixtures("trained_run")
def test_no_log_output_or_command_line_contains_secret(cluster, bucket):
    token = cluster.directory / "0/home/.ray/auth_token"
    secret = re.compile(f"{token.read_text()}|{os.environ['AWS_SECRET_ACCESS_KEY']}".encode())
    files = [file for file in cluster.directory.rglob("*") if file.is_file()] + bucket.list_files()
    assert {file.name for file in files if secret.search(file.read_bytes())} == {"auth_token"}
    assert token.stat().st_mode & 0o077 == 0
    words = [
        *cluster.job_outputs,
        *(word for process in cluster.list_processes() for word in get_command_line(process)),
    ]
    assert not secret.search(" ".join(words).encode())


@pytest.mark.usefixtures("trained_run")
def test_storage_policy_allows_every_request_of_jobs(relay):
    actions = {
        r"(GET|HEAD) /cluster/xf2t/[^?]*": "s3:GetObject",
        r"(PUT|POST) /cluster/xf2t/[^?]*(\?(uploads|uploadId|partNumber)\b.*)?": "s3:PutObject",
        r"DELETE /cluster/xf2t/[^?]*|POST /cluster/?\?delete=?": "s3:DeleteObject",
        r"DELETE /cluster/xf2t/.*\?uploadId=.*": "s3:AbortMultipartUpload",
        r"GET /cluster/?\?(?=.*list-type=2)(.*&)?prefix=xf2t/.*": "s3:ListBucket",
    }
    needed = {
        next((action for pattern, action in actions.items() if re.fullmatch(pattern, line)), line)
        for line in relay.request_lines
    }
    policy = cfn_yaml.load(Path(ROOT, "infra/aws.yaml"))["Resources"]["StoragePolicy"]["Properties"]
    granted = {
        action for statement in policy["PolicyDocument"]["Statement"] for action in statement["Action"]
    }
    assert needed | {"s3:AbortMultipartUpload"} == granted

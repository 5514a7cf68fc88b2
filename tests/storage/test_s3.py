import io
import socket
import time
from collections import Counter
from contextlib import closing
from threading import Thread
from types import SimpleNamespace

import pytest
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ConnectionClosedError
from botocore.response import StreamingBody
from helpers.s3_relay import S3Relay
from werkzeug import Response, serving

from xf2t.errors import LockHeldError, ServiceUnavailableError, UserError
from xf2t.storage import lease, resolve_path, s3_client

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def short_leases(monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr(lease, "LEASE_TIMEOUT_SECONDS", 0.4)


def test_missing_bucket_error_names_bucket(s3):
    with pytest.raises(UserError, match="no bucket 'absent'"):
        resolve_path("s3://absent/run").exists()


def test_missing_credentials_raise_user_error(s3, monkeypatch, tmp_path):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    with pytest.raises(UserError, match="no AWS credentials"):
        s3.exists()


def test_unreachable_server_raises_service_unavailable(s3, monkeypatch):
    monkeypatch.setattr(s3_client, "_MAX_PROBE_ATTEMPTS", 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(ServiceUnavailableError, match="Cannot reach"):
            s3.list_children()


def test_concurrent_uploads_retry_independently(s3, monkeypatch):
    files, attempt_counts = {f"part-{number}": b"x" for number in range(8)}, Counter()

    def drop_connection(request, **_):
        attempt_counts[request.url] += 1
        if attempt_counts[request.url] < 15:
            raise ConnectionClosedError(endpoint_url=request.url)

    s3_client.open_bucket(s3.bucket, s3.key).client.meta.events.register(
        "before-send.s3.PutObject", drop_connection
    )
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    s3.write_files(files)
    assert (s3.read_files(), list(attempt_counts.values())) == (files, [15] * 8)


def test_ca_bundle_applies_to_boto3_and_pyarrow(s3, monkeypatch, tmp_path):
    certificate, key = serving.make_ssl_devcert(str(tmp_path / "own"), "localhost")
    server = serving.make_server("127.0.0.1", 0, Response(), ssl_context=(certificate, key))
    Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setattr(s3_client, "_MAX_PYARROW_ATTEMPTS", 1)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://localhost:{server.port}")
    monkeypatch.setenv("AWS_CA_BUNDLE", certificate)
    try:
        assert (s3 / "facts").is_file()
    finally:
        server.shutdown()


@pytest.fixture
def concurrently_replaced_file(s3, s3_endpoint, monkeypatch):
    """A file that is replaced by a longer one while its GET request is in flight."""
    file, direct_client = s3 / "facts", s3_client.open_bucket(s3.bucket, s3.key).client
    file.write_bytes(b"old")

    def replace_object(request):
        if request.line.startswith("GET") and request.line.endswith(file.key):
            direct_client.put_object(Bucket=file.bucket, Key=file.key, Body=b"newer")

    with closing(S3Relay(s3_endpoint)) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.endpoint)
        relay.on_request = replace_object
        yield file


def test_object_replaced_during_request_is_read_completely(concurrently_replaced_file):
    assert concurrently_replaced_file.read_bytes() == b"newer"


def test_object_replaced_while_open_raises(concurrently_replaced_file):
    with concurrently_replaced_file.open() as file, pytest.raises(UserError, match="replaced"):
        file.read()


def test_truncated_download_is_retried(s3):
    (s3 / "facts").write_bytes(b"whole")
    truncated_bodies = [StreamingBody(io.BytesIO(b"wh"), 5)]

    def truncate_body(parsed, **_):
        if truncated_bodies:
            parsed["Body"] = truncated_bodies.pop()

    s3_client.open_bucket(s3.bucket, s3.key).client.meta.events.register(
        "after-call.s3.GetObject", truncate_body
    )
    assert ((s3 / "facts").read_bytes(), truncated_bodies) == (b"whole", [])


def test_compare_and_swap_retries_on_conflict(s3):
    body = SimpleNamespace(stream=lambda: [b"<Error><Code>ConditionalRequestConflict</Code></Error>"])
    conflicts = iter([AWSResponse("", 409, {}, body)])
    events = s3_client.open_bucket(s3.bucket, s3.key).client.meta.events
    events.register("before-send.s3.PutObject", lambda **_: next(conflicts, None))
    assert (s3 / "latest").compare_and_swap(b"1", None)
    assert ((s3 / "latest").read_bytes(), list(conflicts)) == (b"1", [])


def test_expired_lease_is_taken_over(s3):
    (s3 / ".xf2t-run").write_bytes(b"a process that was killed")
    with s3.lock_directory("run"):
        (s3 / "result").write_text("mine")
    assert (s3 / "result").read_text() == "mine"


def test_former_lease_holder_cannot_write(s3, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_INTERVAL_SECONDS", 60)
    with pytest.raises(LockHeldError, match="took over"), s3.lock_directory("run"):
        (s3 / ".xf2t-run").write_bytes(b"the successor")
        time.sleep(lease.LEASE_TIMEOUT_SECONDS)
        (s3 / "result").write_text("stale")
    assert s3.read_files() == {".xf2t-run": b"the successor"}

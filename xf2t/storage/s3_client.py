"""S3 clients: boto3 for credentials and whole objects, and pyarrow for listings and Parquet files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config
from pyarrow.fs import AwsStandardS3RetryStrategy, S3FileSystem

from xf2t.errors import ServiceUnavailableError, UserError

# These cover an outage of about a minute. The probe gives up after 10 s, as the endpoint may be wrong.
_MAX_ATTEMPTS, _MAX_PYARROW_ATTEMPTS = 20, 10
_MAX_PROBE_ATTEMPTS = 8
_RETRYABLE_STATUSES = (409, 429, 500, 502, 503, 504)
"""Status 409 is a conflict between two conditional writes, whose outcome is undecided."""
_ACCESS_ERROR_CODES = (
    "AccessDenied",
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "ExpiredToken",
    "ACCESS_DENIED",
)
_CONNECTION_ERRORS = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)


class Bucket:
    """The boto3 client and the pyarrow file system of one bucket."""

    def __init__(self, name: str, prefix: str) -> None:
        """Connect to the bucket `name`. Raise `UserError` if it or the credentials are missing.

        The probe lists only `prefix`, because a policy may allow nothing else.
        """
        session = boto3.Session()
        self._credentials = session.get_credentials()
        if self._credentials is None:
            raise UserError(
                f"There are no AWS credentials for s3://{name}. "
                "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give the machine a role."
            )
        probe = _create_client(session, session.region_name, _MAX_PROBE_ATTEMPTS)
        try:
            response = probe.list_objects_v2(Bucket=name, Prefix=prefix and f"{prefix}/", MaxKeys=1)
        except probe.exceptions.NoSuchBucket:
            raise UserError(f"There is no bucket '{name}' at {probe.meta.endpoint_url}.") from None
        self._region = response["ResponseMetadata"]["HTTPHeaders"].get(
            "x-amz-bucket-region", probe.meta.region_name
        )
        self.client = _create_client(session, self._region, _MAX_ATTEMPTS)

    @property
    def file_system(self) -> S3FileSystem:
        """The pyarrow file system, which is recreated whenever a role's credentials are renewed."""
        credentials = self._credentials.get_frozen_credentials()
        endpoint = self.client.meta.endpoint_url
        return _create_file_system(credentials, self._region, endpoint, os.environ.get("AWS_CA_BUNDLE"))

    def get_object(self, **request: str) -> tuple[bytes, str]:
        """Return an object's content and ETag from a single request.

        pyarrow makes two requests, and would truncate a replaced object to its previous size.
        """
        for _ in range(_MAX_ATTEMPTS):
            response = self.client.get_object(**request)
            with suppress(*_CONNECTION_ERRORS):  # boto3 does not retry reading the body.
                return response["Body"].read(), response["ETag"]
        raise OSError("the download was interrupted on every attempt")


_BUCKETS: dict[tuple[Any, ...], Bucket] = {}


def open_bucket(name: str, prefix: str) -> Bucket:
    """Return the `Bucket` called `name`, cached for the current `AWS_*` environment variables."""
    key = (name, *(item for item in os.environ.items() if item[0].startswith("AWS_")))
    if key not in _BUCKETS:
        _BUCKETS[key] = Bucket(name, prefix)
    return _BUCKETS[key]


@contextmanager
def translate_errors(uri: str) -> Iterator[None]:
    """Convert boto3 and pyarrow errors for `uri` to xf2t's. A missing object raises `FileNotFoundError`."""
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(2, "No such file", uri) from None
    except (*_CONNECTION_ERRORS, exceptions.ClientError, OSError) as error:
        if error_code := next((code for code in _ACCESS_ERROR_CODES if code in str(error)), None):
            raise UserError(
                f"S3 refuses access to {uri} ({error_code}). Check the credentials and policy."
            ) from None
        raise ServiceUnavailableError(f"Cannot reach {uri}: {error}") from None
    except exceptions.BotoCoreError as error:
        raise UserError(f"Cannot use {uri}: {error}") from None


def _create_client(session: boto3.Session, region: str | None, max_attempts: int) -> Any:
    """Return an S3 client that makes up to `max_attempts` attempts, with exponential backoff."""

    def get_retry_delay(attempts: int, response: Any, caught_exception: Any, **_: Any) -> float | None:
        """Return the seconds to wait before a retry, or None to stop.

        boto3's standard retries share a quota, which eight threads exhaust within a second.
        """
        status = response and response[0].status_code
        is_retryable = status in _RETRYABLE_STATUSES or isinstance(caught_exception, _CONNECTION_ERRORS)
        return min(0.05 * 2**attempts, 4.0) if is_retryable and attempts < max_attempts else None

    config = Config(connect_timeout=5, retries={"mode": "standard"})
    client = session.client("s3", region_name=region or "us-east-1", config=config)
    client.meta.events.register_last("needs-retry.s3", get_retry_delay)
    return client


@lru_cache(maxsize=8)
def _create_file_system(
    credentials: Any, region: str, endpoint: str, ca_bundle_path: str | None
) -> S3FileSystem:
    return S3FileSystem(
        access_key=credentials.access_key,
        secret_key=credentials.secret_key,
        session_token=credentials.token,
        region=region,
        endpoint_override=endpoint,  # pyarrow reads neither AWS_ENDPOINT_URL nor AWS_CA_BUNDLE.
        tls_ca_file_path=ca_bundle_path,
        retry_strategy=AwsStandardS3RetryStrategy(_MAX_PYARROW_ATTEMPTS),
        connect_timeout=5,
        request_timeout=60,
    )

"""`StoragePath` in S3."""

import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self

from xf2t.errors import UserError
from xf2t.storage.base import (
    MAX_CONCURRENT_FILES,
    FileContents,
    StoragePath,
    materialize_files,
    temporary_directory,
)
from xf2t.storage.lease import confirm_lease, hold_lease
from xf2t.storage.mirror import mirror_directory

if TYPE_CHECKING:
    import pyarrow.fs
    import pyarrow.parquet as pq

    from xf2t.storage.s3_client import Bucket

_BYTES_PER_REQUEST = 8 << 20
_KEYS_PER_REQUEST = 1000


@dataclass(frozen=True)
class S3Path(StoragePath):
    """An S3 object or prefix. Each write is one atomic request, and locks are leases."""

    bucket: str
    key: str
    is_local = False

    @classmethod
    def from_bucket_and_key(cls, bucket_and_key: str) -> Self:
        """Parse `bucket_and_key`, which is an S3 URI without its scheme."""
        bucket, _, key = bucket_and_key.partition("/")
        if not bucket or "@" in bucket:
            raise UserError("Write an S3 URI as s3://bucket/prefix, with no credentials in it.")
        return cls(bucket, "") / key

    def __str__(self) -> str:
        return f"s3://{self._path}"

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.bucket, "/".join(filter(None, f"{self.key}/{name}".split("/"))))

    @property
    def parent(self) -> Self:
        return type(self)(self.bucket, self.key.rpartition("/")[0])

    def contains(self, other: StoragePath) -> bool:
        return f"{other}/".startswith(f"{self}/")

    def exists(self) -> bool:
        return self._get_info().type.name != "NotFound"

    def is_file(self) -> bool:
        return self._get_info().is_file

    def is_directory(self) -> bool:
        return self._get_info().type.name == "Directory"

    def get_size(self) -> int:
        return self._get_info().size

    def list_children(self) -> list[Self]:
        return [self.from_bucket_and_key(info.path) for info in self._list_objects(recursive=False)]

    def list_files(self) -> list[Self]:
        return [
            self.from_bucket_and_key(info.path) for info in self._list_objects(recursive=True) if info.is_file
        ]

    def remove(self) -> None:
        # JSON files mark a directory as complete, so they go first. pyarrow would leave directory markers.
        keys = sorted((file.key for file in self.list_files()), key=lambda key: not key.endswith(".json"))
        keys += [self.key] * bool(self.key)
        with self._open_bucket_for_write() as bucket:
            for batch in batched(keys, _KEYS_PER_REQUEST):
                objects = [{"Key": key} for key in batch]
                response = bucket.client.delete_objects(Bucket=self.bucket, Delete={"Objects": objects})
                if errors := response.get("Errors"):
                    raise OSError(errors[0]["Code"])

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_RangeReader(self), _BYTES_PER_REQUEST)

    def read_bytes(self) -> bytes:
        if stored := self.read_versioned():
            return stored[0]
        raise FileNotFoundError(2, "No such file", str(self))

    def write_bytes(self, content: bytes) -> None:
        # pyarrow's output stream would publish a partial object if an error closed it.
        with self._open_bucket_for_write() as bucket:
            bucket.client.put_object(Bucket=self.bucket, Key=self.key, Body=content)

    @contextmanager
    def open_atomic(self) -> Iterator[IO[bytes]]:
        with temporary_directory() as directory:
            with (directory / "upload").open("wb") as temporary_file:
                yield temporary_file
            with self._open_bucket_for_write() as bucket, (directory / "upload").open("rb") as complete_file:
                bucket.client.upload_fileobj(complete_file, self.bucket, self.key)

    def write_files(self, files: FileContents) -> None:
        """Replace the directory with `files`. S3 has no rename, so the JSON files that mark it complete go
        last.
        """
        self.remove()
        for is_json in (False, True):
            names = [name for name in files if name.endswith(".json") == is_json]
            with ThreadPoolExecutor(MAX_CONCURRENT_FILES) as pool:
                list(pool.map(lambda name: (self / name).write_bytes(files[name]), names))

    def read_versioned(self) -> tuple[bytes, str] | None:
        with self._open_bucket() as bucket:
            try:
                return bucket.get_object(Bucket=self.bucket, Key=self.key)
            except bucket.client.exceptions.NoSuchKey:
                return None

    def compare_and_swap(self, content: bytes, version: str | None) -> bool:
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        with self._open_bucket_for_write() as bucket:
            try:
                bucket.client.put_object(Bucket=self.bucket, Key=self.key, Body=content, **condition)
            except bucket.client.exceptions.ClientError as error:
                response = error.response["ResponseMetadata"]
                if response["HTTPStatusCode"] not in (404, 412):
                    raise
                # An earlier attempt whose response was lost may have performed this write.
                stored = self.read_versioned() if response.get("RetryAttempts") else None
                return stored is not None and stored[0] == content
        return True

    @contextmanager
    def download_to_local(self) -> Iterator[Path]:
        is_file = self.is_file()
        files = {self.name: self.read_bytes()} if is_file else self.read_files()
        if not files:
            raise UserError(f"No such file or directory: '{self}'.")
        with materialize_files(files) as directory:
            del files
            yield directory / self.name if is_file else directory

    def synced_directory(self) -> AbstractContextManager[Path]:
        return mirror_directory(self)

    @contextmanager
    def _open_parquet(self) -> Iterator["pq.ParquetFile"]:
        import pyarrow.parquet as pq

        with self._open_input_file() as file:
            yield pq.ParquetFile(file, pre_buffer=True)

    def _compute_file_digest(self) -> bytes:
        with self._open_input_file() as file:
            return file.metadata()["ETag"]

    def _acquire_lock(self, busy_message: str) -> AbstractContextManager[None]:
        return hold_lease(self, busy_message)

    @property
    def _path(self) -> str:
        return f"{self.bucket}/{self.key}".rstrip("/")

    @contextmanager
    def _open_bucket(self) -> Iterator["Bucket"]:
        from xf2t.storage.s3_client import open_bucket, translate_errors  # boto3 is slow to import.

        with translate_errors(str(self)):
            yield open_bucket(self.bucket, self.key)

    def _open_bucket_for_write(self) -> AbstractContextManager["Bucket"]:
        """Open the bucket after confirming any lease that covers this path."""
        confirm_lease(self)
        return self._open_bucket()

    @contextmanager
    def _open_input_file(self) -> Iterator[Any]:
        with self._open_bucket() as bucket, bucket.file_system.open_input_file(self._path) as file:
            yield file

    def _read_range(self, start: int, stop: int, version: str) -> bytes:
        """Return bytes `start` to `stop` of the object. Raise `UserError` if its ETag is not `version`."""
        byte_range = f"bytes={start}-{stop - 1}"
        with self._open_bucket() as bucket:
            try:
                return bucket.get_object(Bucket=self.bucket, Key=self.key, Range=byte_range, IfMatch=version)[
                    0
                ]
            except bucket.client.exceptions.ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] not in (404, 412, 416):
                    raise
        raise UserError(f"{self} was replaced while it was being read. Run again.")

    def _get_info(self) -> "pyarrow.fs.FileInfo":
        with self._open_bucket() as bucket:
            return bucket.file_system.get_file_info(self._path)

    def _list_objects(self, recursive: bool) -> list["pyarrow.fs.FileInfo"]:
        from pyarrow.fs import FileSelector

        with self._open_bucket() as bucket:
            infos = bucket.file_system.get_file_info(FileSelector(self._path, True, recursive))
        return sorted(infos, key=lambda info: info.path.split("/"))

    def _get_file_versions(self) -> dict[Self, tuple[int, int]]:
        return {
            self.from_bucket_and_key(info.path): (info.size, info.mtime_ns)
            for info in self._list_objects(True)
            if info.is_file
        }


class _RangeReader(io.RawIOBase):
    """A seekable reader that makes a new request for each range, so that a long read outlives its
    credentials.
    """

    def __init__(self, path: S3Path) -> None:
        self._storage_path, self._position = path, 0
        with path._open_input_file() as file:
            self._size, self._version = file.size(), file.metadata()["ETag"].decode()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("Cannot seek to before the start.")
        self._position = position
        return position

    def readall(self) -> bytes:
        return self._read(self._size)

    def readinto(self, buffer: Any) -> int:
        content = self._read(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _read(self, max_bytes: int) -> bytes:
        if self._position >= self._size:
            return b""
        content = self._storage_path._read_range(self._position, self._position + max_bytes, self._version)
        self._position += len(content)
        return content

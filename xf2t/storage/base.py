"""`StoragePath`, the interface through which xf2t reads and writes every file."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TYPE_CHECKING, Any, Self

from xf2t.errors import UserError

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

FileContents = Mapping[str, bytes]
"""A directory's file contents by relative path. Directories are sent to other nodes in this form."""

MAX_CONCURRENT_FILES = 8
_MAX_READ_ATTEMPTS = 5
_ROWS_PER_ROW_GROUP = 2048


class StoragePath(ABC):
    """A file or directory, local or in S3. Writes are atomic, so a reader never sees a partial file."""

    is_local: bool
    """Whether the path is on a local disk, which other nodes may be unable to read."""

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @property
    @abstractmethod
    def parent(self) -> Self: ...

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    def relative_to(self, directory: "StoragePath") -> str:
        """Return this path relative to `directory`, which must contain it."""
        return str(self).removeprefix(str(directory)).lstrip("/")

    @abstractmethod
    def contains(self, other: "StoragePath") -> bool:
        """Return whether `other` is this path or lies below it."""

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def is_file(self) -> bool: ...

    @abstractmethod
    def is_directory(self) -> bool: ...

    @abstractmethod
    def get_size(self) -> int:
        """Return the file's size in bytes."""

    @abstractmethod
    def list_children(self) -> list[Self]:
        """Return the sorted files and subdirectories of this directory, or [] if it is not a directory."""

    @abstractmethod
    def list_files(self) -> list[Self]:
        """Return the sorted files at any depth below this directory."""

    def glob(self, pattern: str) -> list[Self]:
        """Return the paths below this directory that match `pattern`. `**/` matches any number of
        directories.
        """
        first, _, rest = pattern.partition("/")
        if first == "**":
            direct_matches = self.glob(rest or "*")
            return direct_matches + [path for child in self.list_children() for path in child.glob(pattern)]
        if not set(first) & set("*?["):
            return (self / first).glob(rest) if rest else [self / first] * (self / first).exists()
        matches = [child for child in self.list_children() if fnmatchcase(child.name, first)]
        return [path for match in matches for path in match.glob(rest)] if rest else matches

    @abstractmethod
    def remove(self) -> None:
        """Delete the file, or the directory with its contents. A missing path is not an error."""

    @abstractmethod
    def open(self) -> IO[bytes]:
        """Open the file for seekable binary reading."""

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    @abstractmethod
    def write_bytes(self, content: bytes) -> None: ...

    @abstractmethod
    def open_atomic(self) -> AbstractContextManager[IO[bytes]]:
        """Yield a writable file of any size, which replaces this path if the block raises no exception."""

    @abstractmethod
    def read_versioned(self) -> tuple[bytes, str] | None:
        """Return a small file's content and version, or None if it does not exist."""

    @abstractmethod
    def compare_and_swap(self, content: bytes, version: str | None) -> bool:
        """Write `content` only if the file still has `version`, and return whether it did.

        A `version` of None requires that the file does not exist.
        """

    def read_text(self) -> str:
        return self.read_bytes().decode()

    def write_text(self, text: str) -> None:
        self.write_bytes(text.encode())

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    def write_json(self, value: Any) -> None:
        self.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n")

    def read_table(self, columns: list[str] | None = None) -> "pa.Table":
        """Read `columns` of this Parquet file, by default all of them."""
        with self._open_parquet() as file:
            return file.read(columns)

    def get_row_group_sizes(self) -> list[int]:
        """Return the number of rows in each row group of this Parquet file."""
        with self._open_parquet() as file:
            return [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]

    def read_row_group(self, index: int, columns: list[str] | None = None) -> "pa.Table":
        """Read `columns` of the Parquet row group at `index`."""
        with self._open_parquet() as file:
            return file.read_row_group(index, columns)

    def write_table(self, table: "pa.Table") -> None:
        """Write `table` as a zstd-compressed Parquet file."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        buffer = pa.BufferOutputStream()
        pq.write_table(table, buffer, compression="zstd", row_group_size=_ROWS_PER_ROW_GROUP)
        self.write_bytes(buffer.getvalue().to_pybytes())

    @abstractmethod
    def _open_parquet(self) -> AbstractContextManager["pq.ParquetFile"]: ...

    def read_files(self) -> FileContents:
        """Return the content of every file below this directory. Retry if it changes during the read."""
        for _ in range(_MAX_READ_ATTEMPTS):
            with suppress(FileNotFoundError), ThreadPoolExecutor(MAX_CONCURRENT_FILES) as pool:
                versions = self._get_file_versions()
                files = dict(pool.map(lambda file: (file.relative_to(self), file.read_bytes()), versions))
                if self._get_file_versions() == versions:
                    return files
        raise UserError(f"{self} kept changing while it was being read. Run again.")

    @abstractmethod
    def _get_file_versions(self) -> dict[Self, tuple[int, int]]:
        """Return, for each file below this directory, a value that changes whenever the file is written."""

    @abstractmethod
    def write_files(self, files: FileContents) -> None:
        """Replace the whole directory with `files`. Old and new files never coexist."""

    @contextmanager
    def staging_directory(self) -> Iterator[Path]:
        """Yield an empty local directory, whose files replace this directory when the block ends."""
        with temporary_directory() as directory:
            yield directory
            paths = sorted(path for path in directory.rglob("*") if path.is_file())
            self.write_files({str(path.relative_to(directory)): path.read_bytes() for path in paths})

    @abstractmethod
    def download_to_local(self) -> AbstractContextManager[Path]:
        """Yield a local path with the content of this file or directory, downloading it if necessary."""

    @abstractmethod
    def synced_directory(self) -> AbstractContextManager[Path]:
        """Yield a local directory for logs, whose files are copied to this directory as they grow."""

    def compute_digest(self) -> str:
        """Return a hash of the file's content, or of a directory's non-hidden files and their names."""
        if self.is_file():
            return self._compute_file_digest().hex()
        digest = hashlib.sha256()
        for file in self.list_files():
            name = file.relative_to(self)
            if "/." not in f"/{name}":
                digest.update(name.encode() + file._compute_file_digest())
        return digest.hexdigest()

    @abstractmethod
    def _compute_file_digest(self) -> bytes: ...

    def check_available_for(self, command: str) -> None:
        """Raise `UserError` unless this directory is missing, empty, or an output of `xf2t command`."""
        # Listing first keeps a concurrently created lock file from counting as a foreign file.
        is_used = bool(self.list_children()) or self.is_file()
        if is_used and not self._get_lock_file(command).exists():
            raise UserError(
                f"{self} holds files that `xf2t {command}` did not write. Choose a new directory."
            )

    @contextmanager
    def lock_directory(self, command: str) -> Iterator[None]:
        """Lock this directory for `xf2t command` until the block or the process ends."""
        self.check_available_for(command)
        with self._get_lock_file(command)._acquire_lock(f"Another `xf2t {command}` is writing to {self}."):
            yield

    def _get_lock_file(self, command: str) -> Self:
        return self / f".xf2t-{command}"

    @abstractmethod
    def _acquire_lock(self, busy_message: str) -> AbstractContextManager[None]:
        """Hold this file as a lock. Raise `LockHeldError` with `busy_message` if another process holds it."""


@contextmanager
def temporary_directory() -> Iterator[Path]:
    """Yield an empty local directory that is deleted when the block ends."""
    with TemporaryDirectory(prefix="xf2t-") as name:
        yield Path(name)


@contextmanager
def materialize_files(files: FileContents) -> Iterator[Path]:
    """Yield a local temporary directory that holds `files`."""
    with temporary_directory() as directory:
        write_local_files(files, directory)
        yield directory


def write_local_files(files: FileContents, directory: Path) -> None:
    """Write `files` below `directory`. Raise `UserError` for a name that escapes it."""
    for name, content in files.items():
        if ".." in Path(name).parts:
            raise UserError(f"The file name '{name}' leads out of its directory.")
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)

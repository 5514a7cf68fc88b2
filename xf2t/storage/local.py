"""`StoragePath` on a local disk."""

import errno
import fcntl
import hashlib
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Self

from xf2t.errors import LockHeldError, UserError
from xf2t.storage.base import FileContents, StoragePath, write_local_files

if TYPE_CHECKING:
    import pyarrow.parquet as pq


@dataclass(frozen=True)
class LocalPath(StoragePath):
    """A local file or directory. Writes are made atomic by a rename, and locks use `flock`."""

    path: Path
    is_local = True

    @classmethod
    def from_name(cls, name: str | os.PathLike[str]) -> Self:
        """Return the absolute path of `name`, with `~` expanded."""
        return cls(Path(os.path.expanduser(name)).absolute())  # noqa: PTH111 (Path's raises on an unknown user)

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.path / name)

    @property
    def parent(self) -> Self:
        return type(self)(self.path.parent)

    def contains(self, other: StoragePath) -> bool:
        return isinstance(other, LocalPath) and other.path.resolve().is_relative_to(self.path.resolve())

    def exists(self) -> bool:
        return bool(self._get_mode())

    def is_file(self) -> bool:
        return stat.S_ISREG(self._get_mode())

    def is_directory(self) -> bool:
        return stat.S_ISDIR(self._get_mode())

    def _get_mode(self) -> int:
        """Return the file mode, or 0 if the path is missing.

        `Path.exists` would also report a path that cannot be accessed as missing.
        """
        try:
            return self.path.stat().st_mode
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return 0
            raise

    def get_size(self) -> int:
        return self.path.stat().st_size

    def list_children(self) -> list[Self]:
        return list(map(type(self), sorted(self.path.iterdir()))) if self.is_directory() else []

    def list_files(self) -> list[Self]:
        # Unlike rglob, this follows symlinks to directories, except those that would form a cycle.
        entries = (
            child for child in self.list_children() if not (child.path.is_symlink() and child.contains(self))
        )
        return [file for child in entries for file in ([child] if child.is_file() else child.list_files())]

    def remove(self) -> None:
        if self.path.is_dir() and not self.path.is_symlink():
            shutil.rmtree(self.path)
        else:
            self.path.unlink(missing_ok=True)

    def open(self) -> IO[bytes]:
        return self.path.open("rb")

    def write_bytes(self, content: bytes) -> None:
        with self.open_atomic() as file:
            file.write(content)

    @contextmanager
    def open_atomic(self) -> Iterator[IO[bytes]]:
        with self._replace_atomically() as temporary, temporary.open("wb") as file:
            yield file

    def write_files(self, files: FileContents) -> None:
        with self._replace_atomically() as temporary:
            temporary.mkdir()
            write_local_files(files, temporary)

    def read_versioned(self) -> tuple[bytes, str] | None:
        try:
            content = self.read_bytes()
        except FileNotFoundError:
            return None
        return content, hashlib.sha256(content).hexdigest()

    def compare_and_swap(self, content: bytes, version: str | None) -> bool:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._get_hidden_sibling("lock").path.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            current = self.read_versioned()
            if is_expected := (current and current[1]) == version:
                self.write_bytes(content)
            return is_expected

    def download_to_local(self) -> AbstractContextManager[Path]:
        return nullcontext(self.path)

    def synced_directory(self) -> AbstractContextManager[Path]:
        self.path.mkdir(parents=True, exist_ok=True)
        return nullcontext(self.path)

    def _open_parquet(self) -> AbstractContextManager["pq.ParquetFile"]:
        import pyarrow.parquet as pq

        return pq.ParquetFile(self.path)

    def _get_file_versions(self) -> dict[Self, tuple[int, int]]:
        statuses = {file: file.path.stat() for file in self.list_files()}
        return {file: (status.st_ino, status.st_mtime_ns) for file, status in statuses.items()}

    def _compute_file_digest(self) -> bytes:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    @contextmanager
    def _acquire_lock(self, busy_message: str) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                fcntl.flock(stack.enter_context(self.path.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise LockHeldError(f"{busy_message} Wait for it.") from error
            except OSError as error:
                raise UserError(f"Cannot write to {self.parent}: {error.strerror}.") from error
            yield

    @contextmanager
    def _replace_atomically(self) -> Iterator[Path]:
        """Yield a temporary path that is renamed to this one if the block raises no exception."""
        temporary, previous = (self._get_hidden_sibling(secrets.token_hex(4)) for _ in range(2))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary.path
            if self.path.is_dir() and temporary.is_directory():
                self.path.rename(previous.path)
            temporary.path.replace(self.path)
        finally:
            temporary.remove()
        previous.remove()

    def _get_hidden_sibling(self, suffix: str) -> Self:
        return self.parent / f".{self.name}.{suffix}"

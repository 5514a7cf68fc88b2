"""Log directories on a store that cannot append. Files are written locally and uploaded as they grow."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from xf2t.errors import ServiceUnavailableError
from xf2t.storage.base import StoragePath, materialize_files
from xf2t.storage.local import LocalPath
from xf2t.storage.periodic import run_periodically

_SYNC_INTERVAL_SECONDS = 15


@contextmanager
def mirror_directory(remote: StoragePath) -> Iterator[Path]:
    """Yield a local copy of `remote`. Changed files are uploaded periodically and at the end."""
    with materialize_files(remote.read_files()) as directory:
        local = LocalPath(directory)
        uploaded_sizes = {file: file.get_size() for file in local.list_files()}

        def upload_changed_files() -> None:
            for file in local.list_files():
                if (size := file.get_size()) != uploaded_sizes.get(file):
                    (remote / file.relative_to(local)).write_bytes(file.read_bytes())
                    uploaded_sizes[file] = size

        try:
            with run_periodically(upload_changed_files, _SYNC_INTERVAL_SECONDS):
                yield directory
        finally:
            with suppress(ServiceUnavailableError):  # A failed log upload must not mask the result.
                upload_changed_files()

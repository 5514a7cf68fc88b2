"""A file-like interface to byte streams that can be read only once, such as standard input."""

import io
from collections.abc import Iterator
from functools import partial
from tempfile import NamedTemporaryFile
from typing import IO, Any, Self

from xf2t.storage import resolve_path
from xf2t.storage.base import StoragePath

_MAX_BUFFERED_BYTES = 16 << 20
_SEEKABLE_FORMAT_SIGNATURES = (b"PAR1", b"PK\x03\x04")


class Pipe:
    """A stream of byte chunks that can be opened more than once.

    The first `_MAX_BUFFERED_BYTES` are copied to a temporary file, so that format detection can run before
    the real read. `materialize` copies everything.
    """

    is_local = True

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._buffer_file = NamedTemporaryFile(prefix="xf2t-")  # noqa: SIM115 (closed with this object)
        self._buffered_bytes = self._consumed_bytes = 0

    @classmethod
    def from_stream(cls, stream: Any) -> Self:
        """Return a pipe over the buffered binary `stream`."""
        return cls(iter(partial(stream.read1, 1 << 16), b""))

    def open(self) -> IO[bytes]:
        """Return a reader at position 0.

        Parquet and zip content needs seeking, so it is materialized first.
        """
        stream = io.BufferedReader(_PipeReader(self), 1 << 16)
        return self.materialize().open() if stream.peek().startswith(_SEEKABLE_FORMAT_SIGNATURES) else stream

    def materialize(self) -> StoragePath:
        """Read the rest of the stream, and return the path of a temporary file that holds all of it."""
        self._check_fully_buffered()
        for chunk in self._chunks:
            self._consume(chunk, should_buffer=True)
        return resolve_path(self._buffer_file.name)

    def read_chunk(self, position: int) -> bytes:
        """Return the next bytes from `position`, or b"" at the end.

        Raise `OSError` if they were discarded.
        """
        if position < self._buffered_bytes:
            self._buffer_file.seek(position)
            return self._buffer_file.read(1 << 16)
        if position < self._consumed_bytes:
            self._check_fully_buffered()
        chunk = next(self._chunks, b"")
        self._consume(chunk, should_buffer=self._consumed_bytes < _MAX_BUFFERED_BYTES)
        return chunk

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as the path of the materialized file, which any process on this node can open."""
        return resolve_path, (str(self.materialize()),)

    def _consume(self, chunk: bytes, should_buffer: bool) -> None:
        self._consumed_bytes += len(chunk)
        if should_buffer:
            self._buffer_file.seek(self._buffered_bytes)
            self._buffered_bytes += self._buffer_file.write(chunk)
            self._buffer_file.flush()

    def _check_fully_buffered(self) -> None:
        if self._buffered_bytes < self._consumed_bytes:
            raise OSError(
                f"a pipe of over {_MAX_BUFFERED_BYTES:,} bytes can be read only once. Save it to a file."
            )


class _PipeReader(io.RawIOBase):
    """A raw reader with its own position in a `Pipe`."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe, self._position, self._pending = pipe, 0, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        pending = self._pending or memoryview(self._pipe.read_chunk(self._position))
        size = min(len(buffer), len(pending))
        buffer[:size], self._pending = pending[:size], pending[size:]
        self._position += size
        return size

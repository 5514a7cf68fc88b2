"""A lease built on conditional writes. The holder keeps rewriting a file, so clocks may differ."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock

from xf2t.errors import LockHeldError, ServiceUnavailableError
from xf2t.storage.base import StoragePath
from xf2t.storage.periodic import run_periodically

RENEWAL_INTERVAL_SECONDS = 2.0
LEASE_TIMEOUT_SECONDS = 20.0
_RELEASED = b"free"
_HELD_LEASES: list["_Lease"] = []


@contextmanager
def hold_lease(file: StoragePath, busy_message: str) -> Iterator[None]:
    """Hold a lease on the directory of `file`. Raise `LockHeldError` with `busy_message` if it is held."""
    lease = _Lease(file, busy_message)
    if not lease.acquire():
        raise LockHeldError(f"{busy_message} Wait for it.")
    _HELD_LEASES.append(lease)
    try:
        with run_periodically(lease.renew, RENEWAL_INTERVAL_SECONDS):
            yield
    finally:
        _HELD_LEASES.remove(lease)
        with suppress(ServiceUnavailableError):  # The lease then expires.
            lease.write_if_held(_RELEASED)


def confirm_lease(target: StoragePath) -> None:
    """Renew any lease that covers `target` and is about to expire. Call this before each write.

    A process that was paused or disconnected may have lost its lease, in which case this raises
    `LockHeldError`.
    """
    for lease in _HELD_LEASES:
        is_covered = lease.file.parent.contains(target) and target != lease.file
        if is_covered and time.time() - lease.renewal_time > LEASE_TIMEOUT_SECONDS / 2:
            lease.renew()


class _Lease:
    def __init__(self, file: StoragePath, busy_message: str) -> None:
        self.file, self._busy_message = file, busy_message
        self.renewal_time = time.time()  # Unlike the monotonic clock, this advances during suspend.
        self._holder_id, self._write_lock = secrets.token_hex(8).encode(), Lock()

    def acquire(self) -> bool:
        """Try to acquire the lease, and return whether it succeeded.

        A lease file that stays unchanged for `LEASE_TIMEOUT_SECONDS` belongs to a dead holder.
        """
        stored = self.file.read_versioned()
        if stored and stored[0] != _RELEASED:
            deadline = time.monotonic() + LEASE_TIMEOUT_SECONDS
            while time.monotonic() < deadline:
                time.sleep(RENEWAL_INTERVAL_SECONDS / 2)
                if (current := self.file.read_versioned()) != stored:
                    return (current is None or current[0] == _RELEASED) and self.acquire()
        return self.file.compare_and_swap(self._create_token(), stored[1] if stored else None)

    def renew(self) -> None:
        """Write a new token. Raise `LockHeldError` if another process has taken the lease over."""
        start_time = time.time()
        if not self.write_if_held(self._create_token()):
            self.renewal_time = 0
            raise LockHeldError(f"{self._busy_message} It took over while this one was unreachable.")
        self.renewal_time = start_time

    def write_if_held(self, content: bytes) -> bool:
        """Write `content` if this process still holds the lease, and return whether it did."""
        with self._write_lock:
            stored_content, version = self.file.read_versioned() or (_RELEASED, None)
            return stored_content.startswith(self._holder_id) and self.file.compare_and_swap(content, version)

    def _create_token(self) -> bytes:
        """Return the holder's id followed by a nonce, so that every renewal changes the file."""
        return self._holder_id + secrets.token_hex(4).encode()

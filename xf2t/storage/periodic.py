"""A periodic background task."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from xf2t.errors import UserError


@contextmanager
def run_periodically(task: Callable[[], None], interval_seconds: float) -> Iterator[None]:
    """Call `task` every `interval_seconds` in a background thread until the block ends.

    A `UserError` is ignored, because the foreground work will encounter the same error.
    """
    stop_event = Event()

    def run_until_stopped() -> None:
        while not stop_event.wait(interval_seconds):
            with suppress(UserError):
                task()

    thread = Thread(target=run_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()

"""The session of a long-running command: its cluster, its progress display and its log file."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from xf2t.distributed.cluster import Cluster
from xf2t.errors import UserError
from xf2t.storage.base import StoragePath

_STATUS_INTERVAL_SECONDS = 20


class ProgressDisplay:
    """Shows a live progress bar if `stream` is a terminal, and periodic status lines otherwise."""

    def __init__(self, stream: TextIO) -> None:
        self._console = Console(file=stream, highlight=False, markup=False, emoji=False, soft_wrap=True)
        self._progress = Progress(
            TextColumn("{task.description}", style="bold"),
            BarColumn(bar_width=24),
            TimeElapsedColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            refresh_per_second=2,
            speed_estimate_period=120,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._last_message_time = time.monotonic()

    def print_message(self, message: str) -> None:
        """Print `message` on a separate line, above the progress bar if there is one."""
        self._console.print(message)
        self._last_message_time = time.monotonic()

    @contextmanager
    def track_stage(self, name: str) -> Iterator[None]:
        """Show the progress of the stage `name` within the block, and print its duration on success."""
        start_time = time.monotonic()
        task_id = self._progress.add_task(name, total=None, status="")
        with self._progress if self._console.is_terminal else nullcontext():
            yield
        self._progress.remove_task(task_id)
        self.print_message(f"{name}: done in {_format_duration(time.monotonic() - start_time)}")

    def update_progress(self, completed: int, total: int, unit: str, note: str = "") -> None:
        """Set the current stage's status to `completed` of `total` `unit`, followed by `note` and an ETA."""
        task = self._progress.tasks[-1]
        self._progress.update(task.id, completed=completed, total=total)
        eta = f"about {_format_duration(task.time_remaining)} left" if task.time_remaining else ""
        status = ", ".join(filter(None, (f"{completed:,} of {total:,} {unit}", note, eta)))
        self._progress.update(task.id, status=status)
        seconds_since_message = time.monotonic() - self._last_message_time
        if not self._console.is_terminal and seconds_since_message > _STATUS_INTERVAL_SECONDS:
            self.print_message(f"{task.description}: {status}")


@dataclass(frozen=True)
class Session:
    """The cluster and the progress display that all stages of a command use."""

    cluster: Cluster
    display: ProgressDisplay


@contextmanager
def open_session(log_path: StoragePath) -> Iterator[Session]:
    """Yield a session whose display writes to stderr, while all other output is appended to `log_path`."""
    if log_path.is_local and "/runtime_resources/working_dir_files/" in str(log_path):
        raise UserError(
            f"The output path {log_path} is in Ray's copy of the working directory, which Ray deletes after "
            "the job. Use an s3:// URI or an absolute path."
        )
    with _redirect_output(log_path) as original_stderr, closing(Cluster()) as cluster:
        display = ProgressDisplay(original_stderr)
        try:
            yield Session(cluster, display)
        except KeyboardInterrupt:
            display.print_message("Stopping. Rerun the command to resume.")
            raise


@contextmanager
def _redirect_output(log_path: StoragePath) -> Iterator[TextIO]:
    """Redirect stdout and stderr to `log_path`, and yield a stream to the original stderr."""
    with ExitStack() as stack:
        log_directory = stack.enter_context(log_path.parent.synced_directory())
        log_file = stack.enter_context((log_directory / log_path.name).open("a"))
        original_stderr = stack.enter_context(os.fdopen(os.dup(2), "w", errors="replace"))
        # The file descriptors are redirected, and not only `sys.stdout`, because native code prints too.
        for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
            stream.flush()
            saved_descriptor = os.dup(descriptor)
            stack.callback(os.close, saved_descriptor)
            stack.callback(os.dup2, saved_descriptor, descriptor)
            stack.callback(stream.flush)
            os.dup2(log_file.fileno(), descriptor)
        yield original_stderr


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))

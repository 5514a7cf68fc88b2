"""The Typer application: command registration, the entry point and exit statuses."""

import os
import select
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from xf2t.cli import data, evaluation, generation, jobs
from xf2t.errors import UserError
from xf2t.runtime.garbage_collection import raise_gc_threshold

# An option takes one value, so the rest of `--references A B C` is parsed as extra arguments.
_ALLOW_EXTRA_ARGUMENTS = {"allow_extra_args": True}


class _CommandGroup(TyperGroup):
    """A command group that handles `BrokenPipeError`."""

    def invoke(self, ctx: Any) -> None:
        """Run the command. It succeeds if the reader of stdout closes the pipe early, as `head` does."""
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError as error:
            if not _is_stdout_closed():
                # Typer would suppress a BrokenPipeError.
                raise RuntimeError("Broken pipe on a connection other than stdout.") from error
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _is_stdout_closed() -> bool:
    """Return whether stdout is a pipe that its reader has closed."""
    poller = select.poll()
    poller.register(sys.stdout, select.POLLERR | select.POLLHUP)
    return bool(poller.poll(0))


app = typer.Typer(
    cls=_CommandGroup,
    help="Generate grounded text in English and 11 Indian languages from English facts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("demo")(jobs.run_demo)
app.command("show")(data.show_records)
app.command("prepare")(data.prepare_records)
app.command("generate")(generation.generate_texts)
app.command("run")(jobs.run_job)
app.command("tune")(jobs.run_sweep)
app.command("evaluate", context_settings=_ALLOW_EXTRA_ARGUMENTS)(evaluation.evaluate_outputs)
app.command("compare", context_settings=_ALLOW_EXTRA_ARGUMENTS)(evaluation.compare_outputs)
app.command("report")(jobs.write_report)
app.command("nights")(jobs.list_snapshots)


def main() -> None:
    """Run the command line. A `UserError` prints its message and exits with its status, with no traceback."""
    raise_gc_threshold()
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        app(prog_name="xf2t")
    except UserError as error:
        print(f"xf2t: {error}", file=sys.stderr)
        sys.exit(error.exit_status)

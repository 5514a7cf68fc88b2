"""Exceptions that the CLI reports without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """An invalid command, job file or input. The message says what to change."""

    exit_status = 2


class LockHeldError(UserError):
    """Another process holds the lock on the output directory."""

    exit_status = 4


class ServiceUnavailableError(UserError):
    """A service stayed unreachable. The input is valid, and the same command may succeed later."""

    exit_status = 1


def format_suggestion(value: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the choice closest to `value`, or lists all `choices` if none is close."""
    options = list(choices)
    matches = get_close_matches(value, options, n=1)
    return f"Did you mean '{matches[0]}'?" if matches else f"Choose from: {', '.join(options)}."

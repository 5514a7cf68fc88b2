"""The `xf2t` command line."""

from xf2t.cli.app import main

__all__ = ["main"]

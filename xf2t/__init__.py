"""Generate grounded text in English and 11 Indian languages from English facts.

Each public name is imported lazily on first access, so `import xf2t` loads no other module.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xf2t.api.data import prepare, read
    from xf2t.api.evaluation import compare, evaluate
    from xf2t.api.generation import TextModel, load, save
    from xf2t.api.jobs import Finished, run, tune, write_report
    from xf2t.data.records import Example, Fact, Flag, Output, Sentence
    from xf2t.errors import UserError

__all__ = [
    "Example",
    "Fact",
    "Finished",
    "Flag",
    "Output",
    "Sentence",
    "TextModel",
    "UserError",
    "compare",
    "evaluate",
    "load",
    "prepare",
    "read",
    "run",
    "save",
    "tune",
    "write_report",
]
# Searched in this order, which is that of increasing import time.
_EXPORTING_MODULES = ("errors", "data.records", "api.data", "api.jobs", "api.generation", "api.evaluation")


def __getattr__(name: str) -> object:
    for module_name in _EXPORTING_MODULES if name in __all__ else ():
        if name in (namespace := vars(import_module(f"xf2t.{module_name}"))):
            return namespace[name]
    raise AttributeError(f"module 'xf2t' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__

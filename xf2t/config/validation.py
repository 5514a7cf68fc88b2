"""Validation of nested values against a config class, with a one-line message for each error."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from xf2t.config.base import BaseConfig
from xf2t.config.tune import DIMENSION_TAGS
from xf2t.errors import UserError, format_suggestion


def validate_config[Config: BaseConfig](config_class: type[Config], values: dict[str, Any]) -> Config:
    """Return `values` as a `config_class` instance, or raise a `UserError` with a line for each error."""
    try:
        return config_class.model_validate(values)
    except ValidationError as error:
        # Pydantic also reports a list whose items are all invalid as too short, which is redundant.
        errors = [item for item in error.errors() if not (item["type"] == "too_short" and item["input"])]
        raise UserError("\n".join(_format_error(config_class, item) for item in errors)) from error


def iter_config_fields(config_class: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield (dotted key, field) for every field of `config_class` and of its nested sections."""
    for name, field in config_class.model_fields.items():
        yield prefix + name, field
        for field_type in (field.annotation, *get_args(field.annotation)):
            if isinstance(field_type, type) and issubclass(field_type, BaseModel):
                yield from iter_config_fields(field_type, f"{prefix}{name}.")


def _format_error(config_class: type[BaseConfig], error: ErrorDetails) -> str:
    """Return a one-line message for the pydantic `error` that names the dotted key and suggests a fix."""
    key = ".".join(name for name in error["loc"] if isinstance(name, str) and name not in DIMENSION_TAGS)
    match error["type"]:
        case "extra_forbidden":
            return f"Unknown setting '{key}'. {_suggest_key(config_class, key)}"
        case "missing":
            return f"'{key}' is not set. Add {key}=... to the command, or `{key}:` to the job file."
        case "literal_error":
            choices = re.split(", | or ", error["ctx"]["expected"].replace("'", ""))
            return f"{key} cannot be '{error['input']}'. {format_suggestion(str(error['input']), choices)}"
        case "value_error":
            return f"{key or 'The job'}: {error['ctx']['error']}"
        case "model_type":
            return f"'{key}' is a section. Set one of its keys, as in {key}.KEY=VALUE."
    return f"{key} cannot be {error['input']!r}. {error['msg']}."


def _suggest_key(config_class: type[BaseConfig], unknown_key: str) -> str:
    """Return a sentence that suggests the key nearest to `unknown_key`, preferably in the same section."""
    section, _, name = unknown_key.rpartition(".")
    keys = sorted((key for key, _ in iter_config_fields(config_class)), key=lambda key: key.count("."))
    sibling_keys = {key.rpartition(".")[2]: key for key in keys if key.rpartition(".")[0] == section}
    all_keys = {key.rpartition(".")[2]: key for key in reversed(keys)}
    for key_by_name in (sibling_keys, all_keys):
        if matches := get_close_matches(name, key_by_name, n=1, cutoff=0.7):
            return f"Did you mean '{key_by_name[matches[0]]}'?"
    return format_suggestion(unknown_key, sibling_keys.values())

"""The base class and shared field types of all config classes."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from xf2t.storage import resolve_path

PathOrUri = Annotated[str, Field(min_length=1), AfterValidator(lambda name: str(resolve_path(name)))]
"""An `s3://` URI, or a local path, which is resolved against the working directory."""


class BaseConfig(BaseModel):
    """An immutable config that rejects unknown keys. The docstring under a field is its description."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


def declare_added_field(default: Any, **constraints: Any) -> Any:
    """Return a pydantic field that is omitted from dumps while it equals `default`.

    Stage fingerprints hash dumped configs, so a plain new field would invalidate every stored run.
    """
    return Field(default, exclude_if=lambda value: value == default, **constraints)

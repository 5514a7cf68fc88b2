"""The metadata of a model directory, which can be read without importing torch."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from xf2t.config.model import Script
from xf2t.errors import UserError
from xf2t.storage import resolve_path
from xf2t.storage.base import StoragePath
from xf2t.text.languages import find_language

MODEL_FORMAT = 2
METADATA_FILE = "xf2t.json"
GROUNDING_DIRECTORY = "grounding"
"""The subdirectory with the components that check sentences and guide their decoding."""
PLANNER_DIRECTORY = "planner"
"""The subdirectory with the planner, which groups facts into sentences."""

_STORED_KEYS = {
    "output_vocab_size": "writable",
    "uses_coverage_prompt": "prompted",
    "uses_position_prompt": "placed",
}
"""The key in `METADATA_FILE` of each field that is stored under another name."""


class ModelMetadata(BaseModel):
    """The input and output conventions with which a model was trained."""

    model_config = ConfigDict(frozen=True)

    format: int = MODEL_FORMAT
    languages: tuple[str, ...]
    script: Script
    max_length: int
    """The maximum number of tokens generated for one input."""
    output_vocab_size: int | None = None
    """Targets contain only token ids below this, so decoding need not score the others."""
    uses_coverage_prompt: bool = False
    """Whether the training inputs had a coverage control token."""
    uses_position_prompt: bool = False
    """Whether the training inputs marked if a sentence is the first of its paragraph."""

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the metadata in `directory`. Raise `UserError` if it is invalid or has another format."""
        try:
            stored = json.loads((directory / METADATA_FILE).read_bytes())
            if stored["format"] > MODEL_FORMAT:
                raise UserError(f"{directory} has model format {stored['format']}, which needs a newer xf2t.")
            if stored["format"] < MODEL_FORMAT:
                raise UserError(
                    f"{directory} has model format {stored['format']}, and this version reads format "
                    f"{MODEL_FORMAT}. Train the model again."
                )
            field_names = {key: name for name, key in _STORED_KEYS.items()}
            return cls.model_validate({field_names.get(key, key): value for key, value in stored.items()})
        except (OSError, json.JSONDecodeError, KeyError, ValidationError) as error:
            raise UserError(f"{directory / METADATA_FILE} cannot be read: {error}") from error

    def save(self, directory: Path) -> None:
        """Write `METADATA_FILE` in `directory`."""
        stored = {_STORED_KEYS.get(name, name): value for name, value in self.model_dump().items()}
        (directory / METADATA_FILE).write_text(json.dumps(stored, indent=2))


def find_language_models(directory: Path) -> dict[str, Path]:
    """Return the model directory of each language: `directory`, or a subdirectory if trained per language."""
    root = resolve_path(directory)
    model_directories = [directory / file.parent.relative_to(root) for file in _find_metadata_files(root)]
    return {
        language: model_directory
        for model_directory in model_directories
        for language in ModelMetadata.load(model_directory).languages
    }


def require_model(directory: StoragePath) -> StoragePath:
    """Return `directory`, or raise `UserError` if it contains no model. Nothing is downloaded."""
    _find_metadata_files(directory)
    return directory


def require_language(code: str, model_languages: Collection[str]) -> str:
    """Return the language `code`, or raise `UserError` if it is not in `model_languages`."""
    if code not in model_languages:
        name = find_language(code).name
        raise UserError(
            f"The model was not trained on {name} ({code}). It writes {', '.join(model_languages)}."
        )
    return code


def _find_metadata_files(directory: StoragePath) -> list[StoragePath]:
    """Return the metadata file of `directory`, or else those of its per-language subdirectories."""
    if files := directory.glob(METADATA_FILE) or directory.glob(f"??/{METADATA_FILE}"):
        return files
    hint = f" Did you mean {directory / 'model'}?" if (directory / "model").is_directory() else ""
    raise UserError(f"{directory} is not an xf2t model: it holds no {METADATA_FILE}.{hint}")

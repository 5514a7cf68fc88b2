"""The versioned JSON metadata file in the directory of a fitted component, such as a lexicon."""

import json
from pathlib import Path
from typing import Any

from xf2t.errors import UserError

FORMAT_VERSION = 1


def write_metadata(directory: Path, name: str, **fields: object) -> None:
    """Write `fields` and the format version to `directory/{name}.json`, creating `directory` if needed."""
    directory.mkdir(parents=True, exist_ok=True)
    content = json.dumps({"format": FORMAT_VERSION, **fields}, ensure_ascii=False)
    (directory / f"{name}.json").write_text(content, encoding="utf-8")


def read_metadata(directory: Path, name: str) -> dict[str, Any]:
    """Return the fields of `directory/{name}.json`. Raise `UserError` if it is missing or incompatible."""
    path = directory / f"{name}.json"
    if not path.is_file():
        raise UserError(f"{directory} holds no fitted {name}: {path.name} is missing.")
    fields = json.loads(path.read_text(encoding="utf-8"))
    if (version := fields.pop("format")) != FORMAT_VERSION:
        raise UserError(
            f"{path} has format {version}, and this version reads format {FORMAT_VERSION}. Fit it again."
        )
    return fields

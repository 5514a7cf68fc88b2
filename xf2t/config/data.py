"""Config for data I/O: the options for reading inputs, and the output formats."""

from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator

from xf2t.config.base import BaseConfig, PathOrUri
from xf2t.errors import UserError, format_suggestion
from xf2t.text.languages import find_language

OutputFormat = Literal["jsonl", "parquet", "csv", "text"]

FORMAT_SUFFIXES: dict[OutputFormat, str] = {
    "jsonl": ".jsonl",
    "parquet": ".parquet",
    "csv": ".csv",
    "text": ".txt",
}
_UNSUPPORTED_SUFFIXES = (".json", ".ndjson", ".tsv", ".xlsx", ".xls", ".html", ".gz", ".bz2", ".zip")


def _parse_language_code(name: str) -> str:
    """Return the code of the language `name`. Raise `ValueError`, which pydantic reports, if unknown."""
    try:
        return find_language(name).code
    except UserError as error:
        raise ValueError(str(error)) from error


LanguageCode = Annotated[str, AfterValidator(_parse_language_code)]


class ReadingConfig(BaseConfig):
    """Options for parsing input records."""

    language: LanguageCode | None = None
    """The default language, for records that specify none."""
    labels: PathOrUri | None = None
    """A CSV file of `id,label` with English labels for Wikidata ids. They override all other labels."""
    fetch_labels: bool = False
    """Fetch the labels that are missing from an entity file from the Wikidata API."""


DEFAULT_READING_CONFIG = ReadingConfig()


def infer_output_format(path: str, requested_format: OutputFormat | None) -> OutputFormat | None:
    """Return the format that the suffix of `path` implies, or None if `path` names a directory.

    Raise `UserError` if the suffix is unsupported, or if `requested_format` is unknown or contradicts it.
    """
    if requested_format and requested_format not in FORMAT_SUFFIXES:
        suggestion = format_suggestion(requested_format, FORMAT_SUFFIXES)
        raise UserError(f"Unknown format '{requested_format}'. {suggestion}")
    suffix = "" if path.endswith("/") else PurePosixPath(path).suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise UserError(
            f"Unsupported output suffix {suffix}. "
            f"Specify a directory, or a {', '.join(FORMAT_SUFFIXES.values())} file."
        )
    inferred_format = next((name for name, known in FORMAT_SUFFIXES.items() if known == suffix), None)
    if inferred_format and requested_format and inferred_format != requested_format:
        raise UserError(f"format={requested_format}, but the suffix of {path} implies {inferred_format}.")
    return inferred_format

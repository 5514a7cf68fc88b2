"""The API for reading records from files or from memory, and for converting them to Parquet."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import date
from decimal import Decimal
from itertools import groupby
from os import PathLike, fspath
from typing import Any, TypedDict, Unpack

from xf2t.config.data import ReadingConfig
from xf2t.config.validation import validate_config
from xf2t.data.readers.reader import iter_valid_examples
from xf2t.data.records import Example, Fact, Output
from xf2t.data.sources import find_sources
from xf2t.data.writers import example_to_json, fact_to_json, output_to_json
from xf2t.errors import UserError
from xf2t.storage import resolve_path
from xf2t.storage.base import temporary_directory

PathArgument = str | PathLike[str]
"""A local path or an `s3://` URI."""
Input = PathArgument | Mapping[str, Any] | Example | Output
Inputs = Input | Iterable[Input]


class ReadingOptions(TypedDict, total=False):
    """The fields of `ReadingConfig`, as keyword arguments."""

    language: str | None
    labels: PathArgument | None
    fetch_labels: bool


def read(inputs: Inputs, **reading_options: Unpack[ReadingOptions]) -> Iterator[Example]:
    """Yield the valid records of `inputs` in order, then raise a `UserError` that lists any invalid rows."""
    config = create_reading_config(reading_options)
    with materialize_inputs(inputs) as input_names:
        yield from iter_valid_examples(find_sources(input_names, config), config)


def prepare(
    inputs: Inputs,
    out: PathArgument,
    *,
    paragraphs: bool = False,
    skip_bad_rows: bool = False,
    **reading_options: Unpack[ReadingOptions],
) -> int:
    """Write the records of `inputs` as Parquet to the directory `out`, on Ray, and return their number.

    `paragraphs` joins each entity's sentences. An invalid row raises `UserError` unless `skip_bad_rows`.
    """
    from xf2t.config.job import PrepareConfig
    from xf2t.pipeline.standalone import run_prepare_command

    config = PrepareConfig(
        **create_reading_config(reading_options).model_dump(), bad_rows="skip" if skip_bad_rows else "stop"
    )
    with materialize_inputs(inputs) as input_names:
        return run_prepare_command(input_names, resolve_path(out), config, paragraphs)["records"]


def create_reading_config(options: ReadingOptions) -> ReadingConfig:
    """Return `options` as a `ReadingConfig`, or raise `UserError` for an unknown or invalid option."""
    labels = options.get("labels")
    return validate_config(ReadingConfig, {**options, "labels": labels and fspath(labels)})


@contextmanager
def materialize_inputs(inputs: Inputs) -> Iterator[list[str]]:
    """Yield `inputs` as a list of paths, with in-memory records written to temporary JSON Lines files.

    Those records are thus parsed exactly like a file's. In a `UserError`, their file is named "<records>".
    """
    is_single_input = isinstance(inputs, str | PathLike | Mapping) or not isinstance(inputs, Iterable)
    items: Iterable[Any] = [inputs] if is_single_input else inputs  # type: ignore[assignment]
    input_names: list[str] = []
    temporary_paths = []
    with ExitStack() as stack:
        for is_path, group in groupby(items, lambda item: isinstance(item, str | PathLike)):
            if is_path:
                input_names += map(fspath, group)
                continue
            path = stack.enter_context(temporary_directory()) / "records.jsonl"
            with path.open("w") as file:
                file.writelines(f"{json.dumps(item, default=_to_json_value)}\n" for item in group)
            input_names.append(str(path))
            temporary_paths.append(str(path))
        try:
            yield input_names
        except UserError as error:
            for temporary_path in temporary_paths:
                error.args = (str(error).replace(temporary_path, "<records>"),)
            raise


def _to_json_value(value: object) -> object:
    """Return a JSON-serializable equivalent of `value`. This is the `default` hook of `json.dumps`."""
    match value:
        case Example():
            return example_to_json(value)
        case Output():
            return output_to_json(value)
        case Fact():
            return fact_to_json(value)
        case Mapping():
            return dict(value)
        case date() | Decimal():
            return str(value)
    if hasattr(value, "tolist"):  # NumPy scalars and arrays, which occur in the rows of a data frame.
        return value.tolist()
    raise UserError(
        f"A record cannot contain the type {type(value).__name__}. Use strings, numbers, lists and dicts."
    )

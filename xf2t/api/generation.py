"""The API for loading a trained model, generating text and saving the outputs."""

import logging
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from os import fspath
from typing import Unpack

from xf2t.api.data import (
    Inputs,
    PathArgument,
    ReadingOptions,
    create_reading_config,
    materialize_inputs,
    read,
)
from xf2t.config.data import OutputFormat, infer_output_format
from xf2t.config.generation import GenerationConfig, Precision
from xf2t.config.job import Device
from xf2t.config.validation import validate_config
from xf2t.data.readers.reader import iter_valid_examples
from xf2t.data.records import Example, Output
from xf2t.data.writers import contains_outputs, write_outputs
from xf2t.distributed.requests import expand_requests, resolve_languages
from xf2t.errors import UserError
from xf2t.generation.omissions import OmissionCounter
from xf2t.models.metadata import find_language_models, require_model
from xf2t.pipeline.inline import InlineGenerator
from xf2t.storage import resolve_path

Languages = str | Sequence[str] | None
"""Language codes or names, as a list, as "hi,ta" or as "all". None is each record's language, or else all."""


def load(
    model: PathArgument,
    *,
    device: Device = "auto",
    max_facts: int | None = None,
    all_facts: bool = False,
    beams: int | None = None,
    length_penalty: float | None = None,
    confidence: float | None = None,
    promises: bool = True,
    precision: Precision = "auto",
) -> "TextModel":
    """Return a `TextModel` for `model`, the `model/` directory of a run.

    The keywords after `device` are fields of `GenerationConfig`. If `beams`, `length_penalty` or `confidence`
    is None, the value stored with the model applies.
    """
    search_options = {"beams": beams, "length_penalty": length_penalty, "confidence": confidence}
    overrides = {"max_facts": max_facts, "all_facts": all_facts, "promises": promises, "precision": precision}
    search_overrides = {name: value for name, value in search_options.items() if value is not None}
    return TextModel(model, device, {**overrides, **search_overrides})


class TextModel:
    """A trained model, as returned by `load`. Its weights are loaded on first use and then cached."""

    def __init__(self, model: PathArgument, device: Device, overrides: dict[str, object]) -> None:
        self._model_path, self._device, exit_stack = resolve_path(model), device, ExitStack()
        weakref.finalize(self, exit_stack.close)
        self._local_directory = exit_stack.enter_context(require_model(self._model_path).download_to_local())
        self.languages = tuple(find_language_models(self._local_directory))
        stored_config = GenerationConfig.from_model_directory(self._local_directory)
        self.settings = validate_config(GenerationConfig, stored_config.model_dump() | overrides)
        self._generator = InlineGenerator(self._local_directory, self.settings, device)

    def generate(
        self, inputs: Inputs, languages: Languages = None, **reading_options: Unpack[ReadingOptions]
    ) -> list[Output]:
        """Return an output for each record of `inputs` in each of `languages`, in order, without Ray."""
        return list(self.stream(inputs, languages, **reading_options))

    def stream(
        self, inputs: Inputs, languages: Languages = None, **reading_options: Unpack[ReadingOptions]
    ) -> Iterator[Output]:
        """Yield the outputs of `generate` incrementally, with only a few thousand in memory at once."""
        return self._iter_outputs(
            read(inputs, **reading_options), resolve_languages(languages, self.languages)
        )

    def generate_to(
        self,
        out: PathArgument,
        inputs: Inputs,
        languages: Languages = None,
        *,
        format: OutputFormat | None = None,
        **reading_options: Unpack[ReadingOptions],
    ) -> int:
        """Generate the outputs for `inputs` in `languages`, write them to `out`, and return their number.

        If `out` has the suffix of an output format, it is a file, which this process writes. Otherwise it is
        a directory, which Ray actors write resumably in `format` (by default Parquet).
        """
        from xf2t.pipeline.standalone import GenerationRequest, find_disjoint_sources, run_generate_command

        output_path, reading_config = resolve_path(out), create_reading_config(reading_options)
        codes = resolve_languages(languages, self.languages)
        file_format = infer_output_format(
            f"{fspath(out)}/" if output_path.is_directory() else fspath(out), format
        )
        with materialize_inputs(inputs) as input_names:
            sources = find_disjoint_sources(input_names, reading_config, output_path, self._model_path)
            if file_format:
                return save(self._iter_outputs(iter_valid_examples(sources, reading_config), codes), out)
            request = GenerationRequest(self._local_directory, codes, self.settings, format or "parquet")
            manifest = run_generate_command(request, sources, reading_config, self._device, output_path)
        _log_warning(manifest["left_out"])
        return sum(manifest["outputs"].values())

    def _iter_outputs(self, records: Iterable[Example], languages: Sequence[str]) -> Iterator[Output]:
        """Yield the outputs for `records` in `languages`, then log a summary of the omitted facts."""
        omissions = OmissionCounter()
        for output in self._generator.generate(expand_requests(records, languages, self.languages)):
            omissions.add(output)
            yield output
        _log_warning(omissions.format_summary())


def save(outputs: Iterable[Output], file: PathArgument) -> int:
    """Write `outputs` atomically to a .jsonl, .parquet, .csv or .txt `file`, and return their number.

    A non-empty file is overwritten only if it contains unedited xf2t outputs.
    """
    if not (output_format := infer_output_format(fspath(file), None)):
        raise UserError(f"{file} must end in .jsonl, .parquet, .csv or .txt.")
    path = resolve_path(file)
    try:
        if path.is_file() and path.get_size():
            with path.open() as stream:
                if not contains_outputs(stream, output_format):
                    raise UserError(
                        f"{file} exists and may contain user data. Remove it, or choose another name."
                    )
        with path.open_atomic() as stream:
            return write_outputs(outputs, stream, output_format)
    except OSError as error:
        raise UserError(f"Cannot write {file}: {error.strerror or error}.") from error


def _log_warning(message: str | None) -> None:
    """Log `message`, if there is one, to the `xf2t` logger."""
    if message:
        logging.getLogger("xf2t").warning(message)

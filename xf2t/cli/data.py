"""The `show` and `prepare` commands."""

import json
from typing import Annotated

import typer

import xf2t
from xf2t.cli.options import FetchLabelsOption, InputsArgument, LabelsOption, LanguageOption
from xf2t.data.writers import example_to_json


def show_records(
    inputs: InputsArgument,
    language: LanguageOption = None,
    labels: LabelsOption = None,
    fetch_labels: FetchLabelsOption = False,
) -> None:
    """Print the parsed records as JSON Lines."""
    for example in xf2t.read(inputs, language=language, labels=labels, fetch_labels=fetch_labels):
        print(json.dumps(example_to_json(example), ensure_ascii=False))


def prepare_records(
    inputs: InputsArgument,
    out: Annotated[str, typer.Option(metavar="DIR", help="A new directory for the Parquet files.")],
    paragraphs: Annotated[bool, typer.Option("--paragraphs", help="Join each entity's sentences.")] = False,
    skip_bad_rows: Annotated[
        bool, typer.Option("--skip-bad-rows", help="List invalid rows and continue.")
    ] = False,
    language: LanguageOption = None,
    labels: LabelsOption = None,
    fetch_labels: FetchLabelsOption = False,
) -> None:
    """Convert records to Parquet, on Ray."""
    record_count = xf2t.prepare(
        inputs,
        out,
        paragraphs=paragraphs,
        skip_bad_rows=skip_bad_rows,
        language=language,
        labels=labels,
        fetch_labels=fetch_labels,
    )
    print(f"{record_count:,} records in {out}")

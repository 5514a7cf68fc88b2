"""The `generate` command."""

import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import xf2t
from xf2t.cli.options import FetchLabelsOption, InputsArgument, LabelsOption, LanguageOption
from xf2t.config.data import OutputFormat
from xf2t.data.writers import write_outputs
from xf2t.errors import UserError

if TYPE_CHECKING:
    from xf2t.api.data import ReadingOptions


def generate_texts(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A run's model/ directory.")],
    inputs: InputsArgument,
    languages: Annotated[
        str | None,
        typer.Option(
            help="Language codes, as in hi,ta, or all. By default each record's language, or else all."
        ),
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(help="A directory, written resumably on Ray, or a .jsonl, .parquet, .csv or .txt file."),
    ] = None,
    format: Annotated[
        OutputFormat | None, typer.Option(help="By default jsonl, or parquet for a directory.")
    ] = None,
    max_facts: Annotated[
        int | None, typer.Option(min=1, help="The maximum number of facts per record.")
    ] = None,
    all_facts: Annotated[
        bool, typer.Option("--all-facts", help="Express every fact, even if its predicate is unseen.")
    ] = False,
    language: LanguageOption = None,
    labels: LabelsOption = None,
    fetch_labels: FetchLabelsOption = False,
    beams: Annotated[
        int | None, typer.Option(min=1, max=16, help="The number of beams; 1 is greedy search.")
    ] = None,
    length_penalty: Annotated[
        float | None, typer.Option(min=0, max=4, help="Higher values favour longer outputs.")
    ] = None,
    confidence: Annotated[
        float | None, typer.Option(min=0, max=10, help="The log-probability bonus for supported words.")
    ] = None,
    promises: Annotated[
        bool, typer.Option(help="Constrain decoding to the numbers and months in the facts.")
    ] = True,
    precision: Annotated[
        Literal["auto", "fp32", "bf16", "int8"], typer.Option(help="The numeric precision of inference.")
    ] = "auto",
    device: Annotated[
        Literal["auto", "cpu", "gpu"], typer.Option(help="auto uses a GPU if one is available.")
    ] = "auto",
) -> None:
    """Generate text for records."""
    if max_facts and all_facts:
        raise UserError(f"--max-facts {max_facts} and --all-facts contradict each other. Pass one of them.")
    if out is None and format == "parquet" and sys.stdout.isatty():
        raise UserError("--format parquet cannot be written to a terminal. Pass --out, or redirect stdout.")
    text_model = xf2t.load(
        model,
        device=device,
        max_facts=max_facts,
        all_facts=all_facts,
        beams=beams,
        length_penalty=length_penalty,
        confidence=confidence,
        promises=promises,
        precision=precision,
    )
    reading_options: ReadingOptions = {"language": language, "labels": labels, "fetch_labels": fetch_labels}
    if out is None:
        outputs = text_model.stream(inputs, languages, **reading_options)
        write_outputs(_flush_stdout_between(outputs), sys.stdout.buffer, format or "jsonl")
    else:
        text_count = text_model.generate_to(out, inputs, languages, format=format, **reading_options)
        print(f"{text_count:,} texts in {out}")


def _flush_stdout_between[Item](items: Iterable[Item]) -> Iterator[Item]:
    """Yield `items` and flush stdout after each, so that a pipe's reader does not wait for the next one."""
    for item in items:
        yield item
        sys.stdout.flush()

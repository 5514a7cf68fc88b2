"""Typer arguments and options that several commands share."""

from typing import Annotated

import typer

# Paths are strings, since `pathlib.Path` would collapse the slashes of `s3://`.
InputsArgument = Annotated[
    list[str],
    typer.Argument(metavar="INPUT...", help="Files, directories, globs, Wikidata ids, or - for stdin."),
]
OverridesArgument = Annotated[
    list[str] | None, typer.Argument(metavar="KEY=VALUE", help="Config overrides, as in train.steps=100.")
]
LanguageOption = Annotated[
    str | None, typer.Option(help="The default language, for records that specify none.")
]
LabelsOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="English labels for Wikidata ids, as CSV: id,label.")
]
FetchLabelsOption = Annotated[
    bool, typer.Option("--fetch-labels", help="Fetch missing labels from the Wikidata API.")
]

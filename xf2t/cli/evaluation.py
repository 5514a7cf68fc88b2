"""The `evaluate` and `compare` commands."""

from typing import TYPE_CHECKING, Annotated

import typer

import xf2t
from xf2t.cli.formatting import print_comparison, print_json, print_preferences, print_scores
from xf2t.cli.options import FetchLabelsOption, LabelsOption, LanguageOption
from xf2t.errors import UserError

if TYPE_CHECKING:
    from xf2t.api.data import ReadingOptions

ReferencesOption = Annotated[
    list[str] | None,
    typer.Option(metavar="INPUT...", help="The reference records; by default a run's test split."),
]
SimilarityOption = Annotated[
    str | None,
    typer.Option(help="xPARENT's word similarity: a model directory, or a sentence-transformers model."),
]
ThresholdOption = Annotated[
    float | None, typer.Option(help="xPARENT's threshold T, for a similarity that has no calibrated one.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]


def evaluate_outputs(
    context: typer.Context,
    output: Annotated[
        str, typer.Argument(metavar="OUTPUT", help="Output of `generate`, or a run directory.")
    ],
    references: ReferencesOption = None,
    model: Annotated[
        str | None, typer.Option(help="The model that generated OUTPUT, for contamination checks.")
    ] = None,
    similarity: SimilarityOption = None,
    threshold: ThresholdOption = None,
    language: LanguageOption = None,
    labels: LabelsOption = None,
    fetch_labels: FetchLabelsOption = False,
    as_json: JsonOption = False,
) -> None:
    """Score generated text by language. If the records have no text, score only faithfulness."""
    reading_options: ReadingOptions = {"language": language, "labels": labels, "fetch_labels": fetch_labels}
    reference_inputs = [*(references or ()), *context.args]
    metrics = xf2t.evaluate(
        output, reference_inputs, model=model, similarity=similarity, threshold=threshold, **reading_options
    )
    (print_json if as_json else print_scores)(metrics)


def compare_outputs(
    context: typer.Context,
    a: Annotated[str, typer.Argument(metavar="A", help="Output of `generate`, or a run directory.")],
    b: Annotated[str, typer.Argument(metavar="B", help="Another system's output for the same records.")],
    references: ReferencesOption = None,
    similarity: SimilarityOption = None,
    threshold: ThresholdOption = None,
    language: LanguageOption = None,
    labels: LabelsOption = None,
    fetch_labels: FetchLabelsOption = False,
    sheet: Annotated[str | None, typer.Option(help="Write a blind CSV form for human evaluation.")] = None,
    judged: Annotated[list[str] | None, typer.Option(help="An annotated copy of --sheet to read.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare two systems, by paired bootstrap or by human evaluation."""
    from xf2t.api.evaluation import load_outputs, load_references
    from xf2t.pipeline.standalone_evaluation import get_key_path, read_annotations, write_evaluation_form
    from xf2t.storage import resolve_path

    reading_options: ReadingOptions = {"language": language, "labels": labels, "fetch_labels": fetch_labels}
    reference_inputs = [*(references or ()), *context.args]
    if judged:
        if not sheet:
            raise UserError(
                "--judged requires --sheet with the original form's path, to locate its key file."
            )
        preferences = read_annotations(list(map(resolve_path, judged)), resolve_path(sheet))
        (print_json if as_json else print_preferences)(preferences)
    elif sheet:
        outputs_a, outputs_b = load_outputs(a), load_outputs(b)
        records, form_path = load_references(a, reference_inputs, reading_options), resolve_path(sheet)
        pair_count = write_evaluation_form(outputs_a, outputs_b, records, form_path)
        print(f"{pair_count:,} pairs in {sheet}. Do not show {get_key_path(form_path)} to the annotators.")
    else:
        comparison = xf2t.compare(
            a, b, reference_inputs, similarity=similarity, threshold=threshold, **reading_options
        )
        (print_json if as_json else print_comparison)(comparison)

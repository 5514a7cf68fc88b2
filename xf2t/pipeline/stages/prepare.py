"""The `prepare` stage, which parses the corpus and splits it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from xf2t.config.job import JobConfig
from xf2t.corpus.english import build_english_examples
from xf2t.corpus.repair import repair_splits
from xf2t.corpus.splits import adopt_splits, make_splits
from xf2t.data.records import Example
from xf2t.data.schema import examples_from_table, examples_to_table
from xf2t.data.sources import find_sources
from xf2t.distributed.ingest import read_tables
from xf2t.errors import UserError
from xf2t.pipeline.context import StageContext
from xf2t.pipeline.paragraph_splits import split_paragraphs, to_paragraphs, to_sentences, to_training_examples
from xf2t.storage.base import StoragePath
from xf2t.storage.manifest import Summary


def run_prepare_stage(context: StageContext) -> Summary:
    """Read the job's `data`, and write the train, validation and test splits as Parquet files."""
    job, display = context.job, context.session.display
    stage_directory = context.get_stage_directory("prepare")
    examples = _filter_languages(_read_inputs(context, job.data, stage_directory), job)
    if job.splits:
        splits = adopt_splits(examples, _read_inputs(context, job.splits, stage_directory / "splits"))
        excluded_count = len(examples) - len(splits["train"])
    else:
        held_out_fraction = job.prepare.held_out_share
        splits = (
            split_paragraphs(examples, held_out_fraction, job.seed)
            if job.prepare.paragraphs
            else make_splits(examples, held_out_fraction, job.seed, cross_lingual=job.task != "text")
        )
        excluded_count = len(examples) - sum(map(len, splits.values()))
    if job.prepare.train_on_all:
        splits["train"], excluded_count = [replace(example, split="train") for example in examples], 0
        display.print_message("prepare.train_on_all is set, so the metrics are computed on training rows.")
    if excluded_count:
        display.print_message(
            f"Excluded from training: {excluded_count:,} example(s) that are held out, "
            "or are about a held-out entity."
        )
    splits = repair_splits(splits)
    splits["train"] += _create_english_examples(splits["train"], job)

    example_counts = {}
    for split, split_examples in splits.items():
        if job.prepare.paragraphs:
            paragraphs = to_paragraphs(split_examples)
            context.get_split_path(f"paragraphs/{split}").write_table(examples_to_table(paragraphs))
            split_examples = paragraphs if split == "test" else to_training_examples(split_examples, job)
        context.get_split_path(split).write_table(examples_to_table(split_examples))
        example_counts[split] = Counter(example.language for example in split_examples)
    bad_row_count = sum(
        len(path.read_text().splitlines()) for path in stage_directory.glob("**/bad_rows.txt")
    )
    return {"examples": example_counts, "left_out": excluded_count, "bad_rows": bad_row_count}


def _read_inputs(
    context: StageContext, inputs: Sequence[str], errors_directory: StoragePath
) -> list[Example]:
    """Return the valid examples of `inputs`, and list the invalid rows in `errors_directory`."""
    config = context.job.prepare
    sources = find_sources(inputs, config)
    tables = read_tables(sources, config, errors_directory, context.session, requires_text=True)
    return [example for table in tables for example in examples_from_table(table)]


def _filter_languages(examples: list[Example], job: JobConfig) -> list[Example]:
    """Return the `examples` in `job.languages`. Raise `UserError` if one of those languages has none."""
    if (requested_languages := job.languages) is None:
        return examples
    available_languages = {str(example.language) for example in examples}
    if job.prepare.english_share and requested_languages != ("en",):
        available_languages.add("en")
    if missing_languages := [code for code in requested_languages if code not in available_languages]:
        raise UserError(
            f"`languages` includes {', '.join(missing_languages)}, but the data has examples only in "
            f"{', '.join(sorted(available_languages))}."
        )
    return [example for example in examples if example.language in requested_languages]


def _create_english_examples(train_examples: list[Example], job: JobConfig) -> list[Example]:
    """Return English examples made from the translations of `train_examples`, if the job needs any."""
    # They are only for training: machine-translated references would inflate the macro averages.
    needs_english = "en" in (job.languages or ["en"]) and all(
        example.language != "en" for example in train_examples
    )
    fraction = job.prepare.english_share
    return (
        build_english_examples(list(to_sentences(train_examples)), fraction)
        if fraction and needs_english
        else []
    )

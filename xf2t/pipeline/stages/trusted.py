"""The `trusted` stage, which collects the clean examples on which the denoised teacher is fine-tuned."""

from collections import Counter
from collections.abc import Sequence

from xf2t.config.scoring import TrustedTextConfig
from xf2t.data.readers.reader import iter_valid_examples
from xf2t.data.records import Example
from xf2t.data.sampling import sample_groups
from xf2t.data.schema import examples_to_table
from xf2t.data.sources import find_sources
from xf2t.errors import UserError
from xf2t.pipeline.context import StageContext
from xf2t.pipeline.paragraph_splits import to_training_examples
from xf2t.scoring.leakage import TrainingDataIndex
from xf2t.storage.manifest import Summary


def run_trusted_stage(context: StageContext) -> Summary:
    """Write the records of `score.noise.trusted` and any LLM texts, without test entities or sentences."""
    job, display = context.job, context.session.display
    test_examples = context.read_examples("test")
    candidates = list(iter_valid_examples(find_sources(job.score.noise.trusted, job.prepare), job.prepare))
    if invalid := next((example for example in candidates if not (example.text and example.language)), None):
        raise UserError(f"The trusted record '{invalid.id}' ({invalid.entity}) needs a text and a language.")
    _validate_test_overlap(candidates, test_examples)

    test_index = TrainingDataIndex.from_examples(test_examples)
    languages = context.read_summary("prepare")["examples"]["train"].keys()
    retained_examples = [
        example
        for example in candidates
        if example.language in languages
        and not (test_index.has_entity(example) or test_index.has_sentence(example))
    ]
    if excluded_count := len(candidates) - len(retained_examples):
        display.print_message(
            f"Excluded from the trusted set: {excluded_count:,} record(s) about test entities "
            "or in other languages."
        )
    trusted_examples = to_training_examples(retained_examples, job)
    if llm := job.score.noise.llm:
        trusted_examples += _generate_with_llm(context, llm, trusted_examples, test_index, sorted(languages))

    example_counts = Counter(example.language for example in trusted_examples)
    if missing_languages := ", ".join(sorted(languages - example_counts.keys())):
        message = f"After excluding test entities, the trusted set has no examples in {missing_languages}."
        if not trusted_examples or job.train.languages == "apart":
            raise UserError(message)
        display.print_message(f"{message} Noise scores will be weak there.")
    (context.get_stage_directory("trusted") / "trusted.parquet").write_table(
        examples_to_table(trusted_examples)
    )
    return {"examples": example_counts, "left_out": excluded_count}


def _validate_test_overlap(candidates: Sequence[Example], test_examples: Sequence[Example]) -> None:
    """Raise `UserError` if `candidates` contain more than half of the test texts of any language."""
    # A small overlap is filtered out later. A large one means that the user passed the test split itself.
    candidate_index = TrainingDataIndex.from_examples(candidates)
    test_counts = Counter(example.language for example in test_examples)
    overlap_counts = Counter(
        example.language for example in test_examples if candidate_index.has_sentence(example)
    )
    for language, overlap_count in overlap_counts.items():
        if 2 * overlap_count > test_counts[language]:
            raise UserError(
                f"score.noise.trusted contains {overlap_count:,} of the {test_counts[language]:,} test texts "
                f"in '{language}'. A job cannot trust the split on which it is scored: use other texts, "
                "or set `splits`."
            )


def _generate_with_llm(
    context: StageContext,
    config: TrustedTextConfig,
    demonstrations: Sequence[Example],
    test_index: TrainingDataIndex,
    languages: Sequence[str],
) -> list[Example]:
    """Return up to `config.texts` training examples for each of `languages`, with texts from the LLM.

    Entities in `test_index` are skipped. Few-shot prompts draw on `demonstrations` and on the sample.
    """
    from xf2t.scoring.trusted import generate_trusted_examples  # Only this function needs `openai`.

    sample: list[Example] = []
    for language in languages:
        language_examples = (
            example
            for example in context.stream_examples("train")
            if example.language == language and not test_index.has_entity(example)
        )
        groups = sample_groups(language_examples, lambda example: example.id, lambda _: 1, config.texts)
        sample += (example for [example] in groups)
    return generate_trusted_examples(sample, [*demonstrations, *sample], config)

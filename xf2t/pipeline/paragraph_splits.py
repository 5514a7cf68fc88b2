"""The dataset splits of a paragraph job, and the conversions between sentences and paragraphs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from xf2t.config.job import JobConfig
from xf2t.corpus.paragraphs import join_paragraphs
from xf2t.corpus.splits import get_entity_key, make_splits, split_by_quality
from xf2t.data.records import Example
from xf2t.data.terms import iter_sentence_examples

_HELD_OUT_SPLITS = ("validation", "test")


def split_paragraphs(
    examples: Sequence[Example], held_out_fraction: float, seed: int
) -> dict[str, list[Example]]:
    """Return the examples of each split, with no held-out entity in the train split.

    The corpus's splits are kept if they are by entity. Otherwise entities are reassigned, and those with the
    best paragraphs go to test. `held_out_fraction` and `seed` apply to a split that is still missing.
    """
    if not _is_split_by_entity(examples):
        from xf2t.pipeline.paragraph_quality import compute_quality_scores  # This import takes seconds.

        # As in XLAlign, test sentences are dropped. They were annotated differently, and may be trusted.
        examples = [example for example in examples if example.split != "test"]
        paragraphs = to_paragraphs(examples)
        split_names = split_by_quality(paragraphs, compute_quality_scores(paragraphs).tolist())
        split_by_entity = dict(zip(map(get_entity_key, paragraphs), split_names, strict=True))
        examples = [replace(example, split=split_by_entity[get_entity_key(example)]) for example in examples]
    held_out_entities = {get_entity_key(example) for example in examples if example.split in _HELD_OUT_SPLITS}
    retained_examples = [
        example
        for example in examples
        if example.split in _HELD_OUT_SPLITS or get_entity_key(example) not in held_out_entities
    ]
    return make_splits(retained_examples, held_out_fraction, seed)


def to_training_examples(examples: Sequence[Example], job: JobConfig) -> list[Example]:
    """Return `examples` in the unit that `job` trains on: sentences, paragraphs, or unchanged."""
    # With a planner, the model is trained on sentences, although it is tested on whole paragraphs.
    if job.planner:
        return list(to_sentences(examples))
    return to_paragraphs(examples) if job.prepare.paragraphs else list(examples)


def to_paragraphs(examples: Sequence[Example]) -> list[Example]:
    """Return the paragraphs in `examples`, followed by its sentences joined into paragraphs by entity."""
    sentences = [example for example in examples if not example.sentences]
    return [example for example in examples if example.sentences] + join_paragraphs(sentences)


def to_sentences(examples: Sequence[Example]) -> Iterator[Example]:
    """Yield one example for each sentence of each paragraph in `examples`, and other examples unchanged."""
    for example in examples:
        if not example.sentences:
            yield example
            continue
        translation = example.translation if len(example.sentences) == 1 else None
        for index, sentence in enumerate(iter_sentence_examples(example)):
            position = (example.position or 0) + index
            yield replace(sentence, id=f"{example.id}/{index}", position=position, translation=translation)


def _is_split_by_entity(examples: Sequence[Example]) -> bool:
    """Return whether `examples` have a test split, and each entity is in one split within each language."""
    # An entity that is held out in one language may still be in the train split of another.
    assignments = {
        (example.language, get_entity_key(example), example.split or "train") for example in examples
    }
    has_test_split = any(split == "test" for *_, split in assignments)
    return has_test_split and len(assignments) == len({(language, key) for language, key, _ in assignments})

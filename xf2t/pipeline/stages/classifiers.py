"""The `coverage` and `coherence` stages, which fit and evaluate a classifier, or copy a saved one."""

import io
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from xf2t.config.scoring import ClassifierConfig
from xf2t.corpus.splits import get_entity_key, is_held_out
from xf2t.data.records import Example
from xf2t.data.sampling import sample_groups
from xf2t.data.sources import find_sources
from xf2t.errors import UserError
from xf2t.pipeline.context import StageContext
from xf2t.scoring.classifiers.classifier import Classifier, evaluate_classifier
from xf2t.scoring.classifiers.coherence import COHERENCE_TASK, build_sentence_pairs, read_articles
from xf2t.scoring.classifiers.coverage import COVERAGE_TASK
from xf2t.scoring.classifiers.task import ClassificationTask
from xf2t.scoring.leakage import TrainingDataIndex
from xf2t.similarity.embedders import CORPUS_EMBEDDER, fit_embedder, load_embedder
from xf2t.similarity.matching import WordSimilarity
from xf2t.similarity.serialization import read_metadata
from xf2t.storage import resolve_path
from xf2t.storage.base import FileContents, materialize_files, temporary_directory
from xf2t.storage.manifest import Summary

_HELD_OUT_FRACTION = 0.2


def run_coverage_stage(context: StageContext) -> Summary:
    """Fit the coverage classifier on the corpus's `complete` labels, or copy `score.coverage.saved`."""
    config = context.job.score.coverage
    if config.saved:
        return _copy_classifier(context, COVERAGE_TASK, config.saved)
    if not any(_stream_labeled_sentences(context, "train")):
        raise UserError(
            f"The corpus has no training sentences with the label '{COVERAGE_TASK.label_key}', which the "
            "coverage classifier needs. Run jobs/coverage.yaml on labeled sentences, and set "
            "score.coverage.saved to that run's model directory."
        )
    examples = _stream_labeled_sentences(context, "train", "validation")
    return _fit_classifier(
        context, COVERAGE_TASK, config, examples, _stream_labeled_sentences(context, "test")
    )


def run_coherence_stage(context: StageContext) -> Summary:
    """Fit the coherence classifier on sentence pairs, or copy `score.coherence.saved`.

    The pairs come from `score.coherence.articles`, excluding test entities, or else from the train split.
    """
    config = context.job.score.coherence
    if config.saved:
        return _copy_classifier(context, COHERENCE_TASK, config.saved)
    texts = context.stream_examples("train")
    if config.articles:
        test_index = TrainingDataIndex.from_examples(context.stream_examples("test"))
        sections = _read_article_sections(config.articles)
        texts = (section for section in sections if not test_index.has_entity(section))
    return _fit_classifier(context, COHERENCE_TASK, config, build_sentence_pairs(texts))


def _copy_classifier(context: StageContext, task: ClassificationTask, saved_directory: str) -> Summary:
    """Copy the classifier for `task` from `saved_directory` into the stage's model directory."""
    with resolve_path(saved_directory).download_to_local() as local_directory:
        read_metadata(local_directory, task.name)  # Raises if the directory holds no such classifier.
        context.get_model_directory(task.name).write_files(resolve_path(local_directory).read_files())
    return {"copied_from": saved_directory}


def _fit_classifier(
    context: StageContext,
    task: ClassificationTask,
    config: ClassifierConfig,
    examples: Iterable[Example],
    test_examples: Iterable[Example] = (),
) -> Summary:
    """Fit and save the classifier for `task`, and return its device and its metrics on `test_examples`.

    If there are none, some entities of `examples` are held out. An encoder runs on a GPU worker if the job
    uses GPUs. Otherwise the driver fits the classifier on its CPU.
    """
    job = context.job
    if not (held_out := list(test_examples)):
        sample = _sample_entities(examples, int(config.most_examples / (1 - _HELD_OUT_FRACTION)))
        held_out = [example for example in sample if is_held_out(example, _HELD_OUT_FRACTION, job.seed)]
        examples = [example for example in sample if not is_held_out(example, _HELD_OUT_FRACTION, job.seed)]
    # `Classifier.fit` selects the same sample, so a worker need not receive the other examples.
    train_examples = _sample_entities(examples, config.most_examples)
    if config.fine_tune:
        encoder_path = resolve_path(config.fine_tune)
        input_files = encoder_path.read_files() if encoder_path.is_directory() else {}
    else:
        input_files = context.read_similarity_files(job.score.similarity)
    fit_on_device = partial(_fit_and_evaluate, task, config, train_examples, held_out, input_files)

    uses_encoder = bool(config.fine_tune) or job.score.similarity != CORPUS_EMBEDDER
    if (
        uses_encoder
        and job.device != "cpu"
        and (resources := context.session.cluster.get_worker_resources(1, job.device)).gpus
    ):
        from xf2t.distributed.gpu_task import run_gpu_task  # The CPU path does not import Ray.

        device, (model_files, metrics) = "gpu", run_gpu_task(fit_on_device, resources, "classifier")
    else:
        device, (model_files, metrics) = "cpu", fit_on_device("cpu")
    context.get_model_directory(task.name).write_files(model_files)
    return {"device": device, "held_out": metrics}


def _fit_and_evaluate(
    task: ClassificationTask,
    config: ClassifierConfig,
    train_examples: Sequence[Example],
    test_examples: Sequence[Example],
    input_files: FileContents,
    device: str,
) -> tuple[FileContents, Summary]:
    """Fit a classifier on `device`, and return its saved files and its metrics on `test_examples`.

    `input_files` hold the encoder to fine-tune (none for a hub name), or else the saved word similarity.
    """
    with materialize_files(input_files) as input_directory, temporary_directory() as output_directory:
        embedder = (
            fit_embedder(CORPUS_EMBEDDER, []) if config.fine_tune else load_embedder(input_directory, device)
        )
        if config.fine_tune and input_files:
            config = config.model_copy(update={"fine_tune": str(input_directory)})
        classifier = Classifier.fit(task, train_examples, WordSimilarity(embedder), config, device)
        classifier.save(output_directory)
        metrics = evaluate_classifier(classifier, test_examples).to_json() | {
            "threshold": classifier.threshold
        }
        return resolve_path(output_directory).read_files(), metrics


def _sample_entities(examples: Iterable[Example], max_examples: int) -> list[Example]:
    """Return the examples of a deterministic sample of whole entities, within a budget of `max_examples`."""
    groups = sample_groups(examples, get_entity_key, lambda _: 1, max_examples)
    return [example for group in groups for example in group]


def _stream_labeled_sentences(context: StageContext, *splits: str) -> Iterator[Example]:
    """Yield the single-sentence examples of `splits` that have a coverage label."""
    return (
        example
        for split in splits
        for example in context.stream_examples(split)
        if COVERAGE_TASK.label_key in example.scores and len(example.sentences) <= 1
    )


def _read_article_sections(inputs: Sequence[str]) -> Iterator[Example]:
    for source in find_sources(inputs):
        with source.open() as stream:
            try:
                yield from read_articles(io.TextIOWrapper(stream, encoding="utf-8-sig"))
            except (UserError, UnicodeDecodeError) as error:
                raise UserError(f"{source.name}: {error}") from error

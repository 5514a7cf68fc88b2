"""Scoring speed: each neural scorer against its bare model, NSM against NumPy, and the stage at two sizes."""

import argparse
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch
from harness import DEVICE, BenchmarkResult, create_parser, load_inputs, measure_seconds, print_results

from xf2t.config.job import JobConfig
from xf2t.config.scoring import ClassifierConfig, ScoringConfig
from xf2t.data.records import Example
from xf2t.data.schema import examples_to_table
from xf2t.data.terms import get_fact_terms, is_number, split_terms
from xf2t.distributed.session import open_session
from xf2t.models.bundle import ModelBundle
from xf2t.models.loss import Seq2SeqBatch, compute_sequence_losses
from xf2t.pipeline.context import StageContext
from xf2t.pipeline.stages.score import run_score_stage
from xf2t.scoring.classifiers.classifier import Classifier
from xf2t.scoring.classifiers.coherence import COHERENCE_TASK, build_sentence_pairs
from xf2t.scoring.classifiers.coverage import COVERAGE_TASK
from xf2t.scoring.lexical import MIN_SUPPORT, NGRAM_ORDERS, NSMScorer
from xf2t.scoring.noise import NoiseScorer
from xf2t.scoring.registry import Scorer
from xf2t.similarity.embedders import CORPUS_EMBEDDER, EncoderEmbedder, fit_embedder
from xf2t.similarity.matching import WordSimilarity
from xf2t.storage import resolve_path
from xf2t.storage.base import StoragePath

TimedFunction = Callable[[], object]


def compare_speed(
    name: str,
    native_function: TimedFunction,
    baseline_name: str,
    baseline_function: TimedFunction,
    count: int,
    as_json: bool,
    rounds: int = 2,
) -> None:
    """Time both functions alternately for `rounds` rounds, and print the best rate of each."""
    times = np.array(
        [[measure_seconds(native_function), measure_seconds(baseline_function)] for _ in range(rounds)]
    )
    native_result, baseline_result = (
        BenchmarkResult(n, count / t.min(), t[0] - t.min(), "")
        for n, t in zip((name, baseline_name), times.T, strict=True)
    )
    print_results([native_result], [baseline_result], "examples/s", as_json)


def get_distinct_words(term_lists: Sequence[Sequence[str]]) -> list[str]:
    return sorted({term for term in chain(*term_lists) if not is_number(term)})


def benchmark_encoder_scorers(
    encoder: EncoderEmbedder, corpus: list[Example], count: int, as_json: bool
) -> None:
    """Time the scorers that use `encoder`, from an empty cache. A head's speed does not depend on labels."""
    pairs = list(islice(build_sentence_pairs(corpus), count // 2))
    sentences = [
        replace(example, scores={"complete": float(row % 2)}) for row, example in enumerate(corpus[:count])
    ]
    words = get_distinct_words(
        [split_terms(str(example.text)) + get_fact_terms(example) for example in sentences]
    )
    paired_texts = sorted({sentence.text for pair in pairs for sentence in pair.sentences})
    paired_words = get_distinct_words(
        [*map(split_terms, paired_texts), *(split_terms(pair.entity) for pair in pairs)]
    )

    def clear_cache(classifier: Classifier) -> Scorer:
        head = replace(classifier.predictor, similarity=WordSimilarity(encoder))
        return replace(classifier, predictor=head)

    def embed_words() -> None:
        encoder.embed_words(words)

    def embed_pairs() -> None:
        encoder.embed_words(paired_words), encoder.embed_sentences(paired_texts)

    cached_similarity = WordSimilarity(encoder)
    coverage = Classifier.fit(COVERAGE_TASK, sentences, cached_similarity, ClassifierConfig())
    coherence = Classifier.fit(COHERENCE_TASK, pairs, cached_similarity, ClassifierConfig())
    compare_speed(
        "nsm",
        lambda: NSMScorer(WordSimilarity(encoder))(sentences),
        "bare encoder",
        embed_words,
        count,
        as_json,
    )
    compare_speed(
        "coverage", lambda: clear_cache(coverage)(sentences), "bare encoder", embed_words, count, as_json
    )
    compare_speed(
        "coherence", lambda: clear_cache(coherence)(pairs), "bare encoder", embed_pairs, len(pairs), as_json
    )
    benchmark_cached_nsm(cached_similarity, words, sentences * (2000 // count + 1), as_json)


def benchmark_cached_nsm(
    cached_similarity: WordSimilarity, words: list[str], examples: list[Example], as_json: bool
) -> None:
    """Time NSM against a NumPy loop, with every word's embedding cached."""
    vectors, zero = (
        dict(zip(words, cached_similarity.embed_terms(words), strict=True)),
        np.zeros(cached_similarity.embedder.dimension, np.float32),
    )

    def score_example(example: Example) -> float:
        text, facts = split_terms(str(example.text)), get_fact_terms(example)
        left, right = (np.stack([vectors.get(term, zero) for term in side]) for side in (text, facts))
        best = np.maximum((left @ right.T).max(axis=1), [term in facts for term in text])
        logs = np.log(best.clip(MIN_SUPPORT, 1))
        means = [np.convolve(logs, np.ones(n) / n, "valid") for n in NGRAM_ORDERS if n <= len(logs)]
        return np.exp(np.concatenate(means)).mean()

    def score_examples() -> list[float]:
        return list(map(score_example, examples))

    np.testing.assert_allclose(NSMScorer(cached_similarity)(examples), score_examples(), atol=1e-5)
    compare_speed(
        "nsm, words embedded",
        lambda: NSMScorer(cached_similarity)(examples),
        "NumPy, one by one",
        score_examples,
        len(examples),
        as_json,
        5,
    )


def benchmark_noise(bundle: ModelBundle, examples: list[Example], directory: Path, as_json: bool) -> None:
    """Time the noise scorer against its two bare teachers."""
    bundle.save(directory)
    scorer, pairs = (
        NoiseScorer(directory, directory, str(DEVICE), per_token=False),
        Seq2SeqBatch.from_examples(bundle, examples),
    )
    model = bundle.model.to(DEVICE)

    def run_both_teachers() -> None:
        compute_sequence_losses(model, pairs), compute_sequence_losses(model, pairs)

    compare_speed(
        "noise", lambda: scorer(examples), "bare teachers", run_both_teachers, len(examples), as_json
    )


def benchmark_stage(corpus: list[Example], rows: int, directory: StoragePath) -> None:
    """Time the score stage on Ray for `rows` and ten times `rows`. A first short run warms Ray up."""
    sizes, job = (
        (100, rows, 10 * rows),
        JobConfig(data=("-",), out="-", score=ScoringConfig(similarity=CORPUS_EMBEDDER)),
    )
    with open_session(directory / "ray.log") as session:
        contexts, embedder = (
            [StageContext(job, directory / str(size), session) for size in sizes],
            fit_embedder(CORPUS_EMBEDDER, corpus),
        )
        for size, context in zip(sizes, contexts, strict=True):
            embedder.save((context.root / "ground" / "grounding").path)
            copies = (replace(example, id=str(row)) for row, example in zip(range(size), cycle(corpus)))
            context.get_split_path("train").write_table(examples_to_table(copies))
            context.get_split_path("validation").write_table(examples_to_table(corpus[:10]))
        session.cluster.connect()
        measured = []
        for context in contexts:
            with session.display.track_stage("score"):
                measured.append(
                    measure_time_and_memory(lambda context=context: run_score_stage(context, "length", "nsm"))
                )
    print(f"\n{'the score stage, rows':26}{'seconds':>14}{'driver grows, MB':>25}")
    for size, (time, growth) in zip(sizes[1:], measured[1:], strict=True):
        print(f"{size:<26,}{time:14.1f}{growth / 1e6:25.1f}")


def measure_time_and_memory(function: TimedFunction) -> tuple[float, int]:
    """Return the seconds that `function` takes, and the peak growth of resident memory in bytes."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def sample_memory() -> None:
        while not done.wait(0.05):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=sample_memory, daemon=True).start()
    time = measure_seconds(function)
    done.set()
    return time, max(sizes) - sizes[0]


def main(arguments: argparse.Namespace) -> None:
    bundle, corpus = load_inputs(arguments, 20_000)
    with TemporaryDirectory() as temporary_directory, torch.inference_mode():
        encoder = EncoderEmbedder(arguments.similarity, str(DEVICE))
        benchmark_encoder_scorers(encoder, corpus, arguments.examples, arguments.json)
        benchmark_noise(
            bundle, corpus[: 10 * arguments.examples], Path(temporary_directory, "teacher"), arguments.json
        )
        benchmark_stage(corpus, arguments.rows, resolve_path(temporary_directory))


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--similarity", default=ScoringConfig().similarity, help="the encoder")
    parser.add_argument(
        "--examples", type=int, default=60, help="how many the encoder's scorers are timed on"
    )
    parser.add_argument("--rows", type=int, default=5_000, help="the stage's smaller size")
    main(parser.parse_args())

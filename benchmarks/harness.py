"""Shared parts of the benchmarks: options, the model and inputs under test, timing and the results table."""

import argparse
import json
import multiprocessing
import platform
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import cycle, islice, product
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

import psutil
import torch

from xf2t.config.model import ModelConfig
from xf2t.config.training import TrainConfig
from xf2t.corpus.synthetic import synthetic_corpus
from xf2t.data.readers.reader import read_examples
from xf2t.data.records import Example
from xf2t.models.bundle import ModelBundle
from xf2t.models.factory import create_model
from xf2t.models.t5 import T5, T5Config
from xf2t.models.tokenizer import Tokenizer
from xf2t.training.context import Metrics
from xf2t.training.supervised import train_supervised

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_GPU = DEVICE.type == "cuda"
MT5_SMALL = T5Config(32_000, 512, 6, 1024, 8, 8, tie_word_embeddings=False, scale_decoder_outputs=False)
"""With a vocabulary of the size that trimming to 12 languages leaves."""
FIXED_LENGTH = 40
"""Random weights never end a text, so they are timed at this length."""
_DEFAULT_MODEL_DIRECTORY = Path("runs/benchmark/model")
_REHEARSAL_MODEL_DIRECTORY = Path("runs/benchmark/rehearsal-model")


class BenchmarkResult(NamedTuple):
    """The throughput of one implementation, in the benchmark's unit per second."""

    name: str
    rate: float
    warmup_seconds: float
    note: str
    gigabytes: float | None = None
    """The peak memory of its processes, or of the GPU where one is used."""


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the options that every benchmark takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--model",
        type=Path,
        help=f"a model directory; by default a small one, trained into {_DEFAULT_MODEL_DIRECTORY}",
    )
    parser.add_argument("--data", nargs="+", help="a corpus; by default the synthetic one")
    parser.add_argument("--mt5-small", action="store_true", help="use mT5-small's shape, with random weights")
    parser.add_argument("--json", action="store_true", help="end with the results as a line of JSON")
    parser.set_defaults(rehearse=False)
    return parser


def add_rehearse_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rehearse", action="store_true", help="use tiny sizes, which test the benchmark but measure nothing"
    )


def load_inputs(arguments: argparse.Namespace, count: int) -> tuple[ModelBundle, list[Example]]:
    """Return the model, and `count` examples spread evenly over the corpus, repeated if it has fewer."""
    bundle = ModelBundle.load(ensure_model_directory(arguments))
    corpus = read_examples(arguments.data) if arguments.data else synthetic_corpus()
    examples = [example for example in corpus if example.language in bundle.metadata.languages]
    if arguments.mt5_small:
        scores = dict(bundle.tokenizer.scores)
        unused_tokens = (f"<{''.join(letters)}>" for letters in product(ascii_lowercase.upper(), repeat=4))
        scores |= dict.fromkeys(
            islice(unused_tokens, max(MT5_SMALL.vocab_size - len(bundle.tokenizer), 0)), -100.0
        )
        tokenizer = Tokenizer.from_scores(scores)
        bundle = ModelBundle(
            T5(replace(MT5_SMALL, vocab_size=len(tokenizer))).init_weights(0),
            tokenizer,
            bundle.metadata.model_copy(update={"output_vocab_size": None, "max_length": FIXED_LENGTH}),
            bundle.name_lexicon,
        )
    return bundle, list(islice(cycle(examples[:: max(len(examples) // count, 1)]), count))


def ensure_model_directory(arguments: argparse.Namespace) -> Path:
    """Return the directory of `--model`, or of a small default model, which is trained on first use."""
    directory = arguments.model or (
        _REHEARSAL_MODEL_DIRECTORY if arguments.rehearse else _DEFAULT_MODEL_DIRECTORY
    )
    if not (arguments.model or directory.exists()):
        corpus = synthetic_corpus(40) if arguments.rehearse else synthetic_corpus()
        train_examples, validation = (
            [example for example in corpus if example.split == split] for split in ("train", "validation")
        )
        model_config = ModelConfig(width=192, heads=3, feed_forward=384, encoder_layers=2, decoder_layers=2)
        train_config = TrainConfig(steps=400, batch_tokens=2000, warmup_steps=30, embedding_rate=2e-2)
        if arguments.rehearse:
            model_config = ModelConfig(width=64, heads=1, feed_forward=64, encoder_layers=1, decoder_layers=1)
            train_config = TrainConfig(steps=20, batch_tokens=500, warmup_steps=2, embedding_rate=2e-2)
        bundle = create_model(model_config, train_examples, seed=0)
        train_supervised(bundle, train_examples, validation, train_config, 0, NullTrainingContext())
        bundle.save(directory)
    return directory


class NullTrainingContext:
    """A training context that keeps no checkpoints and logs nothing."""

    device = DEVICE

    def open_last_checkpoint(self) -> nullcontext[None]:
        return nullcontext()

    def save_checkpoint(self, directory: Path, metrics: Metrics) -> None: ...
    def log_metrics(self, step: int, metrics: Metrics) -> None: ...


def pad_sequences(sequences: list[list[int]], padding_value: int = 0) -> torch.Tensor:
    """Return `sequences` as a [batch, max_length] tensor, padded with `padding_value`."""
    return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, sequences)), True, padding_value)


def get_synchronized_time() -> float:
    """Return `time.perf_counter()` after all queued GPU work has finished."""
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall-clock seconds that `function` takes."""
    start = get_synchronized_time()
    function()
    return get_synchronized_time() - start


def run_in_subprocess[ReturnValue](
    function: Callable[..., ReturnValue], *arguments: object
) -> tuple[ReturnValue, float]:
    """Return `function(*arguments)` from a new process, and that process's peak memory in gigabytes.

    A new process keeps one implementation from inheriting another's caches and threads.
    """
    before = _get_used_memory_bytes() if ON_GPU else 0
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        future, peak = pool.submit(function, *arguments), before
        while wait([future], timeout=1).not_done:
            with suppress(psutil.Error):
                peak = max(peak, _get_used_memory_bytes())
    return future.result(), (peak - before) / 1e9


def _get_used_memory_bytes() -> int:
    if ON_GPU:
        free, total = torch.cuda.mem_get_info()
        return total - free
    return sum(process.memory_full_info().pss for process in psutil.Process().children(recursive=True))


def run_benchmark(measure: Callable[..., BenchmarkResult], *arguments: object) -> BenchmarkResult:
    """Run `measure(*arguments)` in a new process, and return its result with the peak memory."""
    result, gigabytes = run_in_subprocess(measure, *arguments)
    # The table comes last, so without this line a later failure or timeout would lose the measurement.
    print(f"{result.name}: {result.rate:,.1f} a second, {result.note}", file=sys.stderr, flush=True)
    return result._replace(gigabytes=gigabytes)


def print_results(
    native_results: list[BenchmarkResult], baseline_results: list[BenchmarkResult], unit: str, as_json: bool
) -> None:
    """Print the results as a table. Ratios compare with `native_results[0]`, the default configuration."""
    default_result, results = native_results[0], native_results + baseline_results
    hardware = (
        torch.cuda.get_device_name() if ON_GPU else f"{torch.get_num_threads()} {platform.machine()} cores"
    )
    print(f"\n{hardware}, torch {torch.__version__}")
    print(f"{'':26}{unit:>14}{'ours / this':>13}{'warm-up, s':>12}{'peak GB':>9}")
    for name, rate, warmup_seconds, note, gigabytes in results:
        memory = f"{gigabytes:.2f}" if gigabytes else ""
        print(
            f"{name:26}{rate:14,.1f}{default_result.rate / rate:13.2f}"
            f"{warmup_seconds:12.1f}{memory:>9}  {note}"
        )
    if as_json:
        ratio = default_result.rate / max(baseline.rate for baseline in baseline_results)
        rows = [result._asdict() for result in results]
        print(json.dumps({"hardware": hardware, "unit": unit, "results": rows, "ratio": round(ratio, 3)}))

"""Beam search against CTranslate2 and transformers, on the same weights and token ids."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from harness import (
    DEVICE,
    ON_GPU,
    BenchmarkResult,
    add_rehearse_option,
    create_parser,
    ensure_model_directory,
    load_inputs,
    measure_seconds,
    pad_sequences,
    print_results,
    run_benchmark,
    run_in_subprocess,
)

from xf2t.config.generation import DecodingConfig
from xf2t.data.records import Example
from xf2t.decoding.engine import BatchedBeamSearch
from xf2t.decoding.glossary import Glossary
from xf2t.generation.generator import create_processors
from xf2t.models.bundle import ModelBundle
from xf2t.models.hf_conversion import save_hf_checkpoint
from xf2t.models.t5 import EOS_ID, T5
from xf2t.models.tokenizer import Tokenizer
from xf2t.runtime.device import select_inference_dtype
from xf2t.runtime.packing import TokenSequences
from xf2t.similarity.embedders import CORPUS_EMBEDDER, fit_embedder
from xf2t.similarity.matching import WordSimilarity

HAS_CTRANSLATE2 = find_spec("ctranslate2") is not None
MT5_VOCABULARY = 250_112
PASSES = 3
"""Timed passes for each implementation, which cycle through its variants. The fastest counts."""

TokenIds = list[list[int]]
Decode = Callable[[TokenIds], TokenIds]


@dataclass
class DecodeBenchmark:
    """The model and inputs of the benchmark, with one method to measure each implementation."""

    directory: Path
    examples: list[Example]
    sources: TokenIds
    config: DecodingConfig
    max_length: int
    has_fixed_length: bool
    """Whether every output is forced to `max_length` tokens."""

    def measure_xf2t(
        self, name: str, overrides: dict[str, object], long_job: bool = False
    ) -> BenchmarkResult:
        """Measure xf2t with `overrides` of the decoding settings. With `long_job`, a GPU compiles its
        kernels.
        """
        bundle, config = ModelBundle.load(self.directory), self.config.model_copy(update=overrides)
        glossary = None
        if config.confidence:
            glossary = Glossary.fit(
                self.examples, WordSimilarity(fit_embedder(CORPUS_EMBEDDER, self.examples))
            )
        dtype = select_inference_dtype(config.precision, DEVICE)
        model = bundle.model.prepare_for_inference(DEVICE, dtype, bundle.metadata.output_vocab_size)
        banned_token_ids, processor_factory = (
            bundle.banned_token_ids + [EOS_ID] * self.has_fixed_length,
            partial(create_processors, bundle, glossary, config),
        )
        search = BatchedBeamSearch(model, config, self.max_length, banned_token_ids, processor_factory)
        search.estimated_flops = math.inf if long_job else 0
        return self._measure_best_variant(
            name, {str(dtype): lambda sources: search(TokenSequences.from_lists(sources), self.examples)}
        )

    def convert_for_baselines(self) -> None:
        """Convert the model. At mT5-small's shape, transformers gets mT5's full vocabulary."""
        if HAS_CTRANSLATE2:
            from ctranslate2.converters import TransformersConverter

            TransformersConverter(str(self.directory)).convert(str(self.directory / "ctranslate2"))
        if self.has_fixed_length:
            shape = replace(ModelBundle.load(self.directory).model.config, vocab_size=MT5_VOCABULARY)
            (self.directory / "whole").mkdir()
            save_hf_checkpoint(T5(shape).init_weights(0), self.directory / "whole")

    def measure_ctranslate2(self) -> BenchmarkResult:
        from ctranslate2 import Translator

        tokens = Tokenizer.load(self.directory).tokens
        ids, precision = {token: index for index, token in enumerate(tokens)}, _get_baseline_precision("int8")
        # It is fastest with several batches at once: one per CPU core, or one per CUDA stream.
        worker_count = 4 if ON_GPU else torch.get_num_threads()
        translator = Translator(
            str(self.directory / "ctranslate2"),
            DEVICE.type,
            compute_type=precision,
            inter_threads=worker_count,
            intra_threads=1,
        )

        def decode(batch_size: int, sources: TokenIds) -> TokenIds:
            results = translator.translate_batch(
                [[tokens[token] for token in source] for source in sources],
                beam_size=self.config.beams,
                length_penalty=self.config.length_penalty,
                max_batch_size=batch_size,
                max_decoding_length=self.max_length,
                min_decoding_length=self.max_length if self.has_fixed_length else 1,
            )
            return [[ids[token] for token in result.hypotheses[0]] for result in results]

        sizes = (256, 512, 1024) if ON_GPU else (16, 32, 64)
        variants = {
            f"{worker_count} batches of {batch_size}": partial(decode, batch_size) for batch_size in sizes
        }
        return self._measure_best_variant(f"CTranslate2 {precision}", variants, stride=2 if ON_GPU else 1)

    def measure_transformers(self) -> BenchmarkResult:
        from transformers import AutoModelForSeq2SeqLM

        directory, precision = (
            self.directory / "whole" if self.has_fixed_length else self.directory,
            _get_baseline_precision("float32"),
        )
        generate = partial(
            AutoModelForSeq2SeqLM.from_pretrained(directory, dtype=precision).to(DEVICE).generate,
            num_beams=self.config.beams,
            length_penalty=self.config.length_penalty,
            max_new_tokens=self.max_length,
            min_new_tokens=self.max_length * self.has_fixed_length,
        )

        def decode(batch_size: int, sources: TokenIds) -> TokenIds:
            outputs, sorted_sources = [], sorted(sources, key=len)
            for start in range(0, len(sorted_sources), batch_size):
                batch = pad_sequences(sorted_sources[start : start + batch_size]).to(DEVICE)
                outputs += generate(batch, attention_mask=batch > 0).tolist()
            return [[token for token in text if token > EOS_ID] for text in outputs]

        sizes = (256, 512, 1024) if ON_GPU else (8,) if self.has_fixed_length else (8, 32)
        variants = {f"batches of {batch_size}": partial(decode, batch_size) for batch_size in sizes}
        return self._measure_best_variant(
            f"transformers {precision}", variants, stride=16 if ON_GPU or self.has_fixed_length else 32
        )

    def _measure_best_variant(
        self, name: str, variants: dict[str, Decode], stride: int = 1
    ) -> BenchmarkResult:
        """Return the rate of the fastest of `variants` on every `stride`-th input, after one warm-up pass."""
        sources, outputs = self.sources[::stride], []
        warmup_seconds = measure_seconds(lambda: outputs.extend(next(iter(variants.values()))(sources)))
        passes = islice(cycle(variants.items()), PASSES)
        elapsed, best = min((measure_seconds(partial(decode, sources)), label) for label, decode in passes)
        note = f"{len(sources):,} inputs, {best}, {np.mean([len(text) for text in outputs]):.1f} tokens out"
        return BenchmarkResult(name, len(sources) / elapsed, warmup_seconds, note)


def _get_baseline_precision(cpu_precision: str) -> str:
    """Return the baselines' dtype name: xf2t's own on a GPU, and otherwise `cpu_precision`."""
    return str(select_inference_dtype("auto", DEVICE)).removeprefix("torch.") if ON_GPU else cpu_precision


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--inputs", type=int, help="how many inputs to decode")
    add_rehearse_option(parser)
    arguments = parser.parse_args()
    has_fixed_length = arguments.mt5_small
    input_count = 2 if arguments.rehearse else 32_768 if ON_GPU else 128 if has_fixed_length else 2000
    bundle, examples = load_inputs(arguments, arguments.inputs or input_count)
    sources = [bundle.example_encoder.encode_source(example, bundle.get_prompts(0)) for example in examples]
    # The decoding constraints would end a fixed-length output early.
    config = DecodingConfig.from_model_directory(
        ensure_model_directory(arguments), beams=4, promises=not has_fixed_length
    )
    variants = {
        "xf2t, no promises": {"promises": False, "confidence": 0},
        "xf2t, no margin": {"margin": math.inf},
        "xf2t, with confidence": {"confidence": 0.5},
    }
    with TemporaryDirectory() as directory:
        bundle.save(Path(directory))
        benchmark = DecodeBenchmark(
            Path(directory), examples, sources, config, bundle.metadata.max_length, has_fixed_length
        )
        run_in_subprocess(benchmark.convert_for_baselines)
        results = [run_benchmark(benchmark.measure_xf2t, "xf2t", {})]
        if not (has_fixed_length or ON_GPU or arguments.rehearse):
            results += [
                run_benchmark(benchmark.measure_xf2t, name, overrides) for name, overrides in variants.items()
            ]
        if ON_GPU:
            results.append(run_benchmark(benchmark.measure_xf2t, "xf2t, in a long job", {}, True))
        baselines = [run_benchmark(benchmark.measure_transformers)]
        if HAS_CTRANSLATE2:
            baselines.insert(0, run_benchmark(benchmark.measure_ctranslate2))
        else:
            print("ctranslate2 is not installed, so transformers is the only peer.")
    print_results(results, baselines, "inputs/s", arguments.json)


if __name__ == "__main__":
    main()

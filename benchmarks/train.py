"""Training steps against Seq2SeqTrainer: the same model, examples and dropout, each at its best precision."""

from collections.abc import Sequence
from itertools import compress, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from harness import (
    DEVICE,
    ON_GPU,
    BenchmarkResult,
    NullTrainingContext,
    add_rehearse_option,
    create_parser,
    get_synchronized_time,
    load_inputs,
    pad_sequences,
    print_results,
    run_benchmark,
)

from xf2t.config.training import TrainConfig
from xf2t.data.records import Example
from xf2t.models.bundle import ModelBundle
from xf2t.models.loss import Seq2SeqBatch
from xf2t.runtime.device import has_compiler, select_dtype
from xf2t.training.dataset import TrainingDataset
from xf2t.training.supervised import LikelihoodObjective
from xf2t.training.trainer import Trainer

DROPOUT = 0.1 if ON_GPU else 0.0
MAX_GPU_SEQUENCE_LENGTH = 96
"""The most tokens in a source or a target."""
LONG_JOB_STEPS = 100_000
"""Enough steps for training on a GPU to choose `torch.compile`."""


def measure_xf2t(
    directory: Path, examples: list[Example], steps: int, batch_tokens: int, optimizer: Any
) -> BenchmarkResult:
    """Return xf2t's tokens per second over `steps` steps, after as many warm-up steps."""
    bundle, start = ModelBundle.load(directory), get_synchronized_time()
    config = TrainConfig(
        steps=LONG_JOB_STEPS, batch_tokens=batch_tokens, optimizer=optimizer, dropout=DROPOUT
    )
    dataset, model = TrainingDataset(bundle, examples, examples[:1], config, seed=0), bundle.model.to(DEVICE)
    trainer = Trainer(
        bundle,
        LikelihoodObjective(model, dataset.validation_batch.sequences, config),
        config,
        0,
        NullTrainingContext(),
    )
    batches = dataset.iter_batches(completed_steps=0)
    for batch in islice(batches, steps):
        trainer.train_step(batch)
    warmup_end, token_count = get_synchronized_time(), 0
    for batch in islice(batches, steps):
        trainer.train_step(batch)
        token_count += int(batch.sequences.token_counts.sum())
    return BenchmarkResult(
        f"xf2t, {optimizer}",
        token_count / (get_synchronized_time() - warmup_end),
        warmup_end - start,
        f"{batch_tokens:,} tokens a step",
    )


def collate_rows(rows: list[dict[str, list[int]]]) -> dict[str, torch.Tensor]:
    """Pad `rows` into a batch for transformers."""
    sources = pad_sequences([row["input_ids"] for row in rows])
    labels = pad_sequences([row["labels"] for row in rows], -100)
    return {"input_ids": sources, "attention_mask": sources > 0, "labels": labels}


def measure_seq2seq_trainer(
    directory: Path, sequences: Seq2SeqBatch, batch_size: int, compiled: bool = False
) -> BenchmarkResult:
    """Return Seq2SeqTrainer's tokens per second over one epoch, after a warm-up epoch."""
    from transformers import AutoModelForSeq2SeqLM, Seq2SeqTrainer, Seq2SeqTrainingArguments, TrainerCallback
    from transformers.trainer_pt_utils import LengthGroupedSampler

    class LengthGroupedTrainer(Seq2SeqTrainer):
        def _get_train_sampler(self, *_: Any) -> LengthGroupedSampler:
            """As with a `length` column for both sides. By default it would group by the sources alone."""
            return LengthGroupedSampler(batch_size, lengths=sequences.token_counts.tolist())

    class EpochTimer(TrainerCallback):
        def on_epoch_end(self, *_: Any, **__: Any) -> None:
            times.append(get_synchronized_time())

    arguments = Seq2SeqTrainingArguments(
        str(directory / "trainer"),
        per_device_train_batch_size=batch_size,
        num_train_epochs=2,
        bf16=select_dtype("auto", DEVICE) == torch.bfloat16,
        use_cpu=not ON_GPU,
        optim="adamw_torch_fused",
        torch_compile=compiled,
        dataloader_num_workers=4 if ON_GPU else 0,
        dataloader_persistent_workers=ON_GPU,
        logging_nan_inf_filter=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    token_ids = zip(sequences.sources.to_lists(), sequences.targets.to_lists(), strict=True)
    rows = [{"input_ids": source, "labels": target} for source, target in token_ids]
    hf_model, times = (
        AutoModelForSeq2SeqLM.from_pretrained(directory, dropout_rate=DROPOUT),
        [get_synchronized_time()],
    )
    LengthGroupedTrainer(hf_model, arguments, collate_rows, rows, callbacks=[EpochTimer()]).train()
    start, warmup_end, end = times
    name = "Seq2SeqTrainer" + ", compiled" * compiled
    return BenchmarkResult(
        name,
        sequences.token_counts.sum() / (end - warmup_end),
        warmup_end - start,
        f"{batch_size} examples a step",
    )


def sweep_baseline_batch_sizes(
    directory: Path, sequences: Seq2SeqBatch, batch_sizes: Sequence[int]
) -> list[BenchmarkResult]:
    """Measure the baseline at each of `batch_sizes`, stopping once padding has made it slower."""
    results: list[BenchmarkResult] = []
    for batch_size in batch_sizes:
        results.append(run_benchmark(measure_seq2seq_trainer, directory, sequences, batch_size))
        if results[-1].rate < 0.9 * max(result.rate for result in results):
            break
    return results


def filter_short_examples(bundle: ModelBundle, examples: list[Example]) -> list[Example]:
    """Drop long examples. The baseline pads a batch to its longest, which could exhaust GPU memory."""
    sequences = Seq2SeqBatch.from_examples(bundle, examples)
    return list(
        compress(
            examples,
            (sequences.sources.lengths <= MAX_GPU_SEQUENCE_LENGTH)
            & (sequences.targets.lengths <= MAX_GPU_SEQUENCE_LENGTH),
        )
    )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "--compiled-peer",
        action="store_true",
        help="compile the peer at mT5-small's shape too, which is slow",
    )
    add_rehearse_option(parser)
    arguments = parser.parse_args()
    batch_sizes: tuple[int, ...]
    if arguments.rehearse:
        batch_sizes = (4,)
        bundle, examples = load_inputs(arguments, 4)
    elif ON_GPU:
        batch_sizes = (256, 512) if arguments.mt5_small else (1024, 2048)
        bundle, examples = load_inputs(arguments, 8192)
        examples = filter_short_examples(bundle, examples) * (max(batch_sizes) // 256)
    else:
        batch_sizes = (4, 8, 16) if arguments.mt5_small else (16, 32, 64, 128)
        bundle, examples = load_inputs(arguments, 256 if arguments.mt5_small else 2048)
    sequences = Seq2SeqBatch.from_examples(bundle, examples)
    batch_tokens = TrainConfig().batch_tokens
    if ON_GPU or arguments.rehearse:
        batch_tokens = max(int(sequences.token_counts.mean() * max(batch_sizes)), 64)
    steps = -(-int(sequences.token_counts.sum()) // batch_tokens)
    with TemporaryDirectory() as name:
        bundle.save(directory := Path(name))
        native_results = [
            run_benchmark(measure_xf2t, directory, examples, steps, batch_tokens, optimizer)
            for optimizer in ("muon", "adamw")
        ]
        baselines = sweep_baseline_batch_sizes(directory, sequences, batch_sizes)
        if has_compiler() and (arguments.compiled_peer or not (arguments.mt5_small or arguments.rehearse)):
            _, best_batch_size = max(
                zip((baseline.rate for baseline in baselines), batch_sizes, strict=False)
            )
            baselines.append(
                run_benchmark(measure_seq2seq_trainer, directory, sequences, best_batch_size, True)
            )
    print_results(native_results, baselines, "tokens/s", arguments.json)


if __name__ == "__main__":
    main()

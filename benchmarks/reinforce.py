"""Policy-gradient steps against the same steps in transformers: sample, compute rewards and update."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torch.nn.functional as F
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

from xf2t.config.training import ReinforceConfig, TrainConfig
from xf2t.data.records import Example
from xf2t.models.bundle import ModelBundle
from xf2t.models.loss import Seq2SeqBatch
from xf2t.models.t5 import EOS_ID
from xf2t.runtime.device import select_dtype, select_inference_dtype
from xf2t.similarity.embedders import CORPUS_EMBEDDER, fit_embedder
from xf2t.similarity.matching import WordSimilarity
from xf2t.training.dataset import Batch, TrainingDataset
from xf2t.training.rl.reinforce import PolicyGradientObjective, compute_advantages
from xf2t.training.rl.rewards import RewardScorer, open_reward_function
from xf2t.training.trainer import Trainer

TrainStep = Callable[[Batch], object]
TrainStepFactory = Callable[
    [Path, ModelBundle, WordSimilarity, ReinforceConfig], AbstractContextManager[TrainStep]
]


@contextmanager
def open_xf2t_step(
    _: Path, bundle: ModelBundle, similarity: WordSimilarity, config: ReinforceConfig
) -> Iterator[TrainStep]:
    """Yield xf2t's policy-gradient train step."""
    bundle.model.to(DEVICE)
    empty_batch = Batch(0, 0, Seq2SeqBatch.from_examples(bundle, []), [])
    use_int8 = select_inference_dtype("auto", DEVICE) == torch.int8
    with open_reward_function(similarity, config, DEVICE) as rewards:
        objective = PolicyGradientObjective(bundle, empty_batch, rewards, config, use_int8)
        yield Trainer(
            bundle, objective, config.to_train_config(TrainConfig()), 0, NullTrainingContext()
        ).train_step


@contextmanager
def open_transformers_step(
    directory: Path, bundle: ModelBundle, similarity: WordSimilarity, config: ReinforceConfig
) -> Iterator[TrainStep]:
    """Yield the same step in transformers. It encodes each source once, and pads samples separately."""
    from transformers import AutoModelForSeq2SeqLM

    hf_model, sample_count = (
        AutoModelForSeq2SeqLM.from_pretrained(directory, dropout_rate=0).to(DEVICE),
        config.samples,
    )
    hf_model.generation_config.update(
        do_sample=True,
        num_beams=1,
        top_k=0,
        temperature=config.temperature,
        num_return_sequences=sample_count,
        suppress_tokens=None,
    )
    optimizer = torch.optim.AdamW(hf_model.parameters(), config.learning_rate, fused=True)
    rewards = RewardScorer(similarity, config)

    def compute_reward(sample: list[int], example: Example) -> float:
        return rewards(bundle.example_encoder.decode_targets([sample], [example]), [example]).total[0]

    @torch.autocast(DEVICE.type, torch.bfloat16, select_dtype("auto", DEVICE) == torch.bfloat16)
    def compute_loss(batch: Batch) -> torch.Tensor:
        sources = pad_sequences(batch.sequences.sources.to_lists()).to(DEVICE)
        generated_ids = hf_model.generate(sources, attention_mask=sources > 0)
        samples, is_after_eos = generated_ids[:, 1:], (generated_ids[:, :-1] == EOS_ID).cumsum(1) > 0
        totals = [
            compute_reward(text, batch.examples[row // sample_count])
            for row, text in enumerate(samples.tolist())
        ]
        advantages = torch.tensor(
            compute_advantages(np.reshape(totals, (-1, sample_count))).flatten(), device=DEVICE
        ).float()

        encoded = hf_model.encoder(sources, attention_mask=sources > 0).last_hidden_state
        logits = hf_model(
            attention_mask=(sources > 0).repeat_interleave(sample_count, 0),
            encoder_outputs=(encoded.repeat_interleave(sample_count, 0),),
            decoder_input_ids=generated_ids[:, :-1],
            use_cache=False,
        ).logits
        labels = samples.masked_fill(is_after_eos, -100)
        losses = F.cross_entropy(
            logits.flatten(0, 1) / config.temperature, labels.flatten(), reduction="none"
        )
        references = pad_sequences(batch.sequences.targets.to_lists(), -100).to(DEVICE)
        likelihood = hf_model(attention_mask=sources > 0, encoder_outputs=(encoded,), labels=references).loss
        return (losses.view_as(labels).sum(1) * advantages).mean() + config.likelihood_weight * likelihood

    def train_step(batch: Batch) -> None:
        compute_loss(batch).backward()
        torch.nn.utils.clip_grad_norm_(hf_model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    yield train_step


def measure_steps(
    name: str,
    open_train_step: TrainStepFactory,
    directory: Path,
    examples: list[Example],
    batch_tokens: int,
    token_count: int,
) -> BenchmarkResult:
    """Return examples per second over steps of about `token_count` tokens in total, after a warm-up."""
    bundle, config = ModelBundle.load(directory), ReinforceConfig(batch_tokens=batch_tokens)
    similarity = WordSimilarity(fit_embedder(CORPUS_EMBEDDER, examples))
    batches = TrainingDataset(
        bundle, examples, examples[:1], config.to_train_config(TrainConfig()), seed=0
    ).iter_batches(0)
    torch.manual_seed(0)
    start, steps = get_synchronized_time(), min(max(token_count // batch_tokens, 3), 32)
    with open_train_step(directory, bundle, similarity, config) as train_step:
        for batch in islice(batches, max(steps // 4, 2)):
            train_step(batch)
        warmup_end, example_count = get_synchronized_time(), 0
        for batch in islice(batches, steps):
            train_step(batch)
            example_count += len(batch.sequences)
        return BenchmarkResult(
            name,
            example_count / (get_synchronized_time() - warmup_end),
            warmup_end - start,
            f"{batch_tokens:,} tokens a step",
        )


def main() -> None:
    parser = create_parser(__doc__)
    add_rehearse_option(parser)
    arguments = parser.parse_args()
    bundle, examples = load_inputs(arguments, 100 if arguments.rehearse else 4000 if ON_GPU else 2000)
    default_batch_tokens = ReinforceConfig().batch_tokens
    batch_sizes = (
        (8 * default_batch_tokens, 16 * default_batch_tokens)
        if ON_GPU
        else (default_batch_tokens // 4, default_batch_tokens // 2, default_batch_tokens)
    )
    token_count = default_batch_tokens * (48 if ON_GPU else 1 if arguments.mt5_small else 16)
    if arguments.rehearse:
        batch_sizes, token_count = (100,), 100
    with TemporaryDirectory() as name:
        bundle.save(directory := Path(name))
        native_result = run_benchmark(
            measure_steps, "xf2t", open_xf2t_step, directory, examples, max(batch_sizes), token_count
        )
        baselines = [
            run_benchmark(
                measure_steps,
                "transformers",
                open_transformers_step,
                directory,
                examples,
                batch_tokens,
                token_count,
            )
            for batch_tokens in batch_sizes
        ]
    print_results([native_result], baselines, "examples/s", arguments.json)


if __name__ == "__main__":
    main()

"""The REINFORCE rewards: BLEU against the reference (target) and support in the facts (source)."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
from joblib.externals.loky import ProcessPoolExecutor

from xf2t.config.training import ReinforceConfig
from xf2t.data.records import Example
from xf2t.data.terms import get_fact_terms, split_terms
from xf2t.scoring.lexical import NGRAM_ORDERS, compute_ngram_support
from xf2t.similarity.embedders import CorpusEmbedder, load_embedder
from xf2t.similarity.matching import WordSimilarity
from xf2t.training.ranks import get_world_size
from xf2t.training.rl.sentence_bleu import compute_sentence_bleu

_MAX_PROCESSES = 8
_MIN_TOKENS_PER_PROCESS = 8000
"""Per step, over all samples: about 100 texts. With fewer, inter-process communication dominates."""
_IDLE_TIMEOUT_SECONDS = 300
"""An idle pool process exits after this time, so that it does not outlive a killed parent."""


class RewardBatch(NamedTuple):
    """The rewards of each text. The field names are also the TensorBoard tags under `reward/`."""

    target: np.ndarray
    """The smoothed BLEU against the reference, from 0 to 1."""
    source: np.ndarray
    """The n-gram support in the facts, from 0 to 1."""
    total: np.ndarray
    """The weighted sum of both."""


type RewardFunction = Callable[[Sequence[str], Sequence[Example]], RewardBatch]


class RewardScorer:
    """The `RewardFunction` that runs in the calling process."""

    def __init__(self, similarity: WordSimilarity, config: ReinforceConfig) -> None:
        self._similarity, self._config = similarity, config

    def __call__(self, texts: Sequence[str], examples: Sequence[Example]) -> RewardBatch:
        """Return the rewards of `texts`, each against the reference and the facts of its example."""
        target = compute_sentence_bleu(texts, [example.text or "" for example in examples])
        source = self._compute_source_reward(texts, examples)
        total = self._config.target_weight * target + self._config.source_weight * source
        return RewardBatch(target, source, total)

    def _compute_source_reward(self, texts: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        """Return the geometric mean of the support at each n-gram order that the text is long enough for."""
        support, _ = self._similarity.match_terms(
            list(map(split_terms, texts)), list(map(get_fact_terms, examples))
        )
        sums, counts = np.stack([compute_ngram_support(support, order) for order in NGRAM_ORDERS], 1)
        order_counts = (counts > 0).sum(0)
        products = np.where(counts > 0, sums / counts.clip(1), 1).prod(0)
        return products ** (1 / order_counts.clip(1)) * (order_counts > 0)


def open_reward_function(
    similarity: WordSimilarity, config: ReinforceConfig, device: torch.device
) -> AbstractContextManager[RewardFunction]:
    """Yield a reward function, backed by a process pool if one core would be the bottleneck of a GPU step.

    A similarity that uses an encoder stays in this process, because it runs on the GPU.
    """
    useful_process_count = (
        config.batch_tokens * config.samples // (get_world_size() * _MIN_TOKENS_PER_PROCESS)
    )
    process_count = min(useful_process_count, torch.get_num_threads(), _MAX_PROCESSES)
    if device.type == "cuda" and process_count > 1 and isinstance(similarity.embedder, CorpusEmbedder):
        return open_reward_pool(similarity, config, process_count)
    return nullcontext(RewardScorer(similarity, config))


@contextmanager
def open_reward_pool(
    similarity: WordSimilarity, config: ReinforceConfig, process_count: int
) -> Iterator[RewardFunction]:
    """Yield a reward function that splits each batch across `process_count` worker processes."""

    def compute_rewards(texts: Sequence[str], examples: Sequence[Example]) -> RewardBatch:
        ranges = pairwise(np.unique(np.linspace(0, len(texts), process_count + 1, dtype=int)))
        futures = [
            pool.submit(_score_in_worker, texts[start:end], examples[start:end]) for start, end in ranges
        ]
        return RewardBatch(*np.hstack([future.result() for future in futures]))

    with TemporaryDirectory() as temporary_directory:
        # Sending the embedder through a pipe would make the processes start one at a time.
        similarity.embedder.save(directory := Path(temporary_directory))
        # Unlike multiprocessing's workers, loky's do not re-run the user's main script.
        with ProcessPoolExecutor(
            process_count,
            timeout=_IDLE_TIMEOUT_SECONDS,
            initializer=_initialize_worker,
            initargs=(directory, config),
            env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        ) as pool:
            yield compute_rewards


_worker_scorers: list[RewardScorer] = []
"""In a pool process, its single scorer."""


def _initialize_worker(embedder_directory: Path, config: ReinforceConfig) -> None:
    _worker_scorers.append(RewardScorer(WordSimilarity(load_embedder(embedder_directory)), config))


def _score_in_worker(texts: Sequence[str], examples: Sequence[Example]) -> RewardBatch:
    return _worker_scorers[0](texts, examples)

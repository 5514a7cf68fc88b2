"""The neural transliterator: an MLP that predicts one Devanagari chunk for each letter of a name."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import ascii_lowercase
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy import float32, ndarray

from xf2t.kernels.cpu.jit import jit_compile, log_sum_exp, reduce_max
from xf2t.kernels.cpu.simd import add_scaled, load, store
from xf2t.runtime.device import preserve_num_threads

_CONTEXT_RADIUS = 4
"""The number of letters on each side of a letter that are features for it."""
_ALPHABET = " " + ascii_lowercase
_HIDDEN_SIZE = 256
_BATCH_SIZE = 512
_EPOCHS = 8
_MIN_STEPS, _MAX_STEPS = 200, 8000
_NUM_BEAMS = 8
_BEAM_PRUNING_THRESHOLD = 8.0
_PANEL_COLUMNS = 64
"""The output columns whose accumulators fit in the registers."""


@dataclass(frozen=True)
class Transliterator:
    """Predicts each letter's chunk from the surrounding letters, the language and the previous two chunks."""

    languages: list[str]
    chunks: list[str]
    """The output vocabulary. Index 0 is the empty chunk."""
    feature_embeddings: np.ndarray
    """[features, hidden_size], with the rows that `_FeatureIndex` assigns."""
    hidden_weight: np.ndarray
    """[hidden_size, hidden_size]"""
    output_weight: np.ndarray
    """[hidden_size, chunks]"""

    @classmethod
    def fit(cls, spellings: Sequence[tuple[str, str, tuple[str, ...]]], seed: int) -> Self:
        """Train on `spellings`, each of which is (language, name, one chunk per letter of the name)."""
        languages = sorted({language for language, _, _ in spellings})
        counts = Counter(chunk for _, _, chunks in spellings for chunk in chunks)
        chunks = ["", *sorted(chunk for chunk, count in counts.items() if chunk and count > 2)]
        chunk_ids = {chunk: index for index, chunk in enumerate(chunks)}
        feature_index = _FeatureIndex(languages, len(chunks))
        rows = []
        for language, name, name_chunks in spellings:
            if all(chunk in chunk_ids for chunk in name_chunks):
                labels = np.array([0, 0, *map(chunk_ids.__getitem__, name_chunks)])
                previous = feature_index.history_ids[0, labels[1:-1]]
                second_previous = feature_index.history_ids[1, labels[:-2]]
                rows.append(
                    np.c_[
                        feature_index.get_context_ids(language, name), previous, second_previous, labels[2:]
                    ]
                )
        dataset = np.concatenate([np.zeros((1, 2 * _CONTEXT_RADIUS + 5), int), *rows])
        # Train on one thread, so that the weights do not depend on the machine's core count.
        with preserve_num_threads():
            torch.set_num_threads(1)
            weights = _train_weights(torch.from_numpy(dataset), feature_index.size, len(chunks), seed)
        return cls(languages, chunks, *weights)

    @classmethod
    def from_state_dict(
        cls, languages: list[str], chunks: list[str], state_dict: Mapping[str, np.ndarray]
    ) -> Self:
        """Build a transliterator from the weights that `state_dict()` returned."""
        return cls(languages, chunks, state_dict["features"], state_dict["hidden"], state_dict["output"])

    def state_dict(self) -> dict[str, np.ndarray]:
        """Return the weights under the keys of speller.safetensors."""
        return {
            "features": self.feature_embeddings,
            "hidden": self.hidden_weight,
            "output": self.output_weight,
        }

    def predict_spellings(self, language: str, name: str) -> dict[str, float]:
        """Return the most probable Devanagari spellings of the lowercase `name`, with their probabilities."""
        context_ids = self._feature_index.get_context_ids(language, name)
        paths, scores = beam_search_chunks(
            context_ids, self._feature_index.history_ids, self.feature_embeddings, *self._packed_weights
        )
        probabilities: dict[str, float] = defaultdict(float)
        for path, probability in zip(paths.tolist(), np.exp(scores).tolist(), strict=True):
            probabilities["".join(map(self.chunks.__getitem__, path))] += probability
        return probabilities

    @cached_property
    def _feature_index(self) -> "_FeatureIndex":
        return _FeatureIndex(self.languages, len(self.chunks))

    @cached_property
    def _packed_weights(self) -> tuple[np.ndarray, np.ndarray]:
        return pack_panels(self.hidden_weight), pack_panels(self.output_weight)


class _FeatureIndex:
    """Assigns the rows of `feature_embeddings`: letters by offset, then languages, then previous chunks."""

    def __init__(self, languages: list[str], chunk_count: int) -> None:
        self._languages = languages
        self._first_language_id = (2 * _CONTEXT_RADIUS + 1) * len(_ALPHABET)
        first_chunk_id = self._first_language_id + len(languages)
        self.size = first_chunk_id + 2 * chunk_count
        self.history_ids = np.arange(first_chunk_id, self.size).reshape(2, chunk_count)
        """[2, chunks]: the feature id of each chunk as the previous one, and as the one before that."""

    def get_context_ids(self, language: str, name: str) -> np.ndarray:
        """Return the letter and language feature ids of `name`, [letters, 2 * _CONTEXT_RADIUS + 2]."""
        symbol_ids = np.array([*map(_ALPHABET.index, name.center(len(name) + 2 * _CONTEXT_RADIUS))])
        offsets = np.arange(2 * _CONTEXT_RADIUS + 1)
        language_id = self._first_language_id + self._languages.index(language)
        letter_ids = symbol_ids[np.arange(len(name))[:, None] + offsets] + offsets * len(_ALPHABET)
        return np.hstack([letter_ids, np.full((len(name), 1), language_id)])


def _train_weights(
    dataset: torch.Tensor, feature_count: int, chunk_count: int, seed: int
) -> list[np.ndarray]:
    """Return the three weight matrices. A row of `dataset` holds a letter's feature ids, then its label."""
    generator = torch.Generator().manual_seed(seed)
    shapes = (feature_count, _HIDDEN_SIZE), (_HIDDEN_SIZE, _HIDDEN_SIZE), (_HIDDEN_SIZE, chunk_count)
    weights = [
        (torch.randn(shape, generator=generator) * _HIDDEN_SIZE**-0.5).requires_grad_() for shape in shapes
    ]
    steps = min(max(_EPOCHS * len(dataset) // _BATCH_SIZE, _MIN_STEPS), _MAX_STEPS)
    optimizer = torch.optim.AdamW(weights, 5e-3, weight_decay=0.1, fused=True)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        batch = dataset[torch.randint(len(dataset), (min(_BATCH_SIZE, len(dataset)),), generator=generator)]
        embeddings = F.embedding_bag(batch[:, :-1], weights[0], mode="sum")
        dropout_mask = torch.rand(_HIDDEN_SIZE, generator=generator) > 0.2
        hidden_states = (embeddings.relu() * dropout_mask / 0.8 @ weights[1]).relu()
        F.cross_entropy(hidden_states @ weights[2], batch[:, -1]).backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    return [weight.detach().numpy() for weight in weights]


def pack_panels(weight: ndarray) -> ndarray:
    """Return `weight` [rows, columns] as [panels, rows, _PANEL_COLUMNS], padded with zero columns."""
    padded = np.pad(weight, ((0, 0), (0, -weight.shape[1] % _PANEL_COLUMNS)))
    return np.stack(np.hsplit(padded, padded.shape[1] // _PANEL_COLUMNS))


@jit_compile
def _apply_relu_linear(inputs: ndarray, panels: ndarray) -> ndarray:
    """Return `relu(inputs) @ weight` for a weight packed as `panels`, skipping the rows of zero inputs."""
    active_rows, active_count = np.empty(len(inputs), np.intp), 0
    for row, value in enumerate(inputs):  # Branchless, since a branch would be mispredicted half the time.
        active_rows[active_count] = row
        active_count += value > 0
    output = np.zeros(len(panels) * _PANEL_COLUMNS, float32)
    for panel in range(len(panels)):
        sums = load(output, panel, _PANEL_COLUMNS)
        for row in active_rows[:active_count]:
            sums = add_scaled(sums, inputs[row], load(panels, panel * len(inputs) + row, _PANEL_COLUMNS))
        store(output, panel, sums)
    return output


@jit_compile  # The steps are so small that NumPy's call overhead would dominate.
def beam_search_chunks(
    context_ids: ndarray,
    history_ids: ndarray,
    embeddings: ndarray,
    hidden_panels: ndarray,
    output_panels: ndarray,
) -> tuple[ndarray, ndarray]:
    """Return the best chunk id sequences [beams, 2 + letters], and their log-probabilities.

    Each sequence starts with two empty chunks. `context_ids` and `history_ids` index `embeddings` as in
    `_FeatureIndex`, and `hidden_panels` and `output_panels` come from `pack_panels`.
    """
    paths, scores = np.zeros((1, len(context_ids) + 2), np.int64), np.zeros(1, float32)
    chunk_count = history_ids.shape[1]
    for position, feature_ids in enumerate(context_ids):
        context, candidate_scores = (
            embeddings[feature_ids].sum(0),
            np.empty(len(paths) * chunk_count, float32),
        )
        for beam, path in enumerate(paths):
            inputs = context + (
                embeddings[history_ids[0, path[position + 1]]] + embeddings[history_ids[1, path[position]]]
            )
            hidden_states = _apply_relu_linear(inputs, hidden_panels)[: output_panels.shape[1]]
            logits = _apply_relu_linear(hidden_states, output_panels)[:chunk_count]
            score_offset = scores[beam] - log_sum_exp(logits, reduce_max(logits))
            for chunk_id in range(chunk_count):
                candidate_scores[beam * chunk_count + chunk_id] = logits[chunk_id] + score_offset
        best = np.flatnonzero(
            candidate_scores > reduce_max(candidate_scores) - float32(_BEAM_PRUNING_THRESHOLD)
        )
        best = best[np.argsort(-candidate_scores[best])[:_NUM_BEAMS]]
        paths, scores = paths[best // chunk_count], candidate_scores[best]
        for beam, candidate in enumerate(best):
            paths[beam, position + 2] = candidate % chunk_count
    return paths, scores

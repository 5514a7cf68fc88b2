"""Minimum Bayes risk (MBR) decoding: select the sampled plan that is most similar to the other samples.

The most probable plan is too often a single sentence, because many plans share the probability of several.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from xf2t.planning.planner import MAX_FACTS_PER_INPUT
from xf2t.planning.pointer_network import PointerNetwork, PointerState, create_initial_state

_SAMPLE_COUNT = 32
_COUNT_WEIGHT = 0.25
_GROUPING_WEIGHT = 1.0
_STRATA = np.random.RandomState(0).rand(MAX_FACTS_PER_INPUT, _SAMPLE_COUNT).argsort()
_UNIFORM_SAMPLES = torch.from_numpy((_STRATA + 0.5) / _SAMPLE_COUNT)
"""[step, sample]. All inputs use the same stratified draws, so that a plan does not depend on its batch."""


def sample_plans(network: PointerNetwork, feature_ids: Tensor) -> Tensor:
    """Return sampled group ids [batch, _SAMPLE_COUNT, n] for `feature_ids` [batch, n, max_features]."""
    fact_embeddings, action_embeddings = network.encode(feature_ids)
    batch_size, fact_count, _ = fact_embeddings.shape
    state = create_initial_state(fact_embeddings)
    # Samples with the same action prefix share one row of the state.
    input_by_row = torch.arange(batch_size)
    row_by_sample = input_by_row[:, None].expand(batch_size, _SAMPLE_COUNT)
    group_ids = torch.full((batch_size, fact_count), -1)
    for uniform_samples in _UNIFORM_SAMPLES[:fact_count]:
        scores = network.score_actions(fact_embeddings[input_by_row], action_embeddings[input_by_row], state)
        sampled_actions = (scores.exp().cumsum(-1)[row_by_sample] < uniform_samples[:, None]).sum(-1)
        branches, row_by_sample = (row_by_sample * 2 * fact_count + sampled_actions).unique(
            return_inverse=True
        )
        parent_rows, actions = branches // (2 * fact_count), branches % (2 * fact_count)
        input_by_row, group_ids = input_by_row[parent_rows], group_ids[parent_rows]
        parent_state = PointerState._make(tensor[parent_rows] for tensor in state)
        state = network.apply_actions(parent_state, actions, action_embeddings[input_by_row, actions])
        group_ids.scatter_(1, state.last_fact[:, None], (group_ids.amax(1) + actions // fact_count)[:, None])
    return group_ids[row_by_sample]


def select_mbr_plans(samples: Tensor) -> Tensor:
    """Return the plan [batch, n] with the highest expected utility among `samples` [batch, sample_count, n].

    The utility is a weighted sum of the agreement on fact order, on grouping, and on the number of groups.
    """
    first, second = torch.triu_indices(samples.shape[2], samples.shape[2], 1)
    # The cosine of two vectors of pairwise signs is Kendall's tau-b.
    pair_signs = (samples[..., first] - samples[..., second]).sign().double()
    same_group = (samples[..., :, None] == samples[..., None, :]).flatten(2).double()
    group_counts = F.one_hot(samples.amax(-1), samples.shape[2]).double()
    utilities = (
        _compute_mean_cosine(pair_signs)
        + _GROUPING_WEIGHT * _compute_mean_cosine(same_group)
        + _COUNT_WEIGHT * _compute_mean_cosine(group_counts)
    )
    # Rounding breaks ties in favor of the first sample, regardless of the order of summation.
    return samples[torch.arange(len(samples)), utilities.round(decimals=9).argmax(1)]


def _compute_mean_cosine(vectors: Tensor) -> Tensor:
    """Return the mean cosine [batch, samples] of each of `vectors` [batch, samples, size] within its row."""
    unit_vectors = F.normalize(vectors, dim=-1)
    return (unit_vectors * unit_vectors.mean(1, keepdim=True)).sum(-1)

"""A pointer network that encodes a set of facts and generates a plan as a sequence of actions.

A plan of n facts has n actions. Action i appends fact i to the current sentence, and action n + i starts a
new sentence with it. Facts already used are masked, so every action sequence is a valid plan.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

_NUM_HEADS = 4
_NUM_LAYERS = 2
_FEATURE_DROPOUT = 0.3
"""Besides regularizing, this trains the network for unknown predicates and languages."""


class PointerState(NamedTuple):
    """The decoder state of a batch of partial plans."""

    hidden: Tensor
    """[batch, hidden_size]"""
    is_pending: Tensor
    """[batch, n]: true for the facts that no action has used."""
    last_fact: Tensor
    """[batch]: the fact index of the previous action."""


class PointerNetwork(nn.Module):
    """A Transformer encoder over facts, and a GRU decoder that points at actions."""

    def __init__(self, feature_count: int, hidden_size: int) -> None:
        super().__init__()
        self.feature_embedding = nn.EmbeddingBag(feature_count + 1, hidden_size, mode="sum", padding_idx=0)
        nn.init.normal_(self.feature_embedding.weight, std=0.05)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                hidden_size, _NUM_HEADS, 2 * hidden_size, 0.0, batch_first=True, norm_first=True
            )
            for _ in range(_NUM_LAYERS)
        )
        self.norm = nn.LayerNorm(hidden_size)
        self.action_projection = nn.Linear(hidden_size, 2 * hidden_size)
        self.gru = nn.GRUCell(hidden_size, hidden_size)
        self.query = nn.Sequential(
            nn.Linear(2 * hidden_size, 2 * hidden_size), nn.ReLU(), nn.Linear(2 * hidden_size, hidden_size)
        )

    def encode(self, feature_ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return the embeddings of the facts [batch, n, hidden_size] and actions [batch, 2n, hidden_size].

        `feature_ids` is [batch, n, max_features], padded with 0.
        """
        if self.training:
            feature_ids = feature_ids * (torch.rand(feature_ids.shape) > _FEATURE_DROPOUT)
        facts = self.feature_embedding(feature_ids.flatten(0, 1)).unflatten(0, feature_ids.shape[:2])
        for layer in self.layers:
            facts = layer(facts)
        facts = self.norm(facts)
        return facts, torch.cat(self.action_projection(facts).chunk(2, dim=-1), dim=1)

    def score_actions(
        self, fact_embeddings: Tensor, action_embeddings: Tensor, state: PointerState
    ) -> Tensor:
        """Return the log-probabilities [batch, 2n] of the next action in `state`."""
        hidden, is_pending, last_fact = state
        pending_sum = (is_pending.to(fact_embeddings.dtype)[:, :, None] * fact_embeddings).sum(1)
        query = self.query(torch.cat([hidden, pending_sum / is_pending.sum(1, keepdim=True).sqrt()], dim=-1))
        scores = (action_embeddings * query[:, None]).sum(-1) / fact_embeddings.shape[-1] ** 0.5
        # A sentence takes its facts in index order, so that each plan has exactly one action sequence.
        can_append = is_pending & (torch.arange(is_pending.shape[1]) > last_fact[:, None])
        return scores.masked_fill(~torch.cat([can_append, is_pending], dim=1), -torch.inf).log_softmax(-1)

    def apply_actions(self, state: PointerState, actions: Tensor, embeddings: Tensor) -> PointerState:
        """Return the state after `actions` [batch], whose `embeddings` are [batch, hidden_size]."""
        fact_indices = actions % state.is_pending.shape[1]
        is_pending = state.is_pending.scatter(1, fact_indices[:, None], False)
        return PointerState(self.gru(embeddings, state.hidden), is_pending, fact_indices)

    def compute_loss(self, feature_ids: Tensor, group_ids: Tensor) -> Tensor:
        """Return the negative log-likelihood of the plans `group_ids` [batch, n], summed over the batch."""
        fact_embeddings, action_embeddings = self.encode(feature_ids)
        rows, fact_count = torch.arange(len(group_ids)), group_ids.shape[1]
        sorted_ids, fact_order = group_ids.sort(stable=True)
        starts_sentence = sorted_ids.diff(prepend=torch.full((len(group_ids), 1), -1))
        state = create_initial_state(fact_embeddings)
        loss = torch.zeros(())
        for actions in (fact_order + fact_count * starts_sentence).T:
            loss = loss - self.score_actions(fact_embeddings, action_embeddings, state)[rows, actions].sum()
            state = self.apply_actions(state, actions, action_embeddings[rows, actions])
        return loss


def create_initial_state(fact_embeddings: Tensor) -> PointerState:
    """Return the state before the first action, for `fact_embeddings` [batch, n, hidden_size]."""
    batch_size, fact_count, hidden_size = fact_embeddings.shape
    return PointerState(
        hidden=fact_embeddings.new_zeros(batch_size, hidden_size),
        is_pending=torch.ones(batch_size, fact_count, dtype=torch.bool),
        last_fact=torch.full((batch_size,), fact_count),  # Masks every append action.
    )

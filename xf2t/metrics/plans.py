"""Metrics that compare predicted sentence plans with the fact grouping and order of the references."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from xf2t.data.records import Example, Fact
from xf2t.errors import UserError

Plan = tuple[tuple[int, ...], ...]
"""One group per sentence, in sentence order. A group holds indices into the facts of an example."""


def get_reference_plan(paragraph: Example) -> Plan:
    """Return the plan of `paragraph`, with each fact assigned to the first sentence that uses it.

    A sentence with no new fact yields no group.
    """
    seen_facts: set[Fact] = set()
    groups = []
    for sentence in paragraph.sentences:
        new_facts = {paragraph.facts[index] for index in sentence.facts} - seen_facts
        seen_facts |= new_facts
        if new_facts:
            groups.append(tuple(index for index, fact in enumerate(paragraph.facts) if fact in new_facts))
    return tuple(groups)


def score_plans(plans: Sequence[Plan], paragraphs: Sequence[Example]) -> dict[str, dict[str, float]]:
    """Return the scores of `plans` for `all` the `paragraphs` and, if any, for the `multi_sentence` ones.

    `count_*` compare the number of groups with the reference plan's, and `sentence_*` with the number of
    sentences, including those with no new fact. `placed` is the group accuracy over all facts, and `tau`
    is Kendall's τ-b averaged over paragraphs.
    """
    rows = [_compare_plan(plan, paragraph) for plan, paragraph in zip(plans, paragraphs, strict=True)]
    subsets = {"all": rows, "multi_sentence": [row for row in rows if row.sentence_count > 1]}
    return {name: _aggregate_statistics(subset) for name, subset in subsets.items() if subset}


@dataclass(frozen=True, slots=True)
class _PlanStatistics:
    """The comparison of one predicted plan with its reference."""

    predicted_group_count: int
    reference_group_count: int
    sentence_count: int
    fact_count: int
    correct_fact_count: int
    tau: float


def _compare_plan(plan: Plan, paragraph: Example) -> _PlanStatistics:
    """Return the statistics of `plan` against the reference plan of `paragraph`."""
    reference_plan = get_reference_plan(paragraph)
    if not reference_plan:
        raise UserError(f"The record '{paragraph.id}' ({paragraph.entity}) has no sentences with facts.")
    predicted_groups, reference_groups = _map_facts_to_groups(plan), _map_facts_to_groups(reference_plan)
    # A fact that no sentence uses has no reference group, and duplicate facts count once.
    fact_indices = {paragraph.facts[index]: index for index in reference_groups}.values()
    predicted, reference = np.array(
        [(predicted_groups[index], reference_groups[index]) for index in fact_indices]
    ).T
    return _PlanStatistics(
        predicted_group_count=len(plan),
        reference_group_count=len(reference_plan),
        sentence_count=len(paragraph.sentences),
        fact_count=len(fact_indices),
        correct_fact_count=_count_correct_facts(predicted, reference),
        tau=_compute_kendall_tau(predicted, reference),
    )


def _map_facts_to_groups(plan: Plan) -> dict[int, int]:
    """Return the group index of each fact index in `plan`."""
    return {fact_index: group_index for group_index, group in enumerate(plan) for fact_index in group}


def _count_correct_facts(predicted: np.ndarray, reference: np.ndarray) -> int:
    """Return the number of facts in the correct group under the optimal one-to-one matching of groups.

    `predicted` and `reference` [facts] hold the group index of each fact.
    """
    # Imported lazily: planning imports `Plan` from this module, and SciPy is slow to load.
    from scipy.optimize import linear_sum_assignment

    contingency = np.zeros((predicted.max() + 1, reference.max() + 1), dtype=int)
    np.add.at(contingency, (predicted, reference), 1)
    return int(contingency[linear_sum_assignment(contingency, maximize=True)].sum())


def _compute_kendall_tau(predicted: np.ndarray, reference: np.ndarray) -> float:
    """Return Kendall's τ-b between two [facts] arrays of group indices, or 0 if either is constant."""
    predicted_signs, reference_signs = (
        np.sign(groups[:, None] - groups) for groups in (predicted, reference)
    )
    untied_product = np.count_nonzero(predicted_signs) * np.count_nonzero(reference_signs)
    return float((predicted_signs * reference_signs).sum() / untied_product**0.5) if untied_product else 0.0


def _aggregate_statistics(rows: Sequence[_PlanStatistics]) -> dict[str, float]:
    """Return the corpus-level plan scores of `rows`, under their keys in metrics.json."""
    return {
        "count_accuracy": fmean(row.predicted_group_count == row.reference_group_count for row in rows),
        "count_mse": fmean((row.predicted_group_count - row.reference_group_count) ** 2 for row in rows),
        "sentence_accuracy": fmean(row.predicted_group_count == row.sentence_count for row in rows),
        "sentence_mse": fmean((row.predicted_group_count - row.sentence_count) ** 2 for row in rows),
        "placed": sum(row.correct_fact_count for row in rows) / sum(row.fact_count for row in rows),
        "tau": fmean(row.tau for row in rows),
        "paragraphs": len(rows),
    }

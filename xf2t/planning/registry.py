"""Fit, load and evaluate a planner of any registered type."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from safetensors import SafetensorError

from xf2t.config.model import PlannerConfig
from xf2t.data.records import Example
from xf2t.errors import UserError
from xf2t.metrics.plans import Plan, get_reference_plan, score_plans
from xf2t.planning.neural import NeuralPlannerModel
from xf2t.planning.planner import (
    METADATA_FILE,
    PLANNER_FORMAT,
    CorpusStatistics,
    Planner,
    PlannerMetadata,
    PlannerModel,
    build_plan,
    build_training_examples,
    split_evenly,
)
from xf2t.planning.statistical import StatisticalPlannerModel

PLANNER_MODELS: dict[str, type[PlannerModel]] = {
    "neural": NeuralPlannerModel,
    "statistical": StatisticalPlannerModel,
}
"""The model class for each value of `planner.kind`."""


def fit_planner(
    config: PlannerConfig, paragraphs: Sequence[Example], validation: Sequence[Example], seed: int
) -> Planner:
    """Train a planner on the `sentences` of `paragraphs`. `validation`, if not empty, selects the epoch."""
    if not any(len(get_reference_plan(paragraph)) > 1 for paragraph in paragraphs):
        raise UserError(
            f"Cannot train a planner: none of the {len(paragraphs):,} training example(s) is a paragraph "
            "whose sentences list different facts. "
            "`xf2t prepare --paragraphs` joins sentences into paragraphs."
        )
    statistics = CorpusStatistics.fit(paragraphs)
    train_examples = build_training_examples(paragraphs, statistics)
    validation_examples = build_training_examples(validation, statistics)
    model = PLANNER_MODELS[config.kind].fit(config, train_examples, validation_examples, seed)
    return Planner(PlannerMetadata(settings=config, habits=statistics), model)


def load_planner(directory: Path) -> Planner:
    """Read the planner in `directory`. Raise `UserError` if it is missing, corrupt or of a newer format."""
    try:
        fields = json.loads((directory / METADATA_FILE).read_bytes())
        if fields["format"] > PLANNER_FORMAT:
            raise UserError(f"{directory} has planner format {fields['format']}, which needs a newer xf2t.")
        metadata = PlannerMetadata.model_validate(fields)
        return Planner(metadata, PLANNER_MODELS[metadata.config.kind].load(metadata.config, directory))
    except (OSError, KeyError, ValueError, SafetensorError) as error:
        raise UserError(f"The planner in {directory} cannot be read: {error}") from error


def evaluate_planner(
    planner: Planner, paragraphs: Sequence[Example], train_paragraphs: Sequence[Example]
) -> dict[str, dict[str, dict[str, float]]]:
    """Return the plan metrics on `paragraphs` of `planner` and of two baselines.

    The baseline `one_group` puts all facts in one sentence, and `lookup` is fitted on `train_paragraphs`.
    """
    plans_by_system: dict[str, list[Plan]] = {
        "planner": planner.create_plans(paragraphs),
        "one_group": [(tuple(range(len(paragraph.facts))),) for paragraph in paragraphs],
        "lookup": _create_lookup_plans(paragraphs, train_paragraphs),
    }
    return {system: score_plans(plans, paragraphs) for system, plans in plans_by_system.items()}


def _create_lookup_plans(paragraphs: Sequence[Example], train_paragraphs: Sequence[Example]) -> list[Plan]:
    """Return baseline plans that split the sorted facts of each of `paragraphs` evenly.

    The number of groups is the mode in `train_paragraphs` for the nearest number of facts.
    """
    histograms: dict[int, Counter[int]] = defaultdict(Counter)
    for paragraph in filter(get_reference_plan, train_paragraphs):
        histograms[len(set(paragraph.facts))][len(get_reference_plan(paragraph))] += 1
    group_count_by_fact_count = {
        fact_count: max(sorted(histogram), key=histogram.__getitem__)
        for fact_count, histogram in sorted(histograms.items())
    }
    statistics = CorpusStatistics.fit(train_paragraphs)

    def create_plan(paragraph: Example) -> Plan:
        facts = statistics.sort_facts(paragraph.facts)
        nearest_count = min(group_count_by_fact_count, key=lambda fact_count: abs(fact_count - len(facts)))
        group_count = min(group_count_by_fact_count[nearest_count], len(facts))
        return build_plan(paragraph, split_evenly(facts, group_count))

    return [create_plan(paragraph) for paragraph in paragraphs]

"""The planner interface, which converts the groups that a `PlannerModel` predicts into valid plans."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched, pairwise
from pathlib import Path
from statistics import fmean
from typing import Protocol, Self

import numpy as np
from pydantic import BaseModel, Field

from xf2t.config.model import PlannerConfig
from xf2t.data.records import Example, Fact, get_fact_values
from xf2t.metrics.plans import Plan, get_reference_plan

PLANNER_FORMAT = 1
METADATA_FILE = "planner.json"
MAX_FACTS_PER_INPUT = 24
"""Larger fact sets are planned in chunks, so that cost is linear and inputs resemble the training data."""

_FACTS_PER_BATCH = 1024
_YEAR = re.compile(r"\b[12]\d{3}\b")
_DEFAULT_POSITION = 0.5
_GROUP_SIZE_QUANTILE = 0.995
"""Reference groups above this quantile of size are mostly alignment errors."""


@dataclass(frozen=True, slots=True)
class PlannerInput:
    """The input of a `PlannerModel`: at most `MAX_FACTS_PER_INPUT` distinct facts, in canonical order."""

    entity: str
    language: str | None
    facts: tuple[Fact, ...]


TrainingExample = tuple[PlannerInput, list[int]]
"""An input and the reference group id of each of its facts. The ids are consecutive from 0."""


class PlannerModel(Protocol):
    """A trainable model that assigns facts to ordered groups."""

    @classmethod
    def fit(
        cls,
        config: PlannerConfig,
        train_examples: Sequence[TrainingExample],
        validation_examples: Sequence[TrainingExample],
        seed: int,
    ) -> Self:
        """Train a model on `train_examples`. `validation_examples` may be empty."""

    @classmethod
    def load(cls, config: PlannerConfig, directory: Path) -> Self:
        """Read the model that `save` wrote to `directory`."""

    def save(self, directory: Path) -> None:
        """Write the model's files to `directory`, which exists."""

    def predict_groups(self, inputs: Sequence[PlannerInput]) -> np.ndarray:
        """Return group ranks [len(inputs), fact_count] for `inputs` that all have `fact_count` facts.

        Facts of equal rank form one group, and groups are ordered by ascending rank.
        """


class CorpusStatistics(BaseModel):
    """The sentence positions of relations, and the size limit of a group, in the training corpus."""

    positions: dict[str, float]
    """Each relation's mean position in a paragraph, from 0 for the first sentence to 1 for the last."""
    max_group_size: int = Field(alias="largest_group")

    @classmethod
    def fit(cls, paragraphs: Sequence[Example]) -> Self:
        """Compute the statistics of the reference plans of `paragraphs`."""
        # One pseudo-observation shrinks the mean of a rare relation toward the default.
        positions: dict[str, list[float]] = defaultdict(lambda: [_DEFAULT_POSITION])
        group_sizes: list[int] = []
        for paragraph in paragraphs:
            plan = get_reference_plan(paragraph)
            group_sizes += map(len, plan)
            for group_id, group in enumerate(plan if len(plan) > 1 else ()):
                for index in group:
                    positions[get_relation(paragraph.facts[index])].append(group_id / (len(plan) - 1))
        return cls(
            positions={relation: fmean(positions[relation]) for relation in sorted(positions)},
            largest_group=int(np.quantile(group_sizes, _GROUP_SIZE_QUANTILE, method="higher")),
        )

    def get_position(self, fact: Fact) -> float:
        """Return the mean position of the relation of `fact`, or 0.5 if it is unknown."""
        return self.positions.get(get_relation(fact), _DEFAULT_POSITION)

    def sort_facts(self, facts: Iterable[Fact]) -> tuple[Fact, ...]:
        """Return the distinct `facts` in canonical order. The input order often leaks the plan."""

        def get_sort_key(fact: Fact) -> tuple[float, str, int, Fact]:
            return self.get_position(fact), get_relation(fact), get_earliest_year(fact), fact

        return tuple(sorted(set(facts), key=get_sort_key))


class PlannerMetadata(BaseModel):
    """The contents of `planner.json`. The aliases are its keys, and the constructor's parameters."""

    format: int = PLANNER_FORMAT
    config: PlannerConfig = Field(alias="settings")
    statistics: CorpusStatistics = Field(alias="habits")


@dataclass(frozen=True)
class Planner:
    """A `PlannerModel` with the chunking, batching and group size limit that all models share."""

    metadata: PlannerMetadata
    model: PlannerModel

    def create_plans(self, examples: Sequence[Example]) -> list[Plan]:
        """Return a plan for each of `examples` in which every fact is in exactly one group.

        A plan depends only on the entity, the language and the set of facts.
        """
        inputs_by_example = [_build_inputs(example, self.metadata.statistics) for example in examples]
        distinct_inputs = list(dict.fromkeys(item for inputs in inputs_by_example for item in inputs))
        ranks: dict[PlannerInput, list[float]] = {}
        for batch in _batch_by_fact_count(distinct_inputs):
            ranks.update(zip(batch, self.model.predict_groups(batch).tolist(), strict=True))
        return [
            build_plan(example, [group for item in inputs for group in self._iter_groups(item, ranks[item])])
            for example, inputs in zip(examples, inputs_by_example, strict=True)
        ]

    def save(self, directory: Path) -> None:
        """Write the model and `planner.json` to `directory`, creating it if necessary."""
        directory.mkdir(parents=True, exist_ok=True)
        self.model.save(directory)
        metadata_json = self.metadata.model_dump_json(indent=2, by_alias=True)
        (directory / METADATA_FILE).write_text(metadata_json, encoding="utf-8")

    def _iter_groups(self, planner_input: PlannerInput, ranks: Sequence[float]) -> Iterator[tuple[Fact, ...]]:
        """Yield the groups of facts in the order of `ranks`, splitting any larger than `max_group_size`."""
        for group_rank in sorted(set(ranks)):
            group = [
                fact for fact, rank in zip(planner_input.facts, ranks, strict=True) if rank == group_rank
            ]
            yield from split_evenly(group, math.ceil(len(group) / self.metadata.statistics.max_group_size))


def get_relation(fact: Fact) -> str:
    """Return the normalized predicate of `fact`, prefixed with "^" for an inverse relation."""
    return "^" * fact.backward + fact.predicate.replace("_", " ").casefold()


def get_earliest_year(fact: Fact) -> int:
    """Return the earliest year in the values of `fact`, or 0 if there is none."""
    values = " ".join(get_fact_values([fact]))
    return min(map(int, _YEAR.findall(values)), default=0)


def build_training_examples(
    paragraphs: Sequence[Example], statistics: CorpusStatistics
) -> list[TrainingExample]:
    """Return the planner inputs of `paragraphs`, labeled with the groups of their reference plans."""
    examples = []
    for paragraph in paragraphs:
        plan = get_reference_plan(paragraph)
        group_ids = {
            paragraph.facts[index]: group_id for group_id, group in enumerate(plan) for index in group
        }
        for planner_input in _build_inputs(replace(paragraph, facts=tuple(group_ids)), statistics):
            used_ids = sorted({group_ids[fact] for fact in planner_input.facts})
            examples.append(
                (planner_input, [used_ids.index(group_ids[fact]) for fact in planner_input.facts])
            )
    return examples


def build_plan(example: Example, groups: Sequence[Sequence[Fact]]) -> Plan:
    """Return `groups` as indices into `example.facts`, including every duplicate of a fact."""
    indices_by_fact: dict[Fact, list[int]] = defaultdict(list)
    for index, fact in enumerate(example.facts):
        indices_by_fact[fact].append(index)
    return tuple(tuple(index for fact in group for index in indices_by_fact[fact]) for group in groups)


def split_evenly(facts: Sequence[Fact], chunk_count: int) -> list[tuple[Fact, ...]]:
    """Split `facts` into `chunk_count` consecutive chunks whose lengths differ by at most 1."""
    ends = [math.ceil(len(facts) * chunk / chunk_count) for chunk in range(1, chunk_count + 1)]
    return [tuple(facts[start:end]) for start, end in pairwise([0, *ends])]


def _batch_by_fact_count(inputs: Sequence[PlannerInput]) -> Iterator[list[PlannerInput]]:
    """Yield batches of `inputs` with equal fact counts, which need no padding."""
    buckets: dict[int, list[PlannerInput]] = defaultdict(list)
    for planner_input in inputs:
        buckets[len(planner_input.facts)].append(planner_input)
    for fact_count, bucket in buckets.items():
        yield from map(list, batched(bucket, _FACTS_PER_BATCH // fact_count))


def _build_inputs(example: Example, statistics: CorpusStatistics) -> list[PlannerInput]:
    """Sort the facts of `example`, and split them into inputs of at most `MAX_FACTS_PER_INPUT` facts."""
    facts = statistics.sort_facts(example.facts)
    chunks = split_evenly(facts, math.ceil(len(facts) / MAX_FACTS_PER_INPUT))
    return [PlannerInput(example.entity, example.language, chunk) for chunk in chunks]

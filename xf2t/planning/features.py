"""The sparse features of each fact, which are the input of the neural planner."""

from collections import Counter
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from xf2t.planning.planner import PlannerInput, get_earliest_year, get_relation

_MIN_FEATURE_COUNT = 20
_MAX_WORDS = 6
_MAX_QUALIFIERS = 4


def extract_features(planner_input: PlannerInput) -> list[list[str]]:
    """Return the feature names of each fact of `planner_input`. The names are stored in `features.json`."""
    facts, language = planner_input.facts, planner_input.language
    relations = [get_relation(fact) for fact in facts]
    years = [get_earliest_year(fact) for fact in facts]
    distinct_years = sorted(set(years) - {0})
    entity_words = set(planner_input.entity.casefold().split())
    features_by_fact = []
    for index, (fact, relation, year) in enumerate(zip(facts, relations, years, strict=True)):
        object_words = fact.object.casefold().split()[:_MAX_WORDS]
        features = [
            f"language {language}",
            f"facts {len(relations)}",
            f"relation {relation}",
            f"relation in {language} {relation}",
            f"nth {relations[:index].count(relation)}",
            f"alike {relations.count(relation)}",
            f"object {relation} {fact.object.casefold()}",
            f"names entity {not entity_words.isdisjoint(object_words)}",
            # The words of a predicate are the fallback for an unknown relation.
            *(f"predicate word {word}" for word in relation.split()[:_MAX_WORDS]),
            *(f"object word {word}" for word in object_words if word.isalpha() and not year),
            *(f"qualifier {key}" for key in sorted({key for key, _ in fact.qualifiers})[:_MAX_QUALIFIERS]),
        ]
        if year:
            features += [
                f"era {relation} {year // 20}",
                f"nth year {distinct_years.index(year)}",
                f"same year {years.count(year)}",
                f"year only {fact.object.isdigit()}",
            ]
        features_by_fact.append(features)
    return features_by_fact


def build_feature_vocabulary(inputs: Iterable[PlannerInput]) -> list[str]:
    """Return the sorted features that occur in at least `_MIN_FEATURE_COUNT` of `inputs`."""
    counts: Counter[str] = Counter()
    for planner_input in inputs:
        counts.update({feature for features in extract_features(planner_input) for feature in features})
    return sorted(feature for feature, count in counts.items() if count >= _MIN_FEATURE_COUNT)


def encode_features(inputs: Sequence[PlannerInput], id_by_feature: dict[str, int]) -> Tensor:
    """Return the feature ids [len(inputs), fact_count, max_features] of `inputs` with equal fact counts.

    Rows are padded with 0, and features that `id_by_feature` lacks are dropped.
    """
    rows = [
        [id_by_feature[feature] for feature in features if feature in id_by_feature]
        for planner_input in inputs
        for features in extract_features(planner_input)
    ]
    max_features = max(1, *map(len, rows))
    padded = torch.tensor([row + [0] * (max_features - len(row)) for row in rows])
    return padded.view(len(inputs), -1, max_features)

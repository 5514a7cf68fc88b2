"""Scores derived from other scores: blends such as `nsm+noise`, and imputed values."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median

from scipy.stats import rankdata

from xf2t.config.scoring import split_score_name
from xf2t.data.records import Example


def add_blended_score(examples: Sequence[Example], name: str) -> list[Example]:
    """Return `examples` with the score `name`, such as "a+b": the mean percentile of its component scores.

    Percentiles are computed per language, and make scores of different scales comparable. An example's mean
    covers the components that it has, and an example with none is unchanged.
    """
    percentiles: list[list[float]] = [[] for _ in examples]
    for language in {example.language for example in examples}:
        for component in split_score_name(name):
            indices = [
                index
                for index, example in enumerate(examples)
                if example.language == language and component in example.scores
            ]
            ranks = rankdata([examples[index].scores[component] for index in indices])
            for index, rank in zip(indices, ranks, strict=True):
                percentiles[index].append(rank / len(indices))
    return [
        replace(example, scores=example.scores | {name: fmean(values)}) if values else example
        for example, values in zip(examples, percentiles, strict=True)
    ]


def fill_missing_score(examples: Sequence[Example], name: str) -> list[Example]:
    """Give each example that lacks the score `name` the median of its language, or 0 if that has none."""
    scores_by_language = defaultdict(list)
    for example in examples:
        if name in example.scores:
            scores_by_language[example.language].append(example.scores[name])
    medians = {language: median(scores) for language, scores in scores_by_language.items()}
    return [
        example
        if name in example.scores
        else replace(example, scores=example.scores | {name: medians.get(example.language, 0.0)})
        for example in examples
    ]

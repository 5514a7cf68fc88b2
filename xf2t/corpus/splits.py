"""Splits by entity, so that an entity tested in one language is not trained on in another."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from unicodedata import normalize

from xf2t.data.records import Example
from xf2t.errors import UserError

# In assignment order. The remaining entities go to train.
_HELD_OUT_FRACTIONS = {"test": 0.10, "validation": 0.15}

_Stratum = tuple[str, int]
"""A language and a number of sentences."""


def get_entity_key(example: Example) -> str:
    """Return a language-independent key for the example's entity: its Q-id, or else its normalized name."""
    if example.qid:
        return example.qid.upper()
    return " ".join(normalize("NFKC", example.entity).casefold().replace("_", " ").split())


def is_held_out(example: Example, fraction: float, seed: int) -> bool:
    """Return whether the example's entity is in the `fraction` of all entities that `seed` selects."""
    digest = hashlib.blake2b(f"{seed} {get_entity_key(example)}".encode(), digest_size=8).digest()
    return int.from_bytes(digest) < fraction * 2**64


def split_by_quality(paragraphs: Sequence[Example], quality: Sequence[float]) -> list[str]:
    """Return each paragraph's split name, assigning the entities with the highest mean `quality` to test.

    The train : validation : test ratio is 7.5 : 1.5 : 1 within each language and paragraph length.
    """
    strata: dict[str, Counter[_Stratum]] = defaultdict(Counter)
    qualities: dict[str, list[float]] = defaultdict(list)
    keys = [get_entity_key(paragraph) for paragraph in paragraphs]
    for key, paragraph, value in zip(keys, paragraphs, quality, strict=True):
        strata[key][_get_stratum(paragraph)] += 1
        qualities[key].append(value)

    sizes = Counter(map(_get_stratum, paragraphs))
    ranked_keys = sorted(strata, key=lambda key: (-fmean(qualities[key]), key))
    splits: dict[str, str] = {}
    for split, fraction in _HELD_OUT_FRACTIONS.items():
        remaining_quotas = _compute_quotas(sizes, fraction)
        # An entity is never divided, and in a small multilingual corpus few fit the quotas exactly.
        for should_assign in (_fits_quotas, _reduces_quota_error):
            for key in ranked_keys:
                if key not in splits and should_assign(strata[key], remaining_quotas):
                    remaining_quotas.subtract(strata[key])
                    splits[key] = split
    return [splits.get(key, "train") for key in keys]


def make_splits(
    examples: Sequence[Example], fraction: float, seed: int, cross_lingual: bool = False
) -> dict[str, list[Example]]:
    """Return `examples` by split, holding out a `fraction` of entities for each split that a language lacks.

    With `cross_lingual`, as for a classifier, validation and test may have languages that train does not.
    """
    splits: dict[str, list[Example]] = {"train": [], "validation": [], "test": []}
    for example in examples:
        splits[example.split or "train"].append(example)

    for name, bounds in (("test", (0, fraction)), ("validation", (fraction, 2 * fraction))):
        languages_with_split = {example.language for example in splits[name]}
        moved = [
            replace(example, split=name)
            for example in splits["train"]
            if example.language not in languages_with_split
            and is_held_out(example, bounds[1], seed)
            and not is_held_out(example, bounds[0], seed)
        ]
        # Remove the entity from training in every language, even one with a predefined split.
        entities = set(map(get_entity_key, moved))
        splits["train"] = [example for example in splits["train"] if get_entity_key(example) not in entities]
        splits[name] += moved
    _validate_splits(splits, cross_lingual)
    return splits


def adopt_splits(
    examples: Sequence[Example], reference_examples: Sequence[Example]
) -> dict[str, list[Example]]:
    """Return training data from `examples`, with the validation and test splits of `reference_examples`.

    The held-out entities are removed from training in every language.
    """
    held_out = [example for example in reference_examples if example.split in ("validation", "test")]
    entities = set(map(get_entity_key, held_out))
    training = [
        replace(example, split="train")
        for example in examples
        if example.split != "test" and get_entity_key(example) not in entities
    ]
    languages = {example.language for example in training}
    splits = {"train": training}
    for name in ("validation", "test"):
        splits[name] = [
            example for example in held_out if example.split == name and example.language in languages
        ]
        if training and not splits[name]:
            raise UserError(f"`splits` has no {name} records in {', '.join(sorted(map(str, languages)))}.")
    _validate_splits(splits)
    return splits


def _fits_quotas(entity_counts: Counter[_Stratum], remaining_quotas: Counter[_Stratum]) -> bool:
    return all(count <= remaining_quotas[stratum] for stratum, count in entity_counts.items())


def _reduces_quota_error(entity_counts: Counter[_Stratum], remaining_quotas: Counter[_Stratum]) -> bool:
    """Return whether assigning the entity reduces the squared distance to the quotas."""
    return (
        sum(count * (2 * remaining_quotas[stratum] - count) for stratum, count in entity_counts.items()) > 0
    )


def _get_stratum(paragraph: Example) -> _Stratum:
    return paragraph.language or "", len(paragraph.sentences) or 1


def _compute_quotas(sizes: Counter[_Stratum], fraction: float) -> Counter[_Stratum]:
    """Return `fraction` of each stratum's size. The running total is rounded, so that small strata add up."""
    quotas: Counter[_Stratum] = Counter()
    total = 0
    for stratum, size in sorted(sizes.items()):
        quotas[stratum] = round((total + size) * fraction) - round(total * fraction)
        total += size
    return quotas


def _validate_splits(splits: dict[str, list[Example]], cross_lingual: bool = False) -> None:
    """Raise `UserError` for an empty split or, unless `cross_lingual`, an untrained held-out language."""
    languages = {
        name: {str(example.language) for example in split_examples} for name, split_examples in splits.items()
    }
    if not languages["train"]:
        raise UserError("The data has no examples to train on.")
    untrained_languages = (languages["validation"] | languages["test"]) - languages["train"]
    if untrained_languages and not cross_lingual:
        raise UserError(
            f"The data has no examples to train on in {', '.join(sorted(untrained_languages))}. "
            f"Add some, or select the other languages with languages={','.join(sorted(languages['train']))}."
        )
    for name in ("validation", "test"):
        if not languages[name]:
            raise UserError(
                f"The data has no {name} split, and too few entities to make one. "
                "Add some, or raise prepare.held_out_share."
            )

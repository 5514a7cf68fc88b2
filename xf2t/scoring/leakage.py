"""An index of a model's training data, for detecting train/test contamination."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from xf2t.corpus.splits import get_entity_key
from xf2t.data.records import Example
from xf2t.data.sampling import hash_text
from xf2t.data.terms import iter_sentence_examples, split_terms


@dataclass(frozen=True)
class TrainingDataIndex:
    """The entities and sentences of a training set. Sentences are hashed, so no text can be recovered."""

    entity_keys: frozenset[str] = frozenset()
    sentence_hashes: frozenset[int] = frozenset()

    @classmethod
    def from_examples(cls, examples: Iterable[Example]) -> Self:
        """Return the index of `examples`, which are read in one pass."""
        entity_keys, sentence_hashes = set(), set()
        for example in examples:
            entity_keys.add(get_entity_key(example))
            sentence_hashes.update(_hash_sentences(example))
        return cls(frozenset(entity_keys), frozenset(sentence_hashes))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """Return the index that `to_json` serialized as `fields`."""
        return cls(frozenset(fields["entities"]), frozenset(fields["sentences"]))

    def to_json(self) -> dict[str, Any]:
        """Return the index as a JSON-serializable dict with sorted values."""
        return {"entities": sorted(self.entity_keys), "sentences": sorted(self.sentence_hashes)}

    def has_entity(self, example: Example) -> bool:
        """Return whether the training set has an example about the entity of `example`."""
        return get_entity_key(example) in self.entity_keys

    def has_sentence(self, example: Example) -> bool:
        """Return whether the training set has any sentence of `example`, ignoring spacing and punctuation."""
        return not self.sentence_hashes.isdisjoint(_hash_sentences(example))


def _hash_sentences(example: Example) -> list[int]:
    return [
        hash_text(" ".join(split_terms(sentence.text)))
        for sentence in iter_sentence_examples(example)
        if sentence.text
    ]

"""Content selection: keep the facts whose predicates the model knows, ranked by salience."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from xf2t.config.generation import MAX_WIKIDATA_FACTS, GenerationConfig
from xf2t.corpus.splits import get_entity_key
from xf2t.data.records import Example, Fact, get_fact_values
from xf2t.data.terms import iter_sentence_examples
from xf2t.similarity.serialization import read_metadata, write_metadata
from xf2t.text.words import fold_text

_REPEAT_DISCOUNT = 1 / 8
"""The factor on the score of each further fact with the same predicate."""
_MIN_OBJECT_COUNT = 3
_IMPRECISE_DATE = re.compile(r"\d ?BCE?$|^(?:\d+0s|\d+\w\w (?:century|millennium))(?: BCE?)?$")
"""These dates are rare in corpora, so a model renders 44 BCE as 44 CE, and the 1940s as 1940."""


@dataclass(frozen=True)
class Salience:
    """Training-corpus statistics that rank facts. The field names are the keys of `salience.json`."""

    predicates: dict[str, float]
    """The weight of each predicate, keyed by its spelling in the corpus."""
    objects: dict[str, int]
    """The number of examples with each normalized object, if at least `_MIN_OBJECT_COUNT`."""
    qualifiers: list[str] = field(default_factory=list)
    """The qualifier names, as spelled in the corpus."""

    @classmethod
    def fit(cls, examples: Iterable[Example]) -> Self:
        """Compute the statistics of `examples`.

        A predicate's weight sums `1 / log2(2 + index)` over articles, for the first sentence that states it.
        """
        first_indices: dict[str, dict[tuple[str | None, str], int]] = defaultdict(dict)
        object_counts: Counter[str] = Counter()
        qualifiers: set[str] = set()
        for example in examples:
            article = example.language, get_entity_key(example)
            for index, sentence in enumerate(iter_sentence_examples(example), example.position or 0):
                for fact in sentence.facts:
                    index_by_article = first_indices[fact.predicate]
                    index_by_article[article] = min(index, index_by_article.get(article, index))
            object_counts.update({_normalize_key(fact.object) for fact in example.facts})
            qualifiers.update(name for fact in example.facts for name, _ in fact.qualifiers)
        return cls(
            {
                predicate: round(sum(1 / math.log2(2 + index) for index in index_by_article.values()), 3)
                for predicate, index_by_article in sorted(first_indices.items())
            },
            {name: count for name, count in sorted(object_counts.items()) if count >= _MIN_OBJECT_COUNT},
            sorted(qualifiers),
        )

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read `salience.json` from `directory`."""
        return cls(**read_metadata(directory, "salience"))

    def save(self, directory: Path) -> None:
        """Write `salience.json` to `directory`."""
        write_metadata(directory, "salience", **asdict(self))

    def normalize_predicates(self, example: Example) -> Example:
        """Return `example` with its predicates and qualifier names spelled as in the training corpus.

        `Date_Of_Birth` and `date of birth` therefore generate the same text.
        """
        return replace(example, facts=tuple(map(self._normalize_fact, example.facts)))

    def select_facts(self, example: Example, config: GenerationConfig) -> list[int]:
        """Return the indices of the facts to express, under `config.max_facts` and `config.all_facts`.

        `example` must come from `normalize_predicates`. The selection does not depend on the order of facts.
        """
        facts = set(example.facts)
        if not config.all_facts:
            facts = set(filter(self._is_known, facts)) or facts
            is_wikidata = any(fact.statement for fact in example.facts)
            max_facts = config.max_facts or (MAX_WIKIDATA_FACTS if is_wikidata else len(facts))
            if len(facts) > max_facts:
                facts = set(self._rank_facts(facts)[:max_facts])
        return [index for index, fact in enumerate(example.facts) if fact in facts]

    @cached_property
    def _corpus_spellings(self) -> dict[str, str]:
        """Maps each corpus name to itself, and each normalized key to its name with the highest weight."""
        names = [*self.qualifiers, *sorted(self.predicates, key=self.predicates.__getitem__)]
        return {_normalize_key(name): name for name in names} | {name: name for name in names}

    def _get_corpus_spelling(self, name: str) -> str:
        return self._corpus_spellings.get(name) or self._corpus_spellings.get(_normalize_key(name), name)

    def _normalize_fact(self, fact: Fact) -> Fact:
        predicate = self._get_corpus_spelling(fact.predicate)
        qualifiers = tuple((self._get_corpus_spelling(name), value) for name, value in fact.qualifiers)
        return Fact(predicate, fact.object, qualifiers, fact.backward, fact.statement)

    def _is_known(self, fact: Fact) -> bool:
        """Return whether the corpus has the predicate of `fact`, and each of its imprecise dates."""
        dates = (value for value in get_fact_values([fact]) if _IMPRECISE_DATE.search(value))
        return fact.predicate in self.predicates and all(
            _normalize_key(date) in self.objects for date in dates
        )

    def _rank_facts(self, facts: set[Fact]) -> list[Fact]:
        """Return `facts` by descending salience. Within a predicate, frequent, short objects lead."""

        def estimate_difficulty(fact: Fact) -> tuple[int, int, Fact]:
            return -self.objects.get(_normalize_key(fact.object), 0), len(fact.object.split()), fact

        predicate_counts: Counter[str] = Counter()
        scores = {}
        for fact in sorted(facts, key=estimate_difficulty):
            discount = _REPEAT_DISCOUNT ** predicate_counts[fact.predicate]
            scores[fact] = self.predicates.get(fact.predicate, 1) * discount
            predicate_counts[fact.predicate] += 1
        return sorted(scores, key=lambda fact: -scores[fact])


def _normalize_key(text: str) -> str:
    """Return `text` case-folded, with underscores replaced by spaces."""
    return fold_text(text.replace("_", " "))

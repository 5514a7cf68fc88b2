"""The record types that xf2t reads (`Example`, `InvalidRow`) and generates (`Output`)."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal, Self

FlagKind = Literal["fact_left_out", "name", "clause", "number", "swapped_dates", "script"]


@dataclass(frozen=True, slots=True, order=True)
class Fact:
    """A predicate and object about an entity, with (predicate, value) qualifiers."""

    predicate: str
    object: str
    qualifiers: tuple[tuple[str, str], ...] = ()
    backward: bool = False
    """Whether the relation is inverse: the entity is its object, and `object` is its subject."""
    statement: str | None = field(default=None, compare=False)
    """The id of the source Wikidata statement."""


@dataclass(frozen=True, slots=True)
class Flag:
    """A finding for an editor to review. A name, clause or number is flagged if no fact supports it."""

    kind: FlagKind
    fact: int | None = None
    """The index of the flagged fact, if any."""
    words: str | None = None
    """The flagged span of the sentence, if any."""


@dataclass(frozen=True, slots=True)
class Sentence:
    """One sentence of a reference or output, with the facts that it expresses."""

    text: str
    facts: tuple[int, ...]
    """Indices into the facts of the example."""
    support: float | None = None
    """The fraction of the sentence that its facts support. Set only in a verified output."""
    flags: tuple[Flag, ...] = ()


@dataclass(frozen=True, slots=True)
class Example:
    """An entity's facts and, in a corpus, a human-written reference text."""

    id: str
    entity: str
    facts: tuple[Fact, ...]
    language: str | None = None
    names: dict[str, str] = field(default_factory=dict)
    """The entity's name by language, where known."""
    qid: str | None = None
    """The entity's Wikidata id."""

    # The remaining fields derive from the reference, so they never reach a model at inference.
    text: str | None = None
    sentences: tuple[Sentence, ...] = ()
    """A paragraph's plan: its sentences in order, each with its facts."""
    translation: str | None = None
    """The text in English."""
    section: str | None = None
    position: int | None = None
    """The sentence's index in its article."""
    scores: dict[str, float] = field(default_factory=dict)
    split: str | None = None
    """`train`, `validation` or `test`, if the corpus assigns one."""


def get_fact_values(facts: Iterable[Fact], sort_qualifiers: bool = False) -> list[str]:
    """Return the object of each of `facts`, followed by the values of its qualifiers.

    With `sort_qualifiers`, the result does not depend on the order of a fact's qualifiers.
    """
    values = []
    for fact in facts:
        values.append(fact.object)
        for _, value in sorted(fact.qualifiers) if sort_qualifiers else fact.qualifiers:
            values.append(value)
    return values


def get_fact_phrases(example: Example) -> list[str]:
    """Return every input string that a text may use: the entity's names, the predicates and the values."""
    phrases = [example.entity, example.names.get(example.language or "", "")]
    for fact in example.facts:
        phrases += (fact.predicate, fact.object, *chain.from_iterable(fact.qualifiers))
    return phrases


@dataclass(frozen=True, slots=True)
class Output:
    """A generated text, with its sentences and input facts."""

    id: str
    language: str
    entity: str
    text: str
    sentences: tuple[Sentence, ...]
    facts: tuple[Fact, ...] = ()
    """All input facts. The sentences and their flags hold indices into them."""
    left_out: tuple[int, ...] = ()
    """The indices of the facts that content selection omitted."""

    @property
    def omitted_facts(self) -> set[Fact]:
        """The facts that `left_out` indexes."""
        return {self.facts[index] for index in self.left_out}


@dataclass(frozen=True, slots=True)
class InvalidRow:
    """An input row that could not be parsed, with its location and error message."""

    file: str
    line: int
    """The 1-based line number, or the row number in a Parquet file or worksheet."""
    message: str
    id: str | None = None
    """The row's id, else its qid, else its entity, if one could be parsed."""
    is_truncated: bool = False
    """Whether rows after this one may be missing."""
    is_empty: bool = False
    """Whether the file has no rows, which may be intentional."""

    @classmethod
    def from_fatal_error(cls, file: str, line: int, message: str) -> Self:
        """Return the row for an error that prevents reading the rest of `file`."""
        return cls(file, line, f"{message} The file was not read past this point.", is_truncated=True)

    @classmethod
    def from_empty_file(cls, file: str, line: int = 1, message: str = "The file is empty.") -> Self:
        """Return the row that reports that `file` has no rows."""
        return cls(file, line, message, is_empty=True)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"

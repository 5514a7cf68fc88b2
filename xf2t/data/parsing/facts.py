"""Parsing of facts from lists, mappings and triples."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from xf2t.data.limits import check_fact_count
from xf2t.data.parsing.dates import normalize_date
from xf2t.data.parsing.values import (
    check_keys,
    make_type_error,
    parse_bool,
    parse_label,
    parse_list,
    parse_optional_text,
)
from xf2t.data.records import Fact, Sentence
from xf2t.errors import UserError

_FACT_KEYS = ("predicate", "object", "qualifiers", "backward", "statement", "subject")
_QUALIFIER_KEYS = ("predicate", "object", "qualifier_predicate", "qualifier_object", "qualifier_subject")

_Statement = tuple[str | None, Fact]
"""A fact with its subject, if the input names one."""


def parse_facts(value: Any, entity: str | None) -> tuple[str, list[Fact]]:
    """Return the entity and the facts in `value`. If `entity` is None, infer it from the facts' subjects."""
    items = _get_fact_items(value)
    check_fact_count(len(items))
    statements = [_parse_statement(item) for item in items]
    entity = parse_label(entity, "entity") if entity else _infer_entity(statements)
    return entity, [normalize_fact_dates(fact) for fact in _convert_to_entity_facts(entity, statements)]


def parse_fact(item: Any) -> Fact:
    """Return the fact in `item`, ignoring any subject and without normalizing dates."""
    return _parse_statement(item)[1]


def normalize_fact_dates(fact: Fact) -> Fact:
    """Return `fact` with the dates in its object and qualifiers in XAlign's format."""
    # An inverse fact's object is a named item, such as the poem "September 1, 1939".
    value = fact.object if fact.backward else normalize_date(fact.predicate, fact.object)
    qualifiers = tuple((name, normalize_date(name, text)) for name, text in fact.qualifiers)
    is_unchanged = (value, qualifiers) == (fact.object, fact.qualifiers)
    return fact if is_unchanged else replace(fact, object=value, qualifiers=qualifiers)


def merge_plan(
    sentences: Iterable[tuple[str, Iterable[Fact]]], facts: Iterable[Fact] = ()
) -> tuple[tuple[Fact, ...], tuple[Sentence, ...]]:
    """Return the distinct facts, starting with `facts`, and `sentences` with indices into them."""
    indices = {fact: index for index, fact in enumerate(dict.fromkeys(facts))}
    plan = tuple(
        Sentence(
            text, tuple(indices.setdefault(fact, len(indices)) for fact in dict.fromkeys(sentence_facts))
        )
        for text, sentence_facts in sentences
    )
    return tuple(indices), plan


def _get_fact_items(value: Any) -> list[Any]:
    if not isinstance(value, dict):
        return parse_list(value, "facts")
    return [value] if value.keys() & {"predicate", "object"} else _flatten_mapping(value)


def _flatten_mapping(mapping: dict[str, Any]) -> list[list[Any]]:
    """Return a [key, value] pair for each value in `mapping`, where a key may map to a list of values."""
    return [
        [key, value]
        for key, values in mapping.items()
        for value in (values if isinstance(values, list) else [values])
    ]


def _parse_statement(item: Any) -> _Statement:
    if isinstance(item, Fact):
        return None, item
    if isinstance(item, dict):
        check_keys(item, _FACT_KEYS)
        subject = None if item.get("subject") is None else parse_label(item["subject"], "subject")
        return subject, _build_fact(*(item.get(key) for key in _FACT_KEYS[:-1]))
    if not isinstance(item, list) or not 2 <= len(item) <= 4:
        raise make_type_error(item, "fact", "[predicate, object], or an object with those keys")
    if len(item) == 3 and type(item[2]) in (str, int):
        return parse_label(item[0], "subject"), _build_fact(*item[1:])
    return None, _build_fact(*item)


def _build_fact(
    predicate: Any, value: Any, qualifiers: Any = None, backward: Any = None, statement: Any = None
) -> Fact:
    items = (
        _flatten_mapping(qualifiers) if isinstance(qualifiers, dict) else parse_list(qualifiers, "qualifiers")
    )
    return Fact(
        parse_label(predicate, "predicate"),
        parse_label(value, "object"),
        tuple(map(_parse_qualifier, items)),
        parse_bool(backward, "backward"),
        parse_optional_text(statement, "statement"),
    )


def _parse_qualifier(item: Any) -> tuple[str, str]:
    pair = item
    if isinstance(item, dict):
        check_keys(item, _QUALIFIER_KEYS)
        pair = [item[key] for key in item if key.endswith("predicate")]
        pair += [item[key] for key in item if not key.endswith("predicate") and item[key] is not None]
    if not isinstance(pair, list) or len(pair) != 2:
        raise make_type_error(item, "qualifier", "a pair [predicate, value]")
    return parse_label(pair[0], "qualifier"), parse_label(pair[1], "qualifier value")


def _infer_entity(statements: Sequence[_Statement]) -> str:
    """Return the most mentioned name. Ties go to the most frequent subject, then to the first."""
    subjects = Counter(subject for subject, _ in statements if subject)
    if not subjects:
        raise UserError("'entity' is missing or empty.")
    mentions = subjects + Counter(fact.object for _, fact in statements)
    return max(mentions, key=lambda name: (mentions[name], subjects[name]))


def _convert_to_entity_facts(entity: str, statements: Sequence[_Statement]) -> list[Fact]:
    """Return `statements` as facts of `entity`.

    A statement about a fact's object becomes that fact's qualifier.
    """
    facts, indirect_statements = [], []
    for subject, fact in statements:
        if subject is None or subject == entity:
            facts.append(fact)
        elif fact.object == entity:
            facts.append(replace(fact, object=subject, backward=not fact.backward))
        else:
            indirect_statements.append((subject, fact))
    if not indirect_statements:
        return facts
    first_index_by_object = {fact.object: index for index, fact in reversed(list(enumerate(facts)))}
    added_qualifiers: defaultdict[int, list[tuple[str, str]]] = defaultdict(list)
    for subject, indirect_fact in indirect_statements:
        if subject not in first_index_by_object or indirect_fact.backward:
            raise UserError(
                f"The triple ({subject}, {indirect_fact.predicate}, {indirect_fact.object}) "
                f"is about neither '{entity}' nor the object of one of its facts. "
                "Move it to a separate record."
            )
        added_qualifiers[first_index_by_object[subject]] += [
            (indirect_fact.predicate, indirect_fact.object),
            *indirect_fact.qualifiers,
        ]
    return [
        replace(fact, qualifiers=(*fact.qualifiers, *added_qualifiers[index]))
        for index, fact in enumerate(facts)
    ]

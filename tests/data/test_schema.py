import json
from dataclasses import fields, replace

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xf2t.data.parsing.records import parse_output
from xf2t.data.records import Example, Fact, Flag, Output, Sentence
from xf2t.data.schema import (
    EXAMPLE_SCHEMA,
    OUTPUT_SCHEMA,
    examples_from_table,
    examples_to_table,
    outputs_from_table,
    outputs_to_table,
)
from xf2t.data.writers import compute_content_id, example_to_json, output_to_json


def build_tuple_strategy(item):
    return st.lists(item, max_size=3).map(tuple)


texts = st.sampled_from(["", "poet", "1947-08-15", "मीरा"])
optional_texts = st.none() | texts
indices = st.integers(0, 2**31 - 1)
plans = build_tuple_strategy(st.builds(Sentence, texts, build_tuple_strategy(indices)))
flags = build_tuple_strategy(st.builds(Flag, fact=st.none() | indices, words=st.none() | st.just("मीरा")))
verified_sentences = build_tuple_strategy(
    st.builds(Sentence, texts, build_tuple_strategy(indices), st.none() | st.floats(0, 1), flags)
)
examples = st.builds(
    Example,
    id=texts,
    entity=texts,
    facts=build_tuple_strategy(
        st.builds(
            Fact, texts, texts, build_tuple_strategy(st.tuples(texts, texts)), st.booleans(), optional_texts
        )
    ),
    language=optional_texts,
    names=st.dictionaries(texts, texts),
    text=optional_texts,
    sentences=plans,
    position=st.none() | indices,
    scores=st.dictionaries(texts, st.floats(allow_nan=False)),
    split=optional_texts,
)


def test_schema_columns_match_dataclass_fields():
    assert EXAMPLE_SCHEMA.names == [field.name for field in fields(Example)]
    assert OUTPUT_SCHEMA.names == [field.name for field in fields(Output)]


@settings(max_examples=40)
@given(st.lists(examples, max_size=4), st.integers(0, 4))
def test_examples_round_trip_through_sliced_and_concatenated_tables(rows, offset):
    table = examples_to_table(rows)
    table.validate(full=True)
    assert table.schema == EXAMPLE_SCHEMA
    assert examples_from_table(table[offset:]) == rows[offset:]
    assert list(map(example_to_json, examples_from_table(table))) == list(map(example_to_json, rows))
    assert (
        examples_from_table(pa.concat_tables([table[offset:], table[:offset]]))
        == rows[offset:] + rows[:offset]
    )


@settings(max_examples=20)
@given(st.lists(st.builds(Output, st.just("1"), st.just("hi"), texts, texts, verified_sentences), max_size=4))
def test_outputs_round_trip(rows):
    assert outputs_from_table(outputs_to_table(rows)) == rows
    for serialized in (
        json.loads(json.dumps(list(map(output_to_json, rows)))),
        outputs_to_table(rows).to_pylist(),
    ):
        assert [parse_output(row, None) for row in serialized] == rows


def test_missing_columns_take_their_defaults():
    """The rows are literal, so they do not follow a rename. tests/compatibility reads a release's files."""
    fact = {"predicate": "award", "object": "Padma Shri", "qualifiers": [["year", "1990"]], "backward": True}
    examples = pa.Table.from_pylist([{"id": "1", "entity": "Mira", "facts": [fact]}])
    assert examples_from_table(examples) == [
        Example("1", "Mira", (Fact("award", "Padma Shri", (("year", "1990"),), True),))
    ]
    sentence = {"text": "एक।", "facts": [0]}
    outputs = pa.Table.from_pylist(
        [{"id": "1", "language": "hi", "entity": "Mira", "text": "एक।", "sentences": [sentence]}]
    )
    assert outputs_from_table(outputs) == [Output("1", "hi", "Mira", "एक।", (Sentence("एक।", (0,)),))]


NAMED_EXAMPLE = Example(
    "1", "Mira", (Fact("award", "Padma Shri", backward=True, statement="Q1$a"),), "hi", {"hi": "मीरा"}, "Q1"
)


def test_from_table_ignores_column_order_and_extra_columns():
    table = examples_to_table([NAMED_EXAMPLE]).append_column("source", pa.array([0]))
    assert examples_from_table(table.select(table.column_names[::-1])) == [NAMED_EXAMPLE]


def test_from_table_uses_defaults_for_missing_middle_columns():
    first, second = examples_from_table(
        examples_to_table([NAMED_EXAMPLE] * 2).drop_columns(["language", "names"])
    )
    assert first == second == replace(NAMED_EXAMPLE, language=None, names={})
    assert first.names is not second.names


def test_from_table_maps_struct_fields_by_name():
    facts = [{"statement": "Q1$a", "backward": True, "object": "Padma Shri", "predicate": "award"}]
    [example] = examples_from_table(pa.table({"facts": [facts], "entity": ["Mira"], "id": ["1"]}))
    assert example.facts == NAMED_EXAMPLE.facts
    assert example.facts[0].statement == "Q1$a"


def test_from_table_rejects_missing_required_column():
    with pytest.raises(ValueError, match="Example requires the column 'entity'"):
        examples_from_table(examples_to_table([NAMED_EXAMPLE]).drop_columns("entity"))


def test_statement_id_does_not_affect_fact_equality():
    plain, with_statement = Fact("occupation", "poet"), Fact("occupation", "poet", statement="Q1$a")
    assert {plain} == {with_statement} and not plain < with_statement
    assert compute_content_id(Example("", "Mira", (plain,))) == "d431925e211f9dc3c42a"

import io
import json
import subprocess
import sys

import pytest
from helpers.table_files import BUILDERS_BY_SUFFIX, build_csv, read_table_file, summarize_rows
from hypothesis import given, settings
from hypothesis import strategies as st

from xf2t.data.readers.reader import read_examples
from xf2t.data.records import Example, Fact
from xf2t.data.writers import example_to_json

PREDICATES = ["occupation", "date of birth", "Elo rating", "award received", "ISBN of work"]
WORDS = st.text("abZé0कि ,;|\"':<>&", min_size=1, max_size=8).map(lambda text: f"X{text}x")
VALUES = WORDS | st.dates().map(str) | st.integers(0, 9999).map(str)
ENTITIES = st.dictionaries(
    WORDS.map(lambda name: " ".join(name.split())),
    st.dictionaries(st.sampled_from(PREDICATES), st.lists(VALUES, min_size=1, max_size=2), min_size=1),
    min_size=1,
    max_size=3,
)


def join_cell_values(values):
    return "; ".join(value.replace(";", r"\;").replace("|", r"\|") for value in values) or None


@pytest.mark.slow
@settings(max_examples=25, derandomize=True, deadline=None)
@given(entities=ENTITIES)
def test_all_layouts_and_formats_match_json_records(tmp_path_factory, entities):
    directory = tmp_path_factory.mktemp("shapes")
    facts = {
        entity: [[key, value] for key in PREDICATES for value in values_by_predicate.get(key, [])]
        for entity, values_by_predicate in entities.items()
    }
    expected = read_table_file(
        directory, json.dumps([{"entity": entity, "facts": facts[entity]} for entity in facts]), "json"
    )
    assert [example.entity for example in expected] == list(entities)
    long_rows = [
        ["entity", "predicate", "object"],
        *([entity, *fact] for entity in facts for fact in facts[entity]),
    ]
    wide_rows = [["entity", *PREDICATES]]
    wide_rows += [
        [entity, *(join_cell_values(values_by_predicate.get(key, [])) for key in PREDICATES)]
        for entity, values_by_predicate in entities.items()
    ]
    for suffix, build_file in BUILDERS_BY_SUFFIX.items():
        assert (
            read_table_file(directory, build_file(long_rows), suffix)
            == read_table_file(directory, build_file(wide_rows), suffix)
            == expected
        )


@pytest.mark.parametrize("suffix", BUILDERS_BY_SUFFIX)
def test_long_layout_parses_optional_columns(tmp_path, suffix):
    rows = [
        ["ID", "Subject", "Lang", "Property", "Value", "Qualifiers", "Qualifier: For Work", "Backward"],
        ["7", "Mira", "Hindi", "winner", "Lotus", "point in time: 1995-08-15; rank=2", "Monsoon", "yes"],
    ]
    rows[0] += ["statement", "name (hi)", "names", "# note"]
    rows[1] += ["Q1$a", "मीरा", "ta: மீரா", "check this"]
    qualifiers = (("point in time", "15 August 1995"), ("rank", "2"), ("for work", "Monsoon"))
    [example] = read_table_file(tmp_path, BUILDERS_BY_SUFFIX[suffix](rows), suffix)
    fact = Fact("winner", "Lotus", qualifiers, backward=True)
    assert example == Example("7", "Mira", (fact,), "hi", {"hi": "मीरा", "ta": "மீரா"})
    assert example.facts[0].statement == "Q1$a"


@pytest.mark.parametrize("suffix", BUILDERS_BY_SUFFIX)
def test_stdin_format_is_detected_from_content(monkeypatch, suffix):
    content = BUILDERS_BY_SUFFIX[suffix]([["entity", "occupation"], ["Mira", "poet"]])
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))
    assert summarize_rows(read_examples(["-"])) == ["Mira: occupation=poet"]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_repeated_columns_merge_into_one_predicate(tmp_path, suffix):
    rows = [["name", "award", "award", "Award 3", "award.1", "grade 1"], ["Mira", *"abcde"]]
    assert summarize_rows(read_table_file(tmp_path, BUILDERS_BY_SUFFIX[suffix](rows), suffix)) == [
        "Mira: award=a, award=b, award=c, award=d, grade 1=e"
    ]


def test_flat_objects_preserve_order_and_list_items(tmp_path):
    rows = [{"name": "Mira", "work": ["Rain; or, Shine", "Dust"]}, {"entity": "Ravi", "facts": {"a": "b"}}]
    rows += [{"Entity": "Asha", "height": 1.5, "names": {"hi": "आशा"}, "spouse": None}]
    assert summarize_rows(read_table_file(tmp_path, "\n".join(map(json.dumps, rows)), "jsonl")) == [
        "Mira: work=Rain; or, Shine, work=Dust",
        "Ravi: a=b",
        "Asha: height=1.5",
    ]


def test_record_layout_decodes_json_cells(tmp_path):
    example = Example("7", "Mira", (Fact("award", "Lotus", (("rank", "2"),)),), "hi", text="एक।")
    record = example_to_json(example) | {"facts": json.dumps(example_to_json(example)["facts"])}
    assert read_table_file(tmp_path, build_csv([record, record.values()])) == [example]


@pytest.mark.slow
def test_real_facts_round_trip_through_csv(tmp_path, xalign):
    examples = xalign[::20]
    rows = [["id", "entity", "predicate", "object", "qualifiers", "backward"]]
    for example in examples:
        for fact in example.facts:
            qualifiers = json.dumps(fact.qualifiers)
            rows.append([example.id, example.entity, fact.predicate, fact.object, qualifiers, fact.backward])
    assert [example.facts for example in read_table_file(tmp_path, build_csv(rows))] == [
        example.facts for example in examples
    ]


@pytest.mark.slow
def test_reading_csv_imports_no_heavy_modules(tmp_path):
    (tmp_path / "facts.csv").write_text("entity,occupation\nMira,poet\n")
    program = (
        "import sys; from xf2t.data.readers.reader import read_examples;"
        "print(len(list(read_examples(sys.argv[1:]))), *{'pyarrow', 'numpy', 'openpyxl'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "1\n"

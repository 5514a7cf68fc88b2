import json
import subprocess
import sys
from collections import Counter

import pyarrow.parquet as pq
import pytest

from xf2t.config.data import ReadingConfig
from xf2t.data.readers.reader import read_examples, read_outputs, read_source
from xf2t.data.records import Example, Fact, InvalidRow, Output, Sentence
from xf2t.data.schema import examples_to_table, outputs_to_table
from xf2t.data.sources import find_sources
from xf2t.data.writers import example_to_json, output_to_json
from xf2t.errors import UserError

MIRA = {"entity": "Mira", "facts": [["occupation", "poet"]]}
RAVI = {"entity": "रवि", "facts": [["occupation", "actor"]], "text": "एक\u2028दो"}
MIRA_LINE, RAVI_LINE = (json.dumps(row, ensure_ascii=False) for row in (MIRA, RAVI))
FULL_EXAMPLE = Example(
    id="7",
    entity="Mira",
    facts=(
        Fact("winner", "Lotus Prize", (("point in time", "15 August 1995"),), True),
        Fact("children", "2"),
    ),
    language="hi",
    names={"hi": "मीरा"},
    qid="Q1",
    text="एक। दो।",
    sentences=(Sentence("एक।", (1, 0)), Sentence("दो।", ())),
    translation="One. Two.",
    section="introduction",
    position=0,
    scores={"noise": -1 / 3, "complete": 0.0},
    split="validation",
)
MINIMAL_EXAMPLE = Example("8", "Ravi", (Fact("occupation", "actor"),))
OUTPUTS = [Output("7", "hi", "Mira", "एक।", (Sentence("एक।", (0,)),)), Output("8", "hi", "Ravi", "", ())]


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="facts.jsonl", language=None):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_source(find_sources([str(tmp_path / name)])[0], ReadingConfig(language=language)))

    return read_content


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeff\r\n{MIRA_LINE}\r\n\r\n  {RAVI_LINE}\r\n\r\n",
        f"{MIRA_LINE}\r{RAVI_LINE}",
        f"{MIRA_LINE},\n{RAVI_LINE},\n",
        f"[\n{MIRA_LINE},\n{RAVI_LINE}\n]",
        json.dumps([MIRA, RAVI]),
        json.dumps([MIRA, RAVI], indent=2),
        json.dumps(MIRA, indent=2) + "\n" + json.dumps(RAVI, indent=2),
        f'{{"entity": "Mira", "facts": [\n{{"predicate": "occupation", "object": "poet"}}\n]}}\n{RAVI_LINE}',
    ],
)
def test_json_layout_does_not_affect_examples(read_content, content):
    examples = read_content(content)
    assert [example.entity for example in examples] == [MIRA["entity"], RAVI["entity"]]
    assert examples == read_content(f"{MIRA_LINE}\n{RAVI_LINE}\n")


def test_decimals_keep_their_digits_and_nan_is_missing(read_content):
    [example] = read_content(
        '{"entity": "Mira", "facts": [["height", 1.80]], "text": NaN, "scores": {"noise": NaN}}'
    )
    assert (example.facts[0].object, example.text, example.scores) == ("1.80", None, {})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"entity": "Mi', "Not valid JSON at column 12: Unterminated string"),
        (b'{"entity": "Caf\xe9", "facts": [["a", "b"]]}', "not UTF-8"),
        (b'{"entity": "\\ud800", "facts": [["a", "b"]]}', "not UTF-8"),
        (b'{"entity": "A", "facts": {"a": "b", "a": "c"}}', "'a' is given twice"),
        (b'{"facts": ' + b"[" * 100_000, "nested too deeply"),
        (b"null", "must be an object"),
    ],
    ids=["truncated", "latin-1", "surrogate", "repeated key", "deep", "null"],
)
def test_invalid_line_is_reported_and_reading_continues(read_content, line, message):
    first, invalid_row, last = read_content(b"\n".join([MIRA_LINE.encode(), b"", line, RAVI_LINE.encode()]))
    assert (first.entity, last.entity) == (MIRA["entity"], RAVI["entity"])
    assert str(invalid_row).startswith(f"{invalid_row.file}:3: ")
    assert message in invalid_row.message


def test_corrupt_first_line_does_not_hide_later_rows(read_content):
    assert [type(row) for row in read_content(f"{MIRA_LINE[:9]}\n{RAVI_LINE}")] == [InvalidRow, Example]


def test_invalid_array_item_reports_its_line(read_content):
    _, invalid_row, _ = read_content(f'[\n{MIRA_LINE},\n\n{{"entity":\n "A"}},\n{RAVI_LINE}]')
    assert (invalid_row.line, invalid_row.message) == (4, "'facts' is missing.")


@pytest.mark.parametrize(
    ("content", "message"),
    [(f"[{MIRA_LINE},", "Expecting ']'"), ("\n", "empty"), (MIRA_LINE.encode("utf-16"), "not UTF-8")],
)
def test_invalid_file_is_reported(read_content, content, message):
    assert message in read_content(content)[-1].message


def test_read_examples_raises_at_invalid_row(tmp_path):
    (tmp_path / "facts.jsonl").write_text(f"{MIRA_LINE}\n{{}}\n")
    with pytest.raises(UserError, match=r"facts\.jsonl:2: 'facts' is missing"):
        list(read_examples([str(tmp_path)]))


def test_row_overrides_path_and_path_overrides_config(read_content):
    content = json.dumps([MIRA | {"language": "ta", "split": "dev"}, MIRA])
    with_path_hints, without_path_hints = (
        read_content(content, "gu_train.json", "hi"),
        read_content(content, "facts.json", "Hindi"),
    )
    assert [(row.language, row.split) for row in with_path_hints] == [("ta", "validation"), ("gu", "train")]
    assert [(row.language, row.split) for row in without_path_hints] == [("ta", "validation"), ("hi", None)]


def test_content_ids_are_unique_and_order_independent(read_content):
    rows = [MIRA, RAVI, MIRA, MIRA | {"text": "One."}, MIRA | {"position": 0}]
    ids = [example.id for example in read_content(json.dumps(rows))]
    assert len(set(ids)) == 5
    assert ids[2] == f"{ids[0]}-2"
    assert {example.id for example in read_content(json.dumps(rows[::-1]), language="hi")} == set(ids)


def test_duplicate_id_within_language_is_invalid(read_content):
    rows = [MIRA | {"id": 0, "language": language} for language in ("hi", "ta", "hi")]
    hindi, tamil, invalid_row = read_content(json.dumps(rows))
    assert hindi.id == tamil.id == "0"
    assert "already used" in invalid_row.message


def test_native_json_round_trips(read_content):
    assert read_content(json.dumps([example_to_json(FULL_EXAMPLE), example_to_json(MINIMAL_EXAMPLE)])) == [
        FULL_EXAMPLE,
        MINIMAL_EXAMPLE,
    ]
    assert example_to_json(MINIMAL_EXAMPLE) == {
        "id": "8",
        "entity": "Ravi",
        "facts": [{"predicate": "occupation", "object": "actor"}],
    }


def test_parquet_round_trips_and_truncation_raises(tmp_path):
    path = tmp_path / "part-0.parquet"
    pq.write_table(examples_to_table([FULL_EXAMPLE, MINIMAL_EXAMPLE]), path)
    assert list(read_examples([str(tmp_path)])) == [FULL_EXAMPLE, MINIMAL_EXAMPLE]
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match="not a whole Parquet file"):
        list(read_examples([str(tmp_path)]))


def test_outputs_round_trip_through_json_lines(tmp_path):
    (tmp_path / "out.jsonl").write_text("\n".join(json.dumps(output_to_json(output)) for output in OUTPUTS))
    assert list(read_outputs([str(tmp_path / "out.jsonl")])) == OUTPUTS


def test_outputs_round_trip_through_parquet_directory(tmp_path):
    (tmp_path / "language=hi").mkdir()
    (tmp_path / "manifest.json").write_text("{}")
    pq.write_table(outputs_to_table(OUTPUTS).drop_columns("language"), tmp_path / "language=hi/0.parquet")
    assert list(read_outputs([str(tmp_path)])) == OUTPUTS


def test_read_outputs_rejects_examples(tmp_path):
    (tmp_path / "out.jsonl").write_text(json.dumps(example_to_json(FULL_EXAMPLE)))
    with pytest.raises(UserError, match="not an output"):
        list(read_outputs([str(tmp_path)]))


def test_reading_json_imports_no_heavy_library(tmp_path):
    (tmp_path / "facts.jsonl").write_text(MIRA_LINE)
    program = (
        "import sys; from xf2t.data.readers.reader import read_examples;"
        "print(len(list(read_examples(sys.argv[1:]))), *{'pyarrow', 'numpy', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "1\n"


@pytest.mark.slow
def test_real_rows_are_parsed_or_reported_with_unique_ids(real_data, xalign, xlalign):
    rows = [row for source in find_sources([str(real_data / "coverage")]) for row in read_source(source)]
    labeled = [row for row in rows if isinstance(row, Example)]
    assert Counter(example.split for example in xalign) == {"train": 47_229, "validation": 5250, "test": 2145}
    assert (len(xlalign), len(rows), len(labeled)) == (6570, 4376, 3505)
    assert all("'ur'" in row.message for row in rows if isinstance(row, InvalidRow))
    assert all("complete" in example.scores for example in labeled)
    examples = xalign + xlalign + labeled
    assert len({example.id for example in examples}) == len(examples)


@pytest.mark.slow
def test_real_examples_round_trip(read_content, xalign, xlalign):
    examples = xalign[::50] + xlalign[::10]
    assert read_content("\n".join(json.dumps(example_to_json(example)) for example in examples)) == examples


def test_corrupt_line_keeps_its_leading_id(tmp_path):
    valid_line = '{"id": "a", "entity": "A", "facts": [["occupation", "poet"]]}'
    (tmp_path / "facts.jsonl").write_text(
        f'{valid_line}\n{{"id": "b", "entity": "B", "fa\n{{"entity": "C", "id\n'
    )
    [source] = find_sources([str(tmp_path / "facts.jsonl")])
    assert [row.id for row in read_source(source)] == ["a", "b", None]

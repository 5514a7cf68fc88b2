import codecs
import csv
import io
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

import xf2t
from xf2t.data.readers.reader import read_outputs
from xf2t.data.records import Fact, Flag, Output, Sentence
from xf2t.data.schema import examples_to_table
from xf2t.data.writers import CSV_COLUMNS, output_to_json, write_outputs

FACTS = (
    Fact("occupation", "poet", statement="Q1$a"),
    Fact("award", "Padma Shri", (("point in time", "1990"),)),
    Fact("spouse", "Ravi", statement="Q1$c"),
    Fact("height", "1.6 metre", statement="Q1$d"),
)
SENTENCES = (
    Sentence('मीरा "कवि" हैं,', (0, 1, 2), 0.5, (Flag("fact_left_out", 1), Flag("name", words="मीरा"))),
    Sentence("बस।", (0,), 1.0),
)
OUTPUT = Output("Q1", "hi", "Mira", 'मीरा "कवि" हैं, बस।', SENTENCES, FACTS, (3,))


def serialize_outputs(format, *outputs):
    file = io.BytesIO()
    assert write_outputs(outputs, file, format) == len(outputs)
    return file.getvalue()


def serialize_to_csv_rows(output):
    content = serialize_outputs("csv", output)
    assert content.startswith(codecs.BOM_UTF8) and content.count(codecs.BOM_UTF8) == 1
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize("name", ["texts.jsonl", "Texts.PARQUET"])
def test_saved_outputs_round_trip_with_statement_ids(tmp_path, name):
    outputs = [OUTPUT, replace(OUTPUT, id="Q2", left_out=())]
    assert xf2t.save(iter(outputs), tmp_path / name) == 2
    assert list(map(output_to_json, read_outputs([str(tmp_path / name)]))) == list(
        map(output_to_json, outputs)
    )


def test_plain_text_has_one_line_per_output():
    outputs = OUTPUT, replace(OUTPUT, text=""), replace(OUTPUT, text="a\nb")
    assert serialize_outputs("text", *outputs).decode() == f"{OUTPUT.text}\n\na b\n"


def test_csv_row_has_sentence_facts_statements_and_flags():
    first, second, omitted = serialize_to_csv_rows(OUTPUT)
    assert first == {
        "id": "Q1",
        "language": "hi",
        "entity": "Mira",
        "sentence": "1",
        "text": 'मीरा "कवि" हैं,',
        "facts": "occupation: poet\naward: Padma Shri (point in time: 1990)\nspouse: Ravi",
        "statements": "Q1$a\n\nQ1$c",
        "support": "0.5",
        "flags": "fact_left_out: award: Padma Shri (point in time: 1990)\nname: मीरा",
    }
    assert (second["sentence"], second["flags"]) == ("2", "")
    assert [omitted[name] for name in ("facts", "statements", "flags")] == [
        "height: 1.6 metre",
        "Q1$d",
        "not chosen",
    ]


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "＝1"])
def test_csv_escapes_formula_on_every_line(formula):
    facts = (Fact("p", "o"), Fact(formula, "o", statement=formula))
    [row] = serialize_to_csv_rows(
        Output(formula, "hi", formula, formula, (Sentence(formula, (0, 1)),), facts)
    )
    formula_lines = [line for cell in row.values() for line in cell.splitlines() if formula in line]
    assert [line[0] for line in formula_lines] == ["'"] * 5


@pytest.mark.parametrize("delimiter", ",;\t")
def test_csv_escapes_formulas_for_any_delimiter(delimiter):
    text = 'a;=1+1;b\t@A1\t,-1\r+1;"=1'
    content = serialize_outputs(
        "csv", Output("1", "hi", text, text, (Sentence(text, (0,)),), (Fact("p", text),))
    )
    rows = csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""), delimiter=delimiter)
    assert not [cell for row in rows for cell in row if cell.startswith(tuple("=+-@"))]


def test_many_omitted_facts_fit_cell_size_limit():
    facts = tuple(Fact("award received", f"Prize {number} " * 10) for number in range(900))
    rows = serialize_to_csv_rows(Output("1", "hi", "Mira", "", (), facts, tuple(range(900))))
    assert sum(len(row["facts"].splitlines()) for row in rows) == 900
    assert max(len(row["facts"]) for row in rows) < 32_767


def test_failed_save_keeps_previous_file(tmp_path):
    def yield_then_raise():
        yield OUTPUT
        raise xf2t.UserError("A bad row.")

    xf2t.save([OUTPUT, OUTPUT], file := tmp_path / "texts.jsonl")
    with pytest.raises(xf2t.UserError, match="bad row"):
        xf2t.save(yield_then_raise(), file)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [serialize_outputs("jsonl", OUTPUT, OUTPUT)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
def test_save_overwrites_previous_outputs(tmp_path, name):
    (tmp_path / name).touch()
    assert [xf2t.save([OUTPUT] * count, tmp_path / name) for count in (1, 0, 2)] == [1, 0, 2]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("records.jsonl", b'{"id": "1", "entity": "Mira", "facts": [["a", "b"]]}\n'),
        ("edited.csv", codecs.BOM_UTF8 + ",".join(CSV_COLUMNS).encode() + b"\r\n"),
        ("notes.txt", b"Q42"),
        ("damaged.parquet", b"PAR1"),
        ("records.parquet", None),
    ],
)
def test_save_does_not_overwrite_other_files(tmp_path, name, content):
    file = tmp_path / name
    file.write_bytes(content) if content else pq.write_table(examples_to_table([]), file)
    before = file.read_bytes()
    with pytest.raises(xf2t.UserError, match="Remove it"):
        xf2t.save([OUTPUT], file)
    assert file.read_bytes() == before

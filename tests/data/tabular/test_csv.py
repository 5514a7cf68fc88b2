import pytest
from helpers.table_files import read_table_file, summarize_rows
from hypothesis import given, settings
from hypothesis import strategies as st

from xf2t.data.records import Example, InvalidRow
from xf2t.data.writers import CSV_COLUMNS

CLEAN_CSV = 'entity,date of birth,home\nJosé Rao,11 March 1952,"Pune, India"\nMira,1960,Goa\n'
HEADER, ROW_1, ROW_2 = CLEAN_CSV.splitlines(keepends=True)
SEMICOLON_CSV = "entity;date of birth;home\nJosé Rao;1952-03-11;Pune, India\nMira;1960.0;Goa"


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace("\n", "\r"),
        SEMICOLON_CSV,
        SEMICOLON_CSV.replace(";", "\t"),
        "sep=:\n" + SEMICOLON_CSV.replace(";", ":"),
        f" ENTITY , Date_Of_Birth,Home:\n{ROW_1}{ROW_2}",
        f'Name,dateOfBirth, "home"\n{ROW_1}{ROW_2}',
        f'entity,"date of\nbirth",home\n{ROW_1}{ROW_2}',
        f"Poets of India,,\nExported,2024-01-01,\n\n{HEADER},,\n{ROW_1}\n# to check, later\n{ROW_2},,\n",
        "".join(f",{line.rstrip()},,\n" for line in (HEADER, ROW_1, ROW_2)),
        f"{HEADER}{ROW_1.rstrip()},\n{ROW_2.rstrip()},\n",
        f",{HEADER}0,{ROW_1}1,{ROW_2}",
        f"Sr. No.,{HEADER}1,{ROW_1}2,{ROW_2}",
        f"{HEADER}{ROW_1}date of birth,home,entity\n1960,Goa,Mira",
        CLEAN_CSV.replace("é R", "e\u0301\u00a0R").replace("Goa", "\u200bGoa"),
    ],
)
def test_csv_dialects_yield_identical_examples(tmp_path, content):
    expected = read_table_file(tmp_path, CLEAN_CSV)
    assert summarize_rows(expected)[0] == "José Rao: date of birth=11 March 1952, home=Pune, India"
    assert read_table_file(tmp_path, content) == expected


@pytest.mark.parametrize(
    ("cell", "objects"),
    [
        ('"poet, actor"', ["poet, actor"]),
        ('"a; b|c\nd;"', ["a", "b", "c", "d"]),
        (r"a\; b", ["a; b"]),
        ('"[""a; b"", 2]"', ["a; b", "2"]),
        ("[untitled]", ["[untitled]"]),
        ("N/A", []),
        ("0", ["0"]),
        ("'=1+1", ["=1+1"]),
        ("'Salem's Lot", ["'Salem's Lot"]),
        (
            '"1,62; 1.234,5; 1,200; 1.80; 1.75E+00; 1e+06"',
            ["1.62", "1234.5", "1,200", "1.80", "1.75", "1000000"],
        ),
    ],
)
def test_cell_is_split_and_normalized(tmp_path, cell, objects):
    [example] = read_table_file(tmp_path, f"entity,a,b\nMira,first,{cell}\n")
    assert [fact.object for fact in example.facts[1:]] == objects


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN_CSV.encode("cp1252"), "2: This is not UTF-8"),
        (CLEAN_CSV.encode("utf-16"), "1: This is not UTF-8"),
        ("\n", "1: The file is empty"),
        (HEADER, "1: There are no rows"),
        (ROW_1 + ROW_2, "1: No header was found"),
        ("Mira,occupation,poet\nMira,name,Mira Shah\nMira,home,Goa", "1: No header was found"),
        ("title,subject\nDust,history", "1: No header was found"),
        ("entity,predicat,object\na,b,c", "1: A column gives a fact's object, but none is named 'predicate'"),
        ("entity,predicate,object,notes\na,b,c,d", "1: Unknown column 'notes'"),
        ("entity,Entity,home\na,b,c", "1: Two columns give the entity"),
        (",".join(CSV_COLUMNS) + "\n1,hi,a,1,b,c,,1,", "1: This is a sheet of"),
        ("entity,birth,birth\nentity,date,place\n", "2: The header continues"),
        (f"{HEADER}Ravi,1950,Pune, India\n", "2: 'India' is in column 4"),
        (f"entity,home,spouse\n{ROW_2}{ROW_2}Ravi,Pune, India,\n", "4: The row has more cells"),
        (f'{HEADER}Ravi,1950,"Pune\n{ROW_2}', "2: A quote is not closed"),
        (f'{HEADER}"Ravi\nRao",1950,Goa\nAsha,03/04/1952,Goa', "4: The date '03/04/1952' is ambiguous"),
        (f"{HEADER}Ravi,#REF!,Goa", "2: A cell holds the spreadsheet's error #REF!"),
        ("entity,votes\nRavi,1.23457E+11", "2: The number 1.23457E+11 may have lost"),
        ("entity,home\nRavi,\"['a', 'b']\"", "2: A cell holds a list that is not JSON"),
        ("entity,predicate,object,qualifiers\na,b,c,1995", "2: In 'qualifiers', write"),
    ],
)
def test_invalid_csv_reports_error_with_line_number(tmp_path, content, message):
    [error] = summarize_rows(row for row in read_table_file(tmp_path, content) if isinstance(row, InvalidRow))
    assert error.startswith(message)


FUZZ_TOKENS = [
    *',,,;\t\n\n"#[{:',
    "entity",
    "id",
    "predicate",
    "object",
    "names",
    "facts",
    "qualifiers",
    "a",
    "1",
]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    header=st.sampled_from(["", HEADER, "id,entity,predicate,object\n"]),
    body=st.lists(st.sampled_from(FUZZ_TOKENS)),
)
def test_arbitrary_text_yields_examples_or_invalid_rows(tmp_path_factory, header, body):
    rows = read_table_file(tmp_path_factory.getbasetemp(), header + "".join(body))
    assert rows
    assert all(isinstance(row, Example | InvalidRow) for row in rows)

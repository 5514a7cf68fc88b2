import pytest
from helpers.table_files import read_table_file, summarize_rows

LONG_HEADER, ID_HEADER, WIDE_HEADER = (
    "entity,predicate,object",
    "id,entity,predicate,object",
    "entity,job,home,award",
)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([LONG_HEADER, "A,p,1", "B,p,2", "A,q,3"], ["A: p=1, q=3", "B: p=2"]),
        ([LONG_HEADER, "A,p,1", ",,2", ",q,3", "B,,", ",p,4"], ["A: p=1, p=2, q=3", "B: p=4"]),
        ([ID_HEADER, "1,A,p,1", "2,A,p,2", ",A,q,3", "1.0,,q,4"], ["A: p=1, q=4", "A: p=2, q=3"]),
        (["qid,entity,predicate,object", "Q1,A,p,1", "Q2,A,p,2"], ["A: p=1", "A: p=2"]),
        (
            [LONG_HEADER, "A,date of birth,1950", "A,date of birth,1951"],
            ["A: date of birth=1950, date of birth=1951"],
        ),
        (
            [WIDE_HEADER, "A,poet,Goa,x", "A,actor,Pune,y"],
            ["A: job=poet, home=Goa, award=x", "A: job=actor, home=Pune, award=y"],
        ),
        ([WIDE_HEADER, "A,poet,Goa,x", ",actor"], ["A: job=poet, home=Goa, award=x, job=actor"]),
        (["id,entity,job", "1,A,poet", "2,B,poet", "1,A,actor"], ["A: job=poet, job=actor", "B: job=poet"]),
        ([WIDE_HEADER, "Total,oil,Paris", "NA,film"], ["Total: job=oil, home=Paris", "NA: job=film"]),
        ([WIDE_HEADER, "None,poet,None,unknown"], ["None: job=poet"]),
        (["| name | job |", "|:---|---|", "| A | poet |"], ["A: job=poet"]),
        (["name,under 19,under 23,job 1,job 2", "A,1,2,x,y"], ["A: under 19=1, under 23=2, job=x, job=y"]),
        (["name,genre,car", "Mother,drama,Q5"], ["Mother: genre=drama, car=Q5"]),
    ],
)
def test_rows_are_grouped_by_entity(tmp_path, lines, expected):
    assert summarize_rows(read_table_file(tmp_path, "\n".join(lines))) == expected


def test_each_language_and_text_yields_separate_record(tmp_path):
    lines = [
        "entity,language,text,predicate,object",
        "A,hi,One.,p,1",
        ",,,q,2",
        ",ta,Two.,p,3",
        "A,hi,One.,r,4",
    ]
    examples = read_table_file(tmp_path, "\n".join(lines))
    assert [(example.language, example.text) for example in examples] == [("hi", "One."), ("ta", "Two.")]
    assert summarize_rows(examples) == ["A: p=1, q=2, r=4", "A: p=3"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([LONG_HEADER, ",p,1"], "2: The entity is missing"),
        ([LONG_HEADER, "A,p,1", "B,,2"], "3: 'predicate' is missing"),
        ([LONG_HEADER, "A,p,"], "2: 'object' is missing"),
        (
            [LONG_HEADER, "A,date of birth,1950", "A,p,1", "A,date of birth,1990"],
            "4: 'A' has another date of birth",
        ),
        ([ID_HEADER, "1,A,p,1", "2,A,p,2", "3,B,p,3", ",A,q,4"], "5: Several entities are named 'A'"),
        ([ID_HEADER, "1,A,p,1", "1,B,p,2"], "3: The id '1' is already used"),
        ([ID_HEADER, "1,A,p,1", "2,A,q,2", "3,A,r,3"], "2: Each fact has an id of its own"),
        ([WIDE_HEADER, "A,poet,Goa,x", ",actor,Pune,y"], "3: The entity is missing"),
        (["Name,Mira,Ravi", "Occupation:,poet,actor", "Born:,1952,1960"], "2: The predicates run down"),
        ([LONG_HEADER, "Q42,P31,Q5"], "2: The table has Wikidata's ids"),
        ([WIDE_HEADER, "A,http://www.wikidata.org/entity/Q49757"], "2: The table has Wikidata's ids"),
        ([WIDE_HEADER, "A,poet", "Source: a book"], "3: 'Source: a book' has no facts"),
        (["entity,goals", "A,1", "Total,1"], "3: 'Total' seems to be a row of totals"),
        ([f"{LONG_HEADER},name hi", "A,p,1,क", "A,q,2,ख"], "3: Two names are given in 'hi'"),
    ],
)
def test_ambiguous_table_is_rejected(tmp_path, lines, message):
    [error] = [
        line for line in summarize_rows(read_table_file(tmp_path, "\n".join(lines))) if line[0].isdigit()
    ]
    assert error.startswith(message)


@pytest.mark.parametrize("invalid_line", ["B,xx,p,2", "B,hi,p,2,too,many"])
def test_blank_cells_do_not_inherit_across_invalid_row(tmp_path, invalid_line):
    lines = ["entity,language,predicate,object", "A,hi,p,1", invalid_line, ",,q,3"]
    assert summarize_rows(read_table_file(tmp_path, "\n".join(lines)))[1:] == [
        "4: The entity is missing.",
        "A: p=1",
    ]


def test_invalid_row_has_id_and_truncation_flag(tmp_path):
    invalid_row, truncated_row, _ = read_table_file(tmp_path, f'{ID_HEADER}\n7,A,p,1\n,,q,#N/A\n8,"B')
    assert [(row.id, row.is_truncated) for row in (invalid_row, truncated_row)] == [
        ("7", False),
        (None, True),
    ]

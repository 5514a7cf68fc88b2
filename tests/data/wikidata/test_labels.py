import pytest
from helpers.wikidata_json import build_item

from xf2t.data.records import Fact
from xf2t.errors import UserError

MIRA = build_item("Q9", "Mira", P999="Q1", P106="Q2")
ROWS = 'P999,lived at\nQ1,"Pune, India"\n'


@pytest.mark.parametrize(
    "labels",
    [
        ROWS,
        "\ufeffID, Label\r\n" + ROWS.replace("\n", "\r\n\r\n"),
        "Our labels\n,\nid,label\n" + ROWS + ",\nid,label\n" + ROWS + "Q2,\n",
        "id;label\np999;lived at\n q1 ; Pune,\u00a0India \n",
        "label\tid\nlived at\tP999\nPune, India\tQ1\n",
        ',id,note,label\n0,P999,x,lived at\n1,Q1,,"Pune, India"\n',
        "item,itemLabel\n" + ROWS.replace("Q1", "http://www.wikidata.org/entity/Q1") + "Q2,Q2\n",
    ],
)
def test_label_file_dialects_are_accepted(read_inputs, labels):
    [example] = read_inputs(MIRA, labels=labels)
    assert example.facts == (Fact("lived at", "Pune, India"),)


def test_header_only_file_yields_no_labels(read_inputs):
    assert read_inputs(MIRA, labels="id,label\n") == read_inputs(MIRA)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("", "not a CSV file of labels"),
        ('{"Q1": "Pune"}', "not a CSV file of labels"),
        ("id,label\nQ1,Pune, India", "labels.csv:2: .* in quotes"),
        ("Q1,Pune, India", "labels.csv:1: .* in quotes"),
        (ROWS + "Q1,Poona", "labels.csv:3: Q1 is 'Poona' here, but 'Pune, India' above"),
        (ROWS + "5,human", "labels.csv:3: '5' is not a Wikidata id"),
        ("id,label\n5,human\n" + ROWS, "labels.csv:2: '5' is not a Wikidata id"),
        (ROWS + 'Q2,"poet\nQ3,judge', "labels.csv:4: unexpected end"),
        ("id,en,hi\nQ1,Pune,पुणे", "one `label`"),
        ("Q1,Besan\udce7on", "not UTF-8"),
    ],
)
def test_ambiguous_label_file_is_rejected(read_inputs, labels, message):
    with pytest.raises(UserError, match=message):
        read_inputs(MIRA, labels=labels)

import io
import time
from email.utils import formatdate
from pathlib import Path

import pytest
from helpers.wikidata_json import build_item, build_students

from xf2t.data.records import Fact
from xf2t.data.sources import find_sources
from xf2t.errors import ServiceUnavailableError, UserError

MIRA = build_item("Q9", "Mira", P106="Q1")
MAXLAG_RESPONSE = {"error": {"code": "maxlag", "info": "Waiting for a database server"}}


@pytest.fixture(autouse=True)
def retry_delays(api, monkeypatch):
    api.add_entities(MIRA, build_item("Q1", "poet"))
    retry_delays = []
    monkeypatch.setattr("xf2t.data.wikidata.client.sleep", retry_delays.append)
    return retry_delays


def test_entities_are_fetched_in_order_in_batches_of_50(api, read_inputs, monkeypatch):
    monkeypatch.setenv("XF2T_WIKIDATA_CONTACT", "desk@example.org")
    api.add_entities(*(entities := build_students(121)))
    ids = [entity["id"] for entity in reversed(entities[:-1])]
    examples = read_inputs(*ids)
    assert [example.id for example in examples] == ids
    assert examples[0].facts == (Fact("student of", "Poet 1000120"),)
    assert [len(request["ids"].split("|")) for request in api.requests] == [50, 50, 20, 1]
    assert {request["maxlag"] for request in api.requests} == {"5"}
    assert all(
        request["agent"].startswith("xf2t/") and "desk@example.org" in request["agent"]
        for request in api.requests
    )


def test_ids_missing_from_truncated_response_are_requested_again(api, read_inputs):
    api.add_entities(*(entities := build_students(8)))
    api.max_entities_per_response = 3
    ids = [entity["id"] for entity in entities[:-1]]
    assert [example.id for example in read_inputs(*ids)] == ids


def test_id_formats_and_id_list_files_are_accepted(read_inputs, monkeypatch):
    expected = read_inputs("Q9")
    Path("ids.txt").write_text(
        "\ufeffQID\r\n# poets\r\n\r\n q9 , Q9 # again\r\nhttp://www.wikidata.org/entity/Q9"
    )
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"Q9\n")))
    Path("query.csv").write_text("item\nhttp://www.wikidata.org/entity/Q9\n")
    for input_name in ("ids.txt", "query.csv", "-", "q9", "Q9,Q9", "https://www.wikidata.org/wiki/Q9"):
        assert read_inputs(input_name) == expected


def test_csv_with_id_like_title_is_not_an_id_list(api, read_inputs):
    Path("sales.csv").write_text("Q1,\nname,sales\nPune,5\n")
    assert [example.entity for example in read_inputs("sales.csv")] == ["Pune"] and not api.requests


def test_invalid_id_list_raises_before_any_request(api, read_inputs):
    Path("ids.txt").write_text("Q9\nMira\n")
    with pytest.raises(UserError, match=r"ids.txt:2: 'Mira' is not a Wikidata id"):
        read_inputs("Q1", "ids.txt")
    assert not api.requests


def test_file_input_fetches_labels_only_if_enabled(api, read_inputs):
    assert "no statement whose labels are known" in read_inputs(MIRA)[0].message
    assert not api.requests
    assert read_inputs(MIRA, fetch_labels=True)[0].facts == (Fact("occupation", "poet"),)
    assert [request["ids"] for request in api.requests] == ["Q1"]


def test_entity_and_http_redirects_are_followed(api, read_inputs, monkeypatch):
    monkeypatch.setenv("XF2T_WIKIDATA_API", f"{api.url}-of-old")
    api.add_entities(build_item("Q8", "Ravi", P106="Q2"))
    api.redirects = {"Q7": "Q8", "Q2": "Q1"}
    [example] = read_inputs("Q7")
    assert (example.id, example.qid, example.facts) == ("Q7", "Q8", (Fact("occupation", "poet"),))


def test_requested_id_without_facts_yields_invalid_row(api, read_inputs):
    api.unassigned_ids = {"Q999"}
    deleted, unassigned, mira, poet = read_inputs("Q404", "Q999", "Q9", "Q1")
    assert mira.entity == "Mira"
    assert [deleted.message, unassigned.message] == [
        f"{id} does not exist on Wikidata." for id in ("Q404", "Q999")
    ]
    assert (poet.id, poet.message) == ("Q1", "Q1 has no statements.")


def test_client_honors_retry_after(api, read_inputs, retry_delays):
    api.queued_responses = [
        (429, {"Retry-After": "7"}, ""),
        (200, {"Retry-After": "3"}, MAXLAG_RESPONSE),
        (200, {}, MAXLAG_RESPONSE),
        (503, {"Retry-After": formatdate(time.time() + 200, usegmt=True)}, ""),
    ]
    assert read_inputs("Q9")[0].entity == "Mira"
    assert retry_delays == [7, 3, 5, pytest.approx(200, abs=60)]


def test_client_backs_off_exponentially(api, read_inputs, retry_delays):
    api.queued_responses = [(502, {}, "Bad gateway"), (None, {}, ""), (200, {}, "<html>")]
    assert read_inputs("Q9")[0].entity == "Mira"
    assert retry_delays == [1, 2, 4]


@pytest.mark.parametrize(
    ("response", "error_type", "message", "request_count"),
    [
        ((500, {}, ""), ServiceUnavailableError, "HTTP 500", 4),
        ((None, {}, ""), ServiceUnavailableError, "cannot be reached", 4),
        ((200, {}, MAXLAG_RESPONSE), ServiceUnavailableError, "maxlag", 10),
        ((429, {"Retry-After": "86400"}, ""), ServiceUnavailableError, "busy", 1),
        ((200, {}, {"entities": {}}), ServiceUnavailableError, "no entity for Q9", 1),
        ((403, {}, ""), UserError, "HTTP 403", 1),
        ((200, {}, {"error": {"code": "badvalue", "info": "No."}}), UserError, "badvalue", 1),
    ],
)
def test_persistent_failure_raises_and_is_not_cached(
    api, read_inputs, response, error_type, message, request_count
):
    api.queued_responses = [response] * request_count
    with pytest.raises(error_type, match=message):
        read_inputs("Q9")
    assert len(api.requests) == request_count
    assert read_inputs("Q9")[0].entity == "Mira"


def test_fingerprint_tracks_revision_after_cache_expiry(api, read_inputs, monkeypatch):
    def compute_fingerprint():
        return find_sources(["Q9"])[0].compute_fingerprint()

    examples, first_fingerprint = read_inputs("Q9"), compute_fingerprint()
    api.add_entities(MIRA | {"lastrevid": 2})
    assert (read_inputs("Q9"), compute_fingerprint(), len(api.requests)) == (examples, first_fingerprint, 2)
    tomorrow = time.time() + 23 * 3600
    monkeypatch.setattr("time.time", lambda: tomorrow)
    assert compute_fingerprint() != first_fingerprint

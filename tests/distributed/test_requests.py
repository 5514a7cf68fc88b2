"""The expansion of records into one request for each target language."""

import pytest

from xf2t.data.records import Example, Fact
from xf2t.distributed.requests import expand_requests, resolve_languages
from xf2t.errors import UserError

MODEL_LANGUAGES = ("gu", "mr")


def format_requests(languages_option, *records):
    """Return the requests for `records`, which are (id, language) pairs, as "id:language" strings."""
    examples = [Example(id, "Asha", (Fact("p", "o"),), language) for id, language in records]
    requests = expand_requests(
        examples, resolve_languages(languages_option, MODEL_LANGUAGES), MODEL_LANGUAGES
    )
    return " ".join(f"{request.id}:{request.language}" for request in requests)


@pytest.mark.parametrize(
    ("languages_option", "expected"),
    [(None, "a:mr b:gu b:mr"), ("all", "a:gu a:mr b:gu b:mr"), ("Gujarati, gu", "a:gu b:gu")],
)
def test_languages_come_from_the_option_then_the_record_then_the_model(languages_option, expected):
    assert format_requests(languages_option, ("a", "mr"), ("b", None)) == expected


@pytest.mark.parametrize(("languages_option", "record_language"), [("gu,ta", None), (None, "ta")])
def test_unsupported_language_is_rejected_by_name(languages_option, record_language):
    with pytest.raises(UserError, match="not trained on Tamil"):
        format_requests(languages_option, ("a", record_language))


def test_duplicate_id_is_rejected_only_within_a_language():
    assert format_requests(None, ("a", "gu"), ("a", "mr")) == "a:gu a:mr"
    with pytest.raises(UserError, match="id 'a'"):
        format_requests("gu", ("a", "gu"), ("a", "mr"))

import pytest

from xf2t.errors import UserError
from xf2t.text.languages import LANGUAGES, find_language


@pytest.mark.parametrize("name", ["or", "OR", "Odia", "oriya", " or "])
def test_find_language_accepts_code_or_name(name):
    assert find_language(name) is LANGUAGES["or"]


def test_unknown_language_error_suggests_closest_name():
    with pytest.raises(UserError, match=r"'Gujrati'.*'gujarati'"):
        find_language("Gujrati")

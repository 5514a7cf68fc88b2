import pytest
from helpers.tiny_models import TINY_MODEL_SETTINGS, get_tiny_split

from xf2t.data.records import Example, Fact
from xf2t.models.factory import create_model
from xf2t.text.dates import get_month_spellings
from xf2t.text.languages import LANGUAGES

FACTS = (
    Fact("date of birth", "08 November 1939"),
    Fact("height", "1.850"),
    Fact("population", "100000"),
    Fact("area", "1000000000"),
)


@pytest.fixture(scope="session")
def bundle():
    """An untrained model whose tokenizer covers every month name, brackets, and native digits."""
    month_examples = []
    for language in LANGUAGES:
        text = " ".join(spelling.text for spelling in get_month_spellings(language)) + " (a) [b] {c}; ., १२३"
        month_examples.append(Example("1", "Asha Rao", FACTS, language, text=text))
    config = TINY_MODEL_SETTINGS.model_copy(update={"pieces": 900})
    return create_model(config, get_tiny_split("train", tuple(LANGUAGES)) + month_examples, 0)

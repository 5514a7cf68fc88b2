import random

import numpy as np
import pytest

from xf2t.data.readers.reader import read_examples
from xf2t.data.records import Example, Fact
from xf2t.errors import UserError
from xf2t.similarity.embedders import fit_embedder, load_embedder
from xf2t.similarity.matching import WordSimilarity

OCCUPATIONS = {"poet": "कवी", "singer": "गायक", "writer": "लेखक", "player": "खेळाडू", "teacher": "शिक्षक"}
COUNTRIES = {"India": "भारत", "Egypt": "मिस्र", "Greece": "यूनान"}


def generate_corpus():
    rng = random.Random(0)
    for index in range(200):
        occupation, country = rng.choice(list(OCCUPATIONS)), rng.choice(list(COUNTRIES))
        name = "".join(rng.choices("bdgklmnprstaiu", k=6))
        facts = (Fact("occupation", occupation), Fact("country", country))
        yield Example(
            str(index),
            name,
            facts,
            "mr",
            text=f"{name} {COUNTRIES[country]} येथील {OCCUPATIONS[occupation]} आहे.",
        )


def test_corpus_embedder_learns_translations_and_round_trips(tmp_path):
    english, marathi = map(list, zip(*(OCCUPATIONS | COUNTRIES).items(), strict=True))
    embedder = fit_embedder("corpus", generate_corpus())
    matrix = WordSimilarity(embedder).compute_matrix(marathi, english)
    assert matrix.diagonal().min() > 0.8
    assert matrix[~np.eye(len(matrix), dtype=bool)].max() < 0.5
    embedder.save(tmp_path)
    assert np.array_equal(WordSimilarity(load_embedder(tmp_path)).compute_matrix(marathi, english), matrix)


def test_lexicon_is_independent_of_corpus_order(tmp_path):
    for name, examples in (("forward", generate_corpus()), ("backward", reversed(list(generate_corpus())))):
        fit_embedder("corpus", examples).save(tmp_path / name)
    for file in (tmp_path / "forward").iterdir():
        assert file.read_bytes() == (tmp_path / "backward" / file.name).read_bytes()


def test_unseen_names_match_phonetically_across_scripts():
    names = {
        "Sachin": "सचिन",
        "Tendulkar": "তেন্ডুলকর",
        "Gandhi": "காந்தி",
        "Allahabad": "అలహాబాదులోని",
        "Rahul": "ರಾಹುಲ್",
        "Kerala": "കേരളം",
        "Manmohan": "ਮਨਮੋਹਨ",
        "Patnaik": "ପଟ୍ଟନାୟକ",
        "Narendra": "નરેન્દ્ર",
    }
    matrix = WordSimilarity(fit_embedder("corpus", [])).compute_matrix(list(names.values()), list(names))
    assert matrix.diagonal().min() > 0.5
    assert matrix[~np.eye(len(names), dtype=bool)].max() < 0.3


@pytest.mark.slow
def test_lexicon_learns_translations_from_real_corpus(real_data):
    embedder = fit_embedder("corpus", read_examples([str(real_data / "xlalign/gu/val.jsonl.gz")]))
    matrix = WordSimilarity(embedder).compute_matrix(["જન્મ", "કવિ", "પુરસ્કાર"], ["birth", "poet", "award"])
    assert np.array_equal(matrix > 0.5, np.eye(3))


def test_missing_or_incompatible_metadata_raises(tmp_path):
    with pytest.raises(UserError, match="no fitted similarity"):
        load_embedder(tmp_path)
    (tmp_path / "similarity.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match="format 99"):
        load_embedder(tmp_path)

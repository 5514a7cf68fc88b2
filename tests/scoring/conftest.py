import random
import string

import pytest
import torch
from transformers import BertConfig, BertModel, BertTokenizer

from xf2t.data.records import Example, Fact
from xf2t.similarity.embedders import fit_embedder
from xf2t.similarity.matching import WordSimilarity

OCCUPATIONS = ["poet", "singer", "writer", "player"]
CLAUSES = ["who won prizes", "and loved cricket", "from a poor family"]
LIFE_EVENTS = ["was born", "went to school", "then married", "finally died"]


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bert")
    words = sorted(
        set(" ".join([*OCCUPATIONS, *CLAUSES, *LIFE_EVENTS, "is occupation"]).split())
        | set(string.ascii_lowercase)
    )
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(directory)
    torch.manual_seed(0)
    dimensions = {
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 32,
    }
    BertModel(BertConfig(vocab_size=len(tokens), **dimensions)).save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="session")
def encoder_similarity(tiny_bert):
    return WordSimilarity(fit_embedder(tiny_bert, []))


@pytest.fixture(scope="session")
def corpus_similarity():
    return WordSimilarity(fit_embedder("corpus", []))


def _generate_names(count):
    rng = random.Random(0)
    return ["".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(count)]


@pytest.fixture(scope="session")
def labeled_examples():
    """Coverage examples that are complete if a fact has their clause, so the text alone is uninformative."""
    rng, examples = random.Random(0), []
    for index, name in enumerate(_generate_names(200)):
        occupation, clause, is_complete = rng.choice(OCCUPATIONS), rng.choice(CLAUSES), rng.random() < 0.4
        facts = (Fact("occupation", occupation), *[Fact("is", clause)] * is_complete)
        text, scores = f"{name} is a {occupation} {clause}.", {"complete": float(is_complete)}
        examples.append(Example(str(index), name, facts, ("en", "hi")[index % 2], text=text, scores=scores))
    return examples


@pytest.fixture(scope="session")
def biography_sentences():
    return [
        Example(
            f"{name}-{position}",
            name,
            (),
            "en",
            text=f"{name} {event} in {1900 + 20 * position}.",
            position=position,
        )
        for name in _generate_names(60)
        for position, event in enumerate(LIFE_EVENTS)
    ]

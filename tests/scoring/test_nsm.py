import numpy as np
import pytest

from xf2t.data.records import Example, Fact
from xf2t.scoring.lexical import NSMScorer
from xf2t.similarity.embedders import EncoderEmbedder
from xf2t.similarity.matching import WordSimilarity


class FixedCosineEmbedder(EncoderEmbedder):
    """Embeds a, b and c with cosines 1, 1/4 and -1 to the facts' words, which all lie on the first axis."""

    def __init__(self):
        self.dimension = 2

    def embed_words(self, words):
        cosines = np.array([{"b": 0.25, "c": -1}.get(word, 1) for word in words])
        return np.column_stack([cosines, np.sqrt(1 - cosines**2)]), np.zeros(len(words))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a b a", ((1 + 0.25 + 1) + (0.5 + 0.5) + 0.25 ** (1 / 3)) / 6),
        ("a b", (1 + 0.25 + 0.5) / 3),
        ("a c", (1 + 1e-5 + 1e-5**0.5) / 3),
        ("१९४७", 1),
        ("1948", 1e-5),
        ("...", 0),
    ],
)
def test_nsm_matches_hand_computed_values(text, expected):
    example = Example("1", "E", (Fact("born", "1947"),), text=text)
    assert NSMScorer(WordSimilarity(FixedCosineEmbedder()))([example]) == pytest.approx([expected], rel=1e-6)


def test_encoder_similarity_matches_sentence_transformers(tiny_bert, encoder_similarity):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(tiny_bert)
    expected = model.similarity(model.encode(["poet", "cricket"]), model.encode(["singer"])).numpy()
    matrix = encoder_similarity.compute_matrix(["poet", "cricket", "7"], ["singer"])
    assert matrix[:, 0] == pytest.approx([*expected[:, 0], 0], abs=1e-5)

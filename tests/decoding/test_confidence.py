import math

import pytest
import torch
from helpers.tiny_models import get_tiny_split

from xf2t.config.generation import DecodingConfig
from xf2t.data.records import Example, Fact
from xf2t.decoding.base import DecoderCapacity
from xf2t.decoding.beam_search import BeamSearch
from xf2t.decoding.confidence import ConfidenceRescorer
from xf2t.decoding.glossary import Glossary
from xf2t.models.t5 import EOS_ID
from xf2t.runtime.packing import TokenSequences
from xf2t.similarity.embedders import fit_embedder
from xf2t.similarity.matching import WordSimilarity

EXAMPLE = Example("1", "Asha Rao", (Fact("date of birth", "08 November 1939"),), "en")
GLOSSARY = Glossary({"en": {"Asha": {"born": 0.5}, "Rao": {"poet": 1.0}, "Other": {"was": 1.0}}})
SOURCES = TokenSequences.from_lists([[EOS_ID]])


class ScriptedDecoder:
    """A `Decoder` that favors `token_ids[i]` at step `i`, regardless of the previous tokens."""

    supports_cuda_graphs = False

    def __init__(self, bundle, token_ids):
        self.capacity = DecoderCapacity(1, 1, len(token_ids) + 1, 4096, torch.device("cpu"))
        self.next_tokens, self.vocab_size = iter([*token_ids, EOS_ID]), len(bundle.tokenizer)

    def prefill(self, sources): ...
    def reorder_cache(self, beam_indices): ...
    def move_rows(self, finished_rows, active_rows): ...

    def decode_step(self, input_ids):
        logits = torch.zeros(*input_ids.shape, self.vocab_size)
        logits[..., next(self.next_tokens)] = 30
        return logits


def create_search(bundle, decoder, weight):
    rescorer = ConfidenceRescorer(bundle, GLOSSARY, weight, 4, decoder.capacity)
    config = DecodingConfig(length_penalty=0)
    return BeamSearch(decoder, torch.zeros(decoder.vocab_size), config, rescorer=rescorer)


@pytest.mark.parametrize(("text", "support"), [("born poet", 1.5), ("poets was", 0), ("poe, (poet)", 1.0)])
@pytest.mark.parametrize("is_character_level", [False, True])
def test_support_bonus_is_independent_of_tokenization(bundle, text, support, is_character_level):
    character_ids = [bundle.tokenizer.token_to_id(character) for character in f" {text}".replace(" ", "▁")]
    token_ids = character_ids if is_character_level else bundle.tokenizer.encode(text)
    search = create_search(bundle, ScriptedDecoder(bundle, token_ids), weight=2.0)
    assert search(SOURCES, [EXAMPLE]) == [token_ids]
    assert search._finished_scores.item() == pytest.approx(2 * support, abs=1e-4)


def test_high_weight_prefers_supported_word_of_similar_probability(bundle):
    space_id, probable_id, supported_id = (bundle.tokenizer.token_to_id(token) for token in "▁wb")

    class AmbiguousDecoder(ScriptedDecoder):
        def decode_step(self, input_ids):
            logits = super().decode_step(input_ids)
            logits[..., supported_id] = 30 + math.log(0.7) if input_ids.item() == space_id else 0
            return logits

    def decode_first_letter(weight):
        search = create_search(bundle, AmbiguousDecoder(bundle, [space_id, probable_id]), weight)
        return search(SOURCES, [EXAMPLE])[0][1]

    assert (decode_first_letter(0.1), decode_first_letter(8.0)) == (probable_id, supported_id)


def test_glossary_learns_translations_and_round_trips(tmp_path):
    examples = get_tiny_split("train", ("hi",), 600)
    glossary = Glossary.fit(examples, WordSimilarity(fit_embedder("corpus", examples)))
    glossary.save(tmp_path)
    assert "नवंबर" in Glossary.load(tmp_path).entries["hi"]["November"]

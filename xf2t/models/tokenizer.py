"""A lossless SentencePiece tokenizer: no normalization, and byte fallback for unknown characters."""

import io
import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import sentencepiece

from xf2t.text.languages import LANGUAGES
from xf2t.transliteration.placeholders import PLACEHOLDERS

COVERAGE_TOKENS = ("<low>", "<medium>", "<high>")
POSITION_TOKENS = ("<first>", "<later>")
UNSUPPORTED_NUMBER_TOKEN = "<loose>"
"""Marks a training example whose text has a number or month that its facts lack."""
_STRUCTURE_TOKENS = ("<H>", "<R>", "<B>", "<T>", "<QR>", "<QT>", "<text>")
_SPECIAL_TOKENS = ("<pad>", "</s>", "<unk>")
_CONTROL_TOKENS = (
    *_STRUCTURE_TOKENS,
    *COVERAGE_TOKENS,
    *POSITION_TOKENS,
    UNSUPPORTED_NUMBER_TOKEN,
    *(f"<{code}>" for code in LANGUAGES),
)
_BYTE_TOKENS = tuple(f"<0x{byte:02X}>" for byte in range(256))
_DIGIT_PATTERN = re.compile(r"\d")
_UNMERGEABLE_PATTERN = re.compile(rf"[\d{PLACEHOLDERS}]")
_VOCAB_SIZE_MULTIPLE = 64
"""Matmul hardware and the top-k of beam search both process the vocabulary in blocks."""


class Tokenizer:
    """A SentencePiece unigram model. No input text encodes to a control token."""

    def __init__(self, model_proto: bytes) -> None:
        self._model_proto = model_proto
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model_proto)

    @classmethod
    def from_scores(cls, scores: Mapping[str, float], leading_tokens: Collection[str] = ()) -> Self:
        """Build a tokenizer from text tokens and their log-probabilities, adding control and byte tokens.

        `leading_tokens` get the ids directly after the special tokens. Longer tokens that contain a digit
        are dropped, so that a model can copy a number digit by digit and decoding can constrain it.
        """
        from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

        reserved = (*_SPECIAL_TOKENS, *_CONTROL_TOKENS, *_BYTE_TOKENS)
        text_scores = {
            token: score
            for token, score in scores.items()
            if token not in reserved and not (len(token) > 1 and _DIGIT_PATTERN.search(token))
        }
        spare_count = -(len(reserved) + len(text_scores)) % _VOCAB_SIZE_MULTIPLE
        tokens = [*reserved, *(f"<spare_{index}>" for index in range(spare_count)), *text_scores]
        tokens.sort(key=lambda token: token not in _SPECIAL_TOKENS and token not in leading_tokens)
        proto, token_types = ModelProto(), ModelProto.SentencePiece
        for token in tokens:
            if token in text_scores:
                proto.pieces.add(piece=token, score=text_scores[token])
            elif token == "<unk>":
                proto.pieces.add(piece=token, type=token_types.UNKNOWN)
            else:
                proto.pieces.add(
                    piece=token, type=token_types.BYTE if token in _BYTE_TOKENS else token_types.CONTROL
                )
        proto.trainer_spec.byte_fallback = True
        proto.normalizer_spec.name = "identity"
        proto.normalizer_spec.remove_extra_whitespaces = False
        return cls(proto.SerializeToString())

    @classmethod
    def train(cls, texts: Sequence[str], vocab_size: int, phrase_counts: Mapping[str, int]) -> Self:
        """Return a tokenizer for `texts` with about `vocab_size` tokens, or fewer for a small corpus.

        Each phrase in `phrase_counts` becomes a single token.
        """
        word_counts = Counter(word for text in texts for word in text.split())
        characters = set("▁0123456789").union(*texts).difference(" ", PLACEHOLDERS)
        reserved_count = len(_CONTROL_TOKENS) + len(_BYTE_TOKENS) + len(PLACEHOLDERS) + len(phrase_counts)
        budget = max(vocab_size - reserved_count, len(characters))
        # `split_digits` handles only ASCII digits, so "0" replaces every character that must not be merged.
        masked_words = [_UNMERGEABLE_PATTERN.sub("0", word) for word in word_counts]
        # BPE proposes the tokens, because the unigram trainer misses words that occur in no longer word.
        bpe = _train_bpe((_UNMERGEABLE_PATTERN.sub("0", text) for text in texts), budget + budget // 4)
        token_counts: Counter[str] = Counter()
        for tokens, count in zip(bpe.encode(masked_words, out_type=str), word_counts.values(), strict=True):
            for token in tokens:
                token_counts[token] += count
        # Many merges are only intermediate steps, so select tokens by their count in the final segmentation.
        merged = [token for token, _ in token_counts.most_common() if len(token) > 1][
            : budget - len(characters)
        ]
        vocab_counts = {token: token_counts[token] + 1 for token in [*sorted(characters), *merged]}
        vocab_counts |= {f" {phrase}".replace(" ", "▁"): count for phrase, count in phrase_counts.items()}
        vocab_counts |= {f"▁{placeholder}": 1 for placeholder in PLACEHOLDERS}
        total = sum(vocab_counts.values())
        return cls.from_scores({token: math.log(count / total) for token, count in vocab_counts.items()})

    def move_to_front(self, token_ids: np.ndarray) -> tuple[Self, int]:
        """Return a reordered tokenizer, and the size of its leading block of ids (a multiple of 64).

        The block holds `token_ids`, their `token_splits`, the placeholders and all single characters.
        """
        leading_ids = [
            *token_ids.tolist(),
            *self.token_splits[token_ids].flatten().tolist(),
            *self.placeholder_ids,
        ]
        leading_tokens = {self.tokens[token_id] for token_id in leading_ids}
        leading_tokens |= {token for token in self.scores if len(token) == 1}
        leading_tokens &= self.scores.keys()
        leading_count = len(_SPECIAL_TOKENS) + len(leading_tokens)
        block_size = -(-leading_count // _VOCAB_SIZE_MULTIPLE) * _VOCAB_SIZE_MULTIPLE
        return self.from_scores(self.scores, leading_tokens), block_size

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read spiece.model in `directory`."""
        return cls((directory / "spiece.model").read_bytes())

    def save(self, directory: Path) -> None:
        """Write spiece.model to `directory`, and an equivalent tokenizer.json for `transformers`."""
        from tokenizers import Tokenizer as HFTokenizer
        from tokenizers import decoders, models, normalizers, processors

        (directory / "spiece.model").write_bytes(self._model_proto)
        vocab = [(token, self.scores.get(token, -1e4)) for token in self.tokens]
        hf_tokenizer = HFTokenizer(models.Unigram(vocab, self.token_to_id("<unk>"), byte_fallback=True))
        hf_tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
        hf_tokenizer.decoder = decoders.Sequence(
            [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
        )
        hf_tokenizer.post_processor = processors.TemplateProcessing(
            "$A </s>", special_tokens=[("</s>", self.token_to_id("</s>"))]
        )
        control_tokens = [token for token in _CONTROL_TOKENS if token in self.tokens]
        hf_tokenizer.add_special_tokens([*_SPECIAL_TOKENS, *control_tokens])
        hf_tokenizer.save(str(directory / "tokenizer.json"))
        config = dict(zip(("pad_token", "eos_token", "unk_token"), _SPECIAL_TOKENS, strict=True))
        (directory / "tokenizer_config.json").write_text(
            json.dumps({"tokenizer_class": "TokenizersBackend", **config})
        )

    def __len__(self) -> int:
        return len(self._processor)

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        return type(self), (self._model_proto,)

    def token_to_id(self, token: str) -> int:
        """Return the id of `token`, or that of `<unk>` if it is not in the vocabulary."""
        return self._processor.piece_to_id(token)

    def encode(self, text: str) -> list[int]:
        """Return the token ids of `text`, without EOS."""
        if "▁" not in text:
            return self._processor.encode(text)
        # SentencePiece's space marker would decode to a space, so encode the text from there on as bytes.
        return self._processor.encode(text.partition("▁")[0]) + [
            self.token_to_id(_BYTE_TOKENS[byte]) for byte in text[text.index("▁") :].encode()
        ]

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        """Return the text of each of `sequences`, without control tokens."""
        return self._processor.decode(sequences) if sequences else []

    @cached_property
    def tokens(self) -> list[str]:
        """The token string of each id."""
        return self._processor.id_to_piece(list(range(len(self))))

    @cached_property
    def is_text(self) -> np.ndarray:
        """[vocab_size]: false for control tokens, byte tokens and `<unk>`."""
        processor, ids = self._processor, list(range(len(self)))
        return ~np.any([processor.is_control(ids), processor.is_byte(ids), processor.is_unknown(ids)], axis=0)

    @cached_property
    def placeholder_ids(self) -> range:
        """The ids of the name placeholders, in order. The range is empty for a pretrained model."""
        first_id = self.token_to_id(f"▁{PLACEHOLDERS[0]}")
        return (
            range(0)
            if self._processor.is_unknown(first_id)
            else range(first_id, first_id + len(PLACEHOLDERS))
        )

    @cached_property
    def scores(self) -> dict[str, float]:
        """The log-probability of each text token."""
        return {
            self.tokens[token_id]: self._processor.get_score(token_id)
            for token_id in self.is_text.nonzero()[0].tolist()
        }

    @cached_property
    def token_splits(self) -> np.ndarray:
        """[vocab_size, 2]: the ids of each token's most probable split in two, or zeros if it has none."""
        token_splits, scores = np.zeros((len(self), 2), np.int32), self.scores
        for token in scores:
            splits = [(token[:index], token[index:]) for index in range(1, len(token))]
            if valid_splits := [split for split in splits if split[0] in scores and split[1] in scores]:
                best_split = max(valid_splits, key=lambda split: sum(map(scores.__getitem__, split)))
                token_splits[self.token_to_id(token)] = [self.token_to_id(half) for half in best_split]
        return token_splits


def _train_bpe(texts: Iterable[str], vocab_size: int) -> sentencepiece.SentencePieceProcessor:
    """Return a BPE model of `texts` with at most `vocab_size` text tokens."""
    model_proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model_proto,
        model_type="bpe",
        vocab_size=vocab_size + len(_SPECIAL_TOKENS),
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        split_digits=True,
        max_sentence_length=1 << 16,
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model_proto.getvalue())

"""The word embedders behind `WordSimilarity`: a sentence-transformers model, or one fitted on the corpus."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from safetensors.numpy import load_file, save_file

from xf2t.data.records import Example
from xf2t.errors import UserError
from xf2t.similarity.lexicon import Lexicon, get_phonetic_stem
from xf2t.similarity.phonetic import (
    EMBEDDING_DIMENSION,
    compute_phonetic_embeddings,
    rescale_phonetic_cosines,
)
from xf2t.similarity.serialization import read_metadata, write_metadata

CORPUS_EMBEDDER = "corpus"
"""The value of a `similarity` setting that selects `CorpusEmbedder`."""
ENCODER_DIRECTORY = "encoder"
"""The subdirectory of a saved embedder with a copy of its encoder, for nodes without access to it."""
_LEXICON_FILE = "lexicon.safetensors"


class WordEmbedder(Protocol):
    """Embeds words, and converts the cosines of their embeddings to similarities."""

    dimension: int

    def embed_words(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return unit vectors [words, dimension], and lexicon ids [words] for `compute_similarity`."""

    def compute_similarity(
        self, cosines: np.ndarray, text_ids: np.ndarray, fact_ids: np.ndarray
    ) -> np.ndarray:
        """Return word pairs' similarities in [0, 1], from their `cosines` and broadcastable lexicon ids."""

    def embed_sentences(self, texts: Sequence[str]) -> np.ndarray:
        """Return unit vectors [texts, dimension], or [texts, 0] if the embedder supports only words."""

    def save(self, directory: Path) -> None:
        """Write the files that `load_embedder` reads to `directory`."""


class EncoderEmbedder:
    """The `WordEmbedder` whose similarity is the cosine under a sentence-transformers model."""

    def __init__(self, name: str, device: str = "cpu", local_copy: Path | None = None) -> None:
        """Load the model `name`, a Hub name or a directory, or its `local_copy` if one is given."""
        from sentence_transformers import SentenceTransformer  # This import takes seconds.

        self._name = name
        try:
            self._model = SentenceTransformer(str(local_copy or name), device=device)
        except OSError as error:
            raise UserError(
                f"The encoder '{name}' could not be loaded: {str(error).splitlines()[0]}\n"
                f"Name a sentence-transformers model or directory, or '{CORPUS_EMBEDDER}', "
                "which needs no download."
            ) from error
        self.dimension = self._encode_texts([name], batch_size=1).shape[1]

    def embed_words(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return unit vectors [words, dimension], and lexicon ids that are all 0."""
        return self._encode_texts(words, batch_size=256), np.zeros(len(words), np.int64)

    def compute_similarity(
        self, cosines: np.ndarray, text_ids: np.ndarray, fact_ids: np.ndarray
    ) -> np.ndarray:
        """Return `cosines` clipped to [0, 1]."""
        return cosines.clip(0, 1)

    def embed_sentences(self, texts: Sequence[str]) -> np.ndarray:
        """Return unit vectors [texts, dimension]."""
        return self._encode_texts(texts, batch_size=32)

    def save(self, directory: Path) -> None:
        """Write the encoder's name, but not its weights, to `directory`."""
        save_encoder_name(self._name, directory)

    def _encode_texts(self, texts: Sequence[str], batch_size: int) -> np.ndarray:
        vectors = self._model.encode(
            list(texts), batch_size=batch_size, normalize_embeddings=True, show_progress_bar=False
        )
        return np.asarray(vectors, dtype=np.float32)


class CorpusEmbedder:
    """The `WordEmbedder` under which two words are similar if the corpus aligns them or they sound alike."""

    dimension = EMBEDDING_DIMENSION

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._stem_ids = {stem: index for index, stem in enumerate(lexicon.stems)}
        # A sentinel above all pair ids saves a bounds check after the binary search.
        self._pairs = np.append(lexicon.pairs, np.iinfo(np.int64).max)
        self._strengths = np.append(lexicon.strengths, np.float32(0))

    def embed_words(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return phonetic embeddings [words, dimension] and stem ids, with 0 (NULL) for an unknown stem."""
        vectors = compute_phonetic_embeddings(words)
        return vectors, np.array([self._stem_ids.get(get_phonetic_stem(word), 0) for word in words])

    def compute_similarity(
        self, cosines: np.ndarray, text_ids: np.ndarray, fact_ids: np.ndarray
    ) -> np.ndarray:
        """Return the maximum of each pair's phonetic similarity and its strength in the lexicon."""
        pairs = text_ids * len(self._stem_ids) + fact_ids
        indices = np.searchsorted(self._pairs, pairs)
        strengths = self._strengths[indices] * (self._pairs[indices] == pairs)
        return np.maximum(rescale_phonetic_cosines(cosines), strengths)

    def embed_sentences(self, texts: Sequence[str]) -> np.ndarray:
        """Return an empty array [texts, 0], since this embedder supports only words."""
        return np.zeros((len(texts), 0), np.float32)

    def save(self, directory: Path) -> None:
        """Write the lexicon to `directory`."""
        write_metadata(directory, "similarity", source=CORPUS_EMBEDDER, stems=self._lexicon.stems)
        arrays = {"pairs": self._lexicon.pairs, "strengths": self._lexicon.strengths}
        save_file(arrays, directory / _LEXICON_FILE)


def fit_embedder(name: str, examples: Iterable[Example], device: str = "cpu") -> WordEmbedder:
    """Return an embedder fitted on `examples` if `name` is "corpus", or else load the encoder `name`."""
    return CorpusEmbedder(Lexicon.fit(examples)) if name == CORPUS_EMBEDDER else EncoderEmbedder(name, device)


def load_embedder(directory: Path, device: str = "cpu") -> WordEmbedder:
    """Return the embedder saved in `directory`. An encoder is loaded on `device`."""
    metadata = read_metadata(directory, "similarity")
    if metadata["source"] != CORPUS_EMBEDDER:
        local_copy = directory / ENCODER_DIRECTORY
        return EncoderEmbedder(metadata["source"], device, local_copy if local_copy.exists() else None)
    arrays = load_file(directory / _LEXICON_FILE)
    return CorpusEmbedder(Lexicon(metadata["stems"], arrays["pairs"], arrays["strengths"]))


def save_encoder_name(name: str, directory: Path) -> None:
    """Write to `directory` the metadata from which `load_embedder` loads the encoder `name`."""
    path = Path(name)  # A local path is made absolute, because Ray actors have other working directories.
    write_metadata(directory, "similarity", source=str(path.resolve()) if path.is_dir() else name)


def get_encoder_name(files: Mapping[str, bytes]) -> str | None:
    """Return the encoder that a directory's `files` refer to, or None if they hold no `EncoderEmbedder`."""
    name = json.loads(files["similarity.json"])["source"] if "similarity.json" in files else CORPUS_EMBEDDER
    return None if name == CORPUS_EMBEDDER else str(name)

"""BLEU and chrF++, computed by sacreBLEU from additive per-example statistics."""

from collections.abc import Sequence
from unicodedata import normalize

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from xf2t.data.records import Example

# A sacreBLEU signature includes the number of references, which a metric only knows once it has read some.
_PLACEHOLDER_REFERENCES = [["reference"]]


class BleuMetric:
    """Corpus BLEU."""

    def __init__(self) -> None:
        # `force` only silences a warning about text that looks tokenized.
        self._metric = BLEU(tokenize="13a", force=True, references=_PLACEHOLDER_REFERENCES)
        self.signatures = {"bleu": str(self._metric.get_signature())}

    def compute_statistics(self, texts: Sequence[str], references: Sequence[Example]) -> np.ndarray:
        """Return [len(texts), 10]: the two lengths, then the matched and the total n-gram counts by order."""
        pairs = zip(*_normalize_texts(texts, references), strict=True)
        rows = (self._metric.corpus_score([text], [[reference]]) for text, reference in pairs)
        return np.array([(row.sys_len, row.ref_len, *row.counts, *row.totals) for row in rows])

    def compute_scores(self, totals: np.ndarray) -> dict[str, float]:
        """Return the BLEU of the examples whose statistics sum to `totals`."""
        output_length, reference_length = totals[:2].astype(int).tolist()
        matched_counts, total_counts = totals[2:].reshape(2, -1).tolist()
        result = BLEU.compute_bleu(
            matched_counts, total_counts, output_length, reference_length, self._metric.smooth_method
        )
        return {"bleu": result.score}


class ChrfMetric:
    """Corpus chrF++.

    sacreBLEU has no public access to chrF's n-gram counts, which subsets and the bootstrap sum. This class
    is the only caller of its private methods, and pyproject.toml bounds its version for that reason.
    """

    def __init__(self) -> None:
        self._metric = CHRF(word_order=2, references=_PLACEHOLDER_REFERENCES)
        self.signatures = {"chrf++": str(self._metric.get_signature())}

    def compute_statistics(self, texts: Sequence[str], references: Sequence[Example]) -> np.ndarray:
        """Return a row of character and word n-gram counts for each of `texts`."""
        hypotheses, reference_texts = _normalize_texts(texts, references)
        return np.array(self._metric._extract_corpus_statistics(hypotheses, [reference_texts]))

    def compute_scores(self, totals: np.ndarray) -> dict[str, float]:
        """Return the chrF++ of the examples whose statistics sum to `totals`."""
        return {"chrf++": self._metric._compute_score_from_stats(totals.tolist()).score}


def _normalize_texts(texts: Sequence[str], references: Sequence[Example]) -> tuple[list[str], list[str]]:
    """Return `texts` and the texts of `references` in Unicode NFC."""
    return (
        [normalize("NFC", text) for text in texts],
        [normalize("NFC", reference.text or "") for reference in references],
    )

"""Calibrates xPARENT's T for a word similarity, on a corpus's validation split.

python benchmarks/threshold.py CORPUS [--similarity corpus] [--sentences 200]
"""

from argparse import ArgumentParser
from random import Random

import numpy as np

from xf2t.data.readers.reader import read_examples
from xf2t.data.terms import get_value_terms, is_number, split_terms
from xf2t.similarity.embedders import CORPUS_EMBEDDER, fit_embedder
from xf2t.similarity.matching import WordSimilarity

THRESHOLDS = np.arange(1, 20) / 20


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="with a train and a validation split")
    parser.add_argument("--similarity", default=CORPUS_EMBEDDER, help="or a sentence-transformers model")
    parser.add_argument("--sentences", type=int, default=200, help="of each language")
    arguments = parser.parse_args()

    corpus = list(read_examples([arguments.corpus]))
    similarity = WordSimilarity(
        fit_embedder(arguments.similarity, (example for example in corpus if example.split == "train"))
    )
    validation = [example for example in corpus if example.split == "validation"]
    Random(0).shuffle(validation)
    youden_scores = []
    for language in sorted({str(example.language) for example in validation}):
        sample = [example for example in validation if example.language == language][: arguments.sentences]
        texts = [split_terms(example.text or "") for example in sample]
        facts = [[term for term in get_value_terms(example) if not is_number(term)] for example in sample]
        # The best T finds the facts' words in their own text, and not in the next one (Youden's J).
        true_positive_rates, false_positive_rates = (
            (similarity.match_terms(candidate_texts, facts)[1].values[:, None] > THRESHOLDS).mean(axis=0)
            for candidate_texts in (texts, texts[1:] + texts[:1])
        )
        youden_scores.append(true_positive_rates - false_positive_rates)
        best = youden_scores[-1].argmax()
        print(
            f"{language}: T {THRESHOLDS[best]}, own text {true_positive_rates[best]:.0%}, "
            f"another {false_positive_rates[best]:.0%}"
        )
    print(f"all: T {THRESHOLDS[np.mean(youden_scores, axis=0).argmax()]}")


if __name__ == "__main__":
    main()

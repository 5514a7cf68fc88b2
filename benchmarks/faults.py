"""Inject faults into sentences that people labelled complete, for the checker and xPARENT to find.

python benchmarks/faults.py XALIGN COVERAGE [--half tuning] [--encoder sentence-transformers/LaBSE]
"""

import time
from argparse import ArgumentParser
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from fault_injection import CONJUNCTIONS, FAULTS, inject_faults

from xf2t.corpus.splits import get_entity_key, is_held_out
from xf2t.data.readers.reader import read_examples, read_source
from xf2t.data.records import Example, Flag, Output, Sentence
from xf2t.data.sources import find_sources
from xf2t.metrics.xparent import WordMatcher, XParent
from xf2t.similarity.embedders import CORPUS_EMBEDDER, fit_embedder
from xf2t.similarity.matching import WordSimilarity
from xf2t.verification.checker import Checker, fit_checker

UNSUPPORTED_KINDS = {"name", "clause", "number"}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("xalign")
    parser.add_argument("coverage")
    parser.add_argument(
        "--half", choices=["reporting", "tuning"], default="reporting", help="of the entities"
    )
    parser.add_argument("--encoder", help="a sentence-transformers model for a second xPARENT")
    arguments = parser.parse_args()

    train_examples, complete = _load_corpora(arguments.xalign, arguments.coverage)
    examples = [
        item for item in complete if is_held_out(item, 0.5, seed=0) == (arguments.half == "reporting")
    ]
    checker = fit_checker(train_examples, WordSimilarity(fit_embedder(CORPUS_EMBEDDER, train_examples)))
    encoders = [WordSimilarity(fit_embedder(arguments.encoder, []))] if arguments.encoder else []
    metrics = [XParent(WordMatcher(similarity)) for similarity in (checker.similarity, *encoders)]

    start = time.process_time()
    before = _compute_flags(checker, examples)
    milliseconds = 1000 * (time.process_time() - start) / len(examples)
    print(
        f"Fitted on {len(train_examples):,} sentences. "
        f"Checked {len(examples):,}, at {milliseconds:.2f} ms each."
    )
    print(*(metric.signatures["xparent"] for metric in metrics), sep="\n")
    print("\n| untouched sentences | flagged |\n| --- | --- |")
    for kinds in [
        UNSUPPORTED_KINDS,
        *({kind} for kind in sorted({flag.kind for flags in before for flag in flags})),
    ]:
        flagged_fraction = fmean(any(flag.kind in kinds for flag in flags) for flags in before)
        print(f"| {', '.join(sorted(kinds))} | {flagged_fraction:.1%} |")

    print("\n| fault | sentences | new flag of the right kind |" + " xPARENT |" * len(metrics))
    print("|" + " --- |" * (3 + len(metrics)))
    for name, (injector, kind) in FAULTS.items():
        faulty_examples = inject_faults(injector, examples)
        originals, faulty = [examples[index] for index in faulty_examples], list(faulty_examples.values())
        recall = fmean(
            any(flag.kind == kind for flag in after - before[index])
            for index, after in zip(faulty_examples, _compute_flags(checker, faulty), strict=True)
        )
        # The untouched sentence is the reference.
        references = [
            replace(item, text=original.text) for item, original in zip(faulty, originals, strict=True)
        ]
        score_changes = [
            f"{_compute_mean_xparent(item, originals, originals):.1f} → "
            f"{_compute_mean_xparent(item, faulty, references):.1f}"
            for item in metrics
        ]
        print(f"| {name} | {len(faulty_examples):,} | {recall:.1%} | {' | '.join(score_changes)} |")


def _load_corpora(xalign: str, coverage: str) -> tuple[list[Example], list[Example]]:
    """Return the training sentences and the sentences labelled complete, which share no entity."""
    corpus = list(read_examples([xalign]))
    rows = (row for source in find_sources([coverage]) for row in read_source(source))
    labelled = [*corpus, *(row for row in rows if isinstance(row, Example))]  # not the Urdu ones
    complete = {
        item.text: item for item in labelled if item.scores.get("complete") and item.language in CONJUNCTIONS
    }
    entities = set(map(get_entity_key, complete.values()))
    train_examples = [
        item
        for item in corpus
        if item.split == "train" and get_entity_key(item) not in entities and item.text not in complete
    ]
    return train_examples, list(complete.values())


def _compute_flags(checker: Checker, examples: Sequence[Example]) -> list[set[Flag]]:
    sentences = [Sentence(str(item.text), tuple(range(len(item.facts)))) for item in examples]
    outputs = [
        Output(item.id, str(item.language), item.entity, sentence.text, (sentence,))
        for item, sentence in zip(examples, sentences, strict=True)
    ]
    return [set(output.sentences[0].flags) for output in checker.check(examples, outputs)]


def _compute_mean_xparent(
    xparent: XParent, outputs: Sequence[Example], references: Sequence[Example]
) -> float:
    return 100 * fmean(
        item.f_score for item in xparent.score_examples([str(item.text) for item in outputs], references)
    )


if __name__ == "__main__":
    main()

"""Repair of the references that a model trains and validates on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from xf2t.data.records import Example
from xf2t.text.references import repair_references


def repair_splits(splits: Mapping[str, Sequence[Example]]) -> dict[str, list[Example]]:
    """Return `splits` with repaired references. The test split is unchanged, as in published scores."""
    originals: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for name, examples in splits.items():
        for example in examples if name != "test" else ():
            if example.language and example.text:
                originals[example.language][example.text] = None
                for sentence in example.sentences:
                    originals[example.language][sentence.text] = None
    repairs = {
        (language, original): repaired
        for language, texts in originals.items()
        for original, repaired in zip(texts, repair_references(list(texts), language), strict=True)
        if repaired != original
    }
    return {
        name: [example if name == "test" else _apply_repairs(example, repairs) for example in examples]
        for name, examples in splits.items()
    }


def _apply_repairs(example: Example, repairs: Mapping[tuple[str, str], str]) -> Example:
    language = example.language or ""
    if (text := repairs.get((language, example.text or ""))) is None:
        return example
    sentences = tuple(
        replace(sentence, text=repairs.get((language, sentence.text), sentence.text))
        for sentence in example.sentences
    )
    return replace(example, text=text, sentences=sentences)

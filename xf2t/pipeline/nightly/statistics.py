"""The counts and samples in a snapshot's manifest, accumulated one partition at a time."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

_MAX_SAMPLES = 20
_TEXT_COUNT_KEYS = ("total", "generated", "added", "changed", "deleted", "empty", "flagged")
_SENTENCE_COUNT_KEYS = ("sentences", "flagged_sentences")
_PRESENT_ENTITY_KEYS = ("new", "changed", "unchanged", "stale")


@dataclass
class TextStatistics:
    """The counts and the generation cost of a set of outputs."""

    counts: Counter[str] = field(default_factory=Counter)
    flag_counts: Counter[str] = field(default_factory=Counter)
    """By flag kind, the number of outputs that have such a flag."""
    core_seconds: float = 0
    gpu_seconds: float = 0

    @classmethod
    def from_tables(cls, outputs: pa.Table, generated: pa.Table, changes: pa.Table) -> Self:
        """Return the statistics of `outputs`, given its newly `generated` pending rows and its `changes`."""
        sentences = outputs["sentences"].combine_chunks()
        flags_by_sentence = sentences.flatten().field("flags")
        # The next three arrays have one element per flag.
        flag_kinds = flags_by_sentence.flatten().field("kind")
        sentence_indices = pc.list_parent_indices(flags_by_sentence)
        output_indices = pc.list_parent_indices(sentences).take(sentence_indices)
        added_count, deleted_count = changes["old"].null_count, changes["new"].null_count
        counts = Counter(
            total=len(outputs),
            generated=len(generated),
            added=added_count,
            changed=len(changes) - added_count - deleted_count,
            deleted=deleted_count,
            empty=pc.equal(outputs["text"].combine_chunks(), "").true_count,
            flagged=len(output_indices.unique()),
            sentences=len(flags_by_sentence),
            flagged_sentences=len(sentence_indices.unique()),
        )
        flag_counts = {
            kind.as_py(): len(output_indices.filter(pc.equal(flag_kinds, kind)).unique())
            for kind in flag_kinds.unique()
        }
        core_seconds, gpu_seconds = (
            pc.sum(generated[column], min_count=0).as_py() for column in ("core_seconds", "gpu_seconds")
        )
        return cls(counts, Counter(flag_counts), core_seconds, gpu_seconds)

    def add(self, other: Self) -> None:
        """Add the counts and cost of `other` in place."""
        self.counts += other.counts
        self.flag_counts += other.flag_counts
        self.core_seconds += other.core_seconds
        self.gpu_seconds += other.gpu_seconds

    def to_json(self) -> dict[str, Any]:
        """Return the counts as the manifest stores them under `texts` and for each language."""
        counts = {key: self.counts[key] for key in (*_TEXT_COUNT_KEYS, *_SENTENCE_COUNT_KEYS)}
        return {**counts, "flags": dict(sorted(self.flag_counts.items()))}


class SnapshotStatistics:
    """The entity counts, the text statistics overall and by language, and samples of changes and failures."""

    def __init__(self) -> None:
        self.texts = TextStatistics()
        self._texts_by_language: dict[str, TextStatistics] = defaultdict(TextStatistics)
        self._entity_counts: Counter[str] = Counter()
        self._change_samples: list[dict[str, Any]] = []
        self._failure_samples: list[dict[str, Any]] = []

    def add_partition(
        self,
        entity_counts: Counter[str],
        texts_by_language: Mapping[str, TextStatistics],
        changes: pa.Table,
        failures: pa.Table,
    ) -> None:
        """Add one partition's counts, and sample its `changes` and `failures` up to `_MAX_SAMPLES` in all."""
        self._entity_counts += entity_counts + Counter(failed=len(failures))
        for language, statistics in texts_by_language.items():
            self._texts_by_language[language].add(statistics)
            self.texts.add(statistics)
        # `changes` is grouped by language, so a strided sample covers more languages than its first rows.
        sample_indices = range(len(changes))[:: len(changes) // _MAX_SAMPLES + 1]
        change_samples = changes.take(pa.array(sample_indices, pa.int64())).to_pylist()
        self._change_samples = [*self._change_samples, *change_samples][:_MAX_SAMPLES]
        self._failure_samples = [*self._failure_samples, *failures[:_MAX_SAMPLES].to_pylist()][:_MAX_SAMPLES]

    def to_json(self) -> dict[str, Any]:
        """Return the manifest's `entities`, `texts`, `languages`, `failures` and `changes`."""
        entity_counts = {
            key: self._entity_counts[key] for key in (*_PRESENT_ENTITY_KEYS, "deleted", "failed")
        }
        return {
            "entities": {"total": sum(entity_counts[key] for key in _PRESENT_ENTITY_KEYS), **entity_counts},
            "texts": self.texts.to_json(),
            "languages": {
                language: statistics.to_json()
                for language, statistics in sorted(self._texts_by_language.items())
            },
            "failures": self._failure_samples,
            "changes": self._change_samples,
        }

"""Statistics of any number of outputs, and a sample of the worst, in one pass and constant memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xf2t.data.records import Example, FlagKind, Output
from xf2t.data.schema import examples_from_table, outputs_from_table
from xf2t.report.charts import Axis, Distribution, Histogram
from xf2t.report.entries import build_entry
from xf2t.storage.base import StoragePath

FLAG_KINDS: tuple[str, ...] = get_args(FlagKind)


@dataclass(frozen=True)
class FlagArrays:
    """The flags and support scores of a table of outputs, as arrays. No row becomes a Python object."""

    languages: dict[str, np.ndarray]
    """By language, a [texts] mask of its texts."""
    flags: np.ndarray
    """[texts, kinds]: the flag counts."""
    support: np.ndarray
    """[sentences]: the support scores, NaN where unchecked."""
    text_indices: np.ndarray
    """[sentences]: the index of each sentence's text."""

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        by_text = table["sentences"].combine_chunks()
        sentences, text_indices = by_text.flatten(), _get_parent_indices(by_text)
        by_sentence = sentences.field("flags")
        kinds = pc.index_in(by_sentence.flatten().field("kind"), pa.array(FLAG_KINDS)).to_numpy()
        flags = np.zeros((len(table), len(FLAG_KINDS)), int)
        np.add.at(flags, (text_indices[_get_parent_indices(by_sentence)], kinds), 1)
        codes = table["language"]
        languages = {code: pc.equal(codes, code).to_numpy() for code in codes.unique().to_pylist()}
        return cls(languages, flags, sentences.field("support").to_numpy(zero_copy_only=False), text_indices)

    def argsort_worst_first(self) -> np.ndarray:
        """Return the text indices by descending flag count, then by ascending minimum support."""
        min_support = np.ones(len(self.flags))
        np.fmin.at(min_support, self.text_indices, self.support)
        return np.lexsort((min_support, -self.flags.sum(1)))


def _get_parent_indices(lists: pa.ListArray) -> np.ndarray:
    """Return, for each item of the flattened `lists`, the index of its list."""
    return np.repeat(np.arange(len(lists)), lists.value_lengths().to_numpy())


MAX_SAMPLE_TEXTS = 3000
MAX_SAMPLE_LINES = 30_000
"""A limit on sentences plus facts, which bounds the page size when entities have hundreds of facts."""
_BATCH_BYTES = 16 << 20
_SUPPORT_BIN_COUNT = 20


@dataclass
class OutputStatistics:
    """Counts of texts and flags. The names match a snapshot manifest's, so one template renders both."""

    total: int = 0
    sentences: int = 0
    flagged: int = 0
    by_kind: np.ndarray = field(default_factory=lambda: np.zeros(len(FLAG_KINDS), int))
    """The number of texts that have each kind of flag."""
    support_counts: np.ndarray = field(default_factory=lambda: np.zeros(_SUPPORT_BIN_COUNT, int))
    support_sum: float = 0.0

    def add(self, flag_arrays: FlagArrays, mask: np.ndarray) -> None:
        """Add the texts of `flag_arrays` that the boolean `mask` selects."""
        has_flag, support = flag_arrays.flags[mask] > 0, flag_arrays.support[mask[flag_arrays.text_indices]]
        self.total += len(has_flag)
        self.sentences += len(support)
        self.flagged += int(has_flag.any(1).sum())
        self.by_kind += has_flag.sum(0)
        self.support_counts += np.histogram(support, _SUPPORT_BIN_COUNT, (0, 1))[0]
        self.support_sum += float(np.nansum(support))

    @property
    def flags(self) -> dict[str, int]:
        return dict(zip(FLAG_KINDS, self.by_kind.tolist(), strict=True))

    @property
    def mean_support(self) -> float | None:
        return self.support_sum / checked if (checked := int(self.support_counts.sum())) else None


@dataclass(frozen=True)
class OutputSummary:
    """Overall and per-language statistics of a set of outputs, with a sample of the worst."""

    overall: OutputStatistics
    languages: dict[str, OutputStatistics]
    sample: list[Output]
    """Worst first."""

    @property
    def support(self) -> Distribution:
        histograms = {
            language: Histogram(statistics.support_counts, statistics.mean_support)
            for language, statistics in self.languages.items()
            if statistics.mean_support is not None
        }
        return Distribution("Support of the sentences", Axis(0, 1), histograms)


def summarize_outputs(tables: Iterable[pa.Table]) -> OutputSummary:
    """Return the statistics of all outputs in `tables`, and a sample of at most `MAX_SAMPLE_TEXTS`."""
    overall, languages = OutputStatistics(), defaultdict[str, OutputStatistics](OutputStatistics)
    sample_tables: list[pa.Table] = []
    for batch in _batch_tables(tables):
        flag_arrays = FlagArrays.from_table(batch)
        overall.add(flag_arrays, np.ones(len(batch), bool))
        for language, mask in flag_arrays.languages.items():
            languages[language].add(flag_arrays, mask)
        candidates = _concat_tables([*sample_tables, batch])
        sample_tables = [
            candidates.take(_argsort_round_robin(FlagArrays.from_table(candidates))[:MAX_SAMPLE_TEXTS])
        ]
    sample = [output for table in sample_tables for output in _truncate_sample(table)]
    return OutputSummary(overall, dict(sorted(languages.items())), sample)


def _argsort_round_robin(flag_arrays: FlagArrays) -> np.ndarray:
    """Return text indices, taking the next worst text of each language and flag kind in turn.

    This keeps rare languages and flags in the sample.
    """
    order = flag_arrays.argsort_worst_first()
    queues = np.c_[np.ones(len(order), bool), flag_arrays.flags[order] > 0]
    turns = np.zeros(len(order), int)
    for mask in flag_arrays.languages.values():
        language_queues = queues[mask[order]]
        turns[mask[order]] = np.where(language_queues, language_queues.cumsum(0), len(order)).min(1)
    return order[turns.argsort(kind="stable")]


def _truncate_sample(table: pa.Table) -> list[Output]:
    """Return the leading outputs of `table` that fit in `MAX_SAMPLE_LINES`, sorted worst first."""
    lists = [table[name].combine_chunks() for name in ("sentences", "facts") if name in table.column_names]
    lines = np.sum([column.value_lengths().fill_null(0).to_numpy() for column in lists], 0)
    truncated = table.slice(0, max(1, int((lines.cumsum() <= MAX_SAMPLE_LINES).sum())))
    return outputs_from_table(truncated.take(FlagArrays.from_table(truncated).argsort_worst_first()))


def _batch_tables(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Concatenate `tables` into batches of about `_BATCH_BYTES`."""
    buffered_tables, size = [], 0
    for table in filter(len, tables):
        buffered_tables.append(table)
        if (size := size + table.nbytes) >= _BATCH_BYTES:
            yield _concat_tables(buffered_tables)
            buffered_tables, size = [], 0
    if buffered_tables:
        yield _concat_tables(buffered_tables)


def _concat_tables(tables: list[pa.Table]) -> pa.Table:
    """Concatenate `tables`, filling the columns that shards from an earlier version lack with nulls."""
    return pa.concat_tables(tables, promote_options="permissive")


SHARD_PATTERN = "language=*/*.parquet"


@dataclass(frozen=True)
class OutputSample:
    """The summary of a directory of outputs, and the browser entries of its sample."""

    summary: OutputSummary
    entries: list[dict[str, Any]]
    has_missing_facts: bool

    @classmethod
    def from_shards(cls, shards: Iterable[StoragePath], test_split: StoragePath | None = None) -> Self:
        """Summarize `shards`. `test_split` supplies the references, and facts that an output lacks."""
        summary = summarize_outputs(iter_row_groups(shards))
        examples = _read_examples(test_split, summary.sample) if test_split and summary.sample else {}
        entries, has_missing_facts = [], False
        for output in summary.sample:
            example = examples.get((output.id, output.language))
            facts = output.facts or (example.facts if example else ())
            entries.append(build_entry(replace(output, facts=facts), example.text if example else None))
            has_missing_facts |= not facts
        return cls(summary, entries, has_missing_facts)


def iter_row_groups(files: Iterable[StoragePath], columns: list[str] | None = None) -> Iterator[pa.Table]:
    """Yield `columns` of each row group of the Parquet `files`."""
    for file in files:
        for index in range(len(file.get_row_group_sizes())):
            yield file.read_row_group(index, columns)


def _read_examples(split: StoragePath, outputs: list[Output]) -> dict[tuple[str, str | None], Example]:
    """Return the examples of `split` that have the id of one of `outputs`, by (id, language)."""
    ids = pa.array([output.id for output in outputs])
    return {
        (example.id, example.language): example
        for table in iter_row_groups([split])
        for example in examples_from_table(table.filter(pc.is_in(table["id"], ids)))
    }

"""The checks of a job's `limits`, which decide whether a snapshot is published or withheld."""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

from xf2t.config.job import LimitsConfig
from xf2t.pipeline.nightly.diff import SnapshotDiff

_MIN_SENTENCES_PER_LANGUAGE = 100
"""A language with fewer is not checked separately, because a good model may flag nearly all by chance."""


def iter_gate_violations(
    statistics: Mapping[str, Any], diff: SnapshotDiff, limits: LimitsConfig
) -> Iterator[str]:
    """Yield a message for each reason to withhold a snapshot. `statistics` is from `SnapshotStatistics`."""
    entity_counts, staging_table = statistics["entities"], diff.staging_table
    failed_count, deleted_count = entity_counts["failed"], entity_counts["deleted"]
    valid_count = entity_counts["total"] - entity_counts["stale"]
    if not valid_count:
        yield "The input has no valid record."
    yield from _check_limit(limits, "failed", failed_count, valid_count + failed_count, "records failed")
    yield from _check_limit(
        limits, "deleted", deleted_count, diff.previous_entity_count, "entities were deleted"
    )
    if (location := staging_table.truncation_location) and limits.failed < 1:
        yield f"The input is truncated at {location}, so any number of records may be missing."
    if (file_name := staging_table.empty_file_name) and deleted_count and limits.deleted < 1:
        yield f"{file_name} is empty, so the deleted entities may only be missing from the input."
    yield from list(_check_flagged_limit(limits, statistics["texts"], "sentences")) or (
        violation
        for language, counts in statistics["languages"].items()
        if counts["sentences"] >= _MIN_SENTENCES_PER_LANGUAGE
        for violation in _check_flagged_limit(limits, counts, f"sentences in {language}")
    )


def _check_flagged_limit(limits: LimitsConfig, counts: Mapping[str, int], subject: str) -> Iterator[str]:
    """Yield a message if `counts` exceeds `limits.flagged`. An empty text counts as a flagged sentence."""
    # Sentences are counted rather than texts, because nearly every long text has a flag.
    flagged_count = min(counts["flagged_sentences"] + counts["empty"], counts["sentences"])
    return _check_limit(limits, "flagged", flagged_count, counts["sentences"], f"{subject} are flagged")


def _check_limit(
    limits: LimitsConfig, limit_name: str, count: int, total: int, description: str
) -> Iterator[str]:
    """Yield a message if `count` exceeds the fraction `limits.<limit_name>` of `total`, rounded up."""
    limit = getattr(limits, limit_name)
    if count > math.ceil(Fraction(str(limit)) * total):
        yield (
            f"{count:,} of {total:,} {description} ({count / total:.1%}), "
            f"and limits.{limit_name} is {limit:g}."
        )

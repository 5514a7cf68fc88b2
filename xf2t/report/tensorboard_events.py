"""A reader for the scalars in TensorBoard's event files."""

import math
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tensorboard.compat.proto.event_pb2 import Event

Series = dict[int, float]
"""Values by step, in order of step."""

# A record is its length and a checksum, its bytes, and another checksum.
_HEADER, _FOOTER_SIZE = struct.Struct("<Q4x"), 4


def read_scalars(files: Iterable[bytes]) -> dict[str, Series]:
    """Return the finite scalars by tag from one training run's event `files`, given oldest first.

    Steps that were repeated after a resume replace their earlier values.
    """
    scalars: dict[str, Series] = defaultdict(dict)
    last_step = 0
    for event in (event for content in files for event in _parse_events(content)):
        for value in event.summary.value:
            if not value.HasField("simple_value"):
                continue
            if event.step < last_step:
                _drop_from_step(scalars.values(), event.step)
            last_step = event.step
            if math.isfinite(value.simple_value):
                scalars[value.tag][event.step] = value.simple_value
    return {tag: series for tag, series in scalars.items() if series}


def _drop_from_step(scalars: Iterable[Series], step: int) -> None:
    """Remove the values at `step` and later from each series."""
    for series in scalars:
        while series and next(reversed(series)) >= step:
            series.popitem()


def _parse_events(content: bytes) -> Iterator[Event]:
    """Yield the complete events in `content`. An active or killed writer may leave a partial one."""
    end = 0
    while (start := end + _HEADER.size) <= len(content):
        (length,) = _HEADER.unpack_from(content, end)
        if (end := start + length + _FOOTER_SIZE) <= len(content):
            yield Event.FromString(content[start : start + length])

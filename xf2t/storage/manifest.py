"""Manifests, which record that a directory's results are complete, and for which settings and inputs."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xf2t.storage.base import StoragePath

Summary = dict[str, Any]


@dataclass(frozen=True)
class StageOutput:
    """A directory of results. It is finished when its manifest, written last, has its fingerprint."""

    directory: StoragePath
    depends_on: dict[str, Any]
    owned_patterns: Sequence[str] = ("*",)
    """Glob patterns of the files that belong to this output, and are deleted when it restarts."""

    @property
    def fingerprint(self) -> str:
        """A hash of `depends_on`, the settings and inputs that determine the results."""
        return hashlib.sha256(json.dumps(self.depends_on, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def manifest(self) -> StoragePath:
        return self.directory / "manifest.json"

    def is_started(self) -> bool:
        """Return whether an attempt with this fingerprint has started, so that its files can be reused."""
        return self._has_fingerprint(self.directory / ".started")

    def is_finished(self) -> bool:
        return self._has_fingerprint(self.manifest)

    def discard(self) -> None:
        """Delete the manifest and every file that matches `owned_patterns`."""
        for pattern in ("manifest.json", ".started", *self.owned_patterns):
            for path in self.directory.glob(pattern):
                path.remove()

    def _has_fingerprint(self, file: StoragePath) -> bool:
        return file.exists() and file.read_json()["fingerprint"] == self.fingerprint


def run_with_manifests(outputs: Sequence[StageOutput], function: Callable[[], Summary]) -> None:
    """Call `function`, and then write its summary to the manifest of each of `outputs`.

    Files of an attempt with another fingerprint are deleted first.
    """
    for output in outputs:
        if not output.is_started():
            output.discard()
            (output.directory / ".started").write_json({"fingerprint": output.fingerprint})
    start_time = time.monotonic()
    summary = function()
    seconds = round(time.monotonic() - start_time, 1)
    for output in outputs:
        output.manifest.write_json(
            {
                "fingerprint": output.fingerprint,
                "seconds": seconds,
                **summary,
                "depends_on": output.depends_on,
            }
        )

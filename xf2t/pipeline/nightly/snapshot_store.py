"""A directory of snapshots, with the pointer file `latest` that names the published one.

The directory lock only avoids wasted work. Readers are safe because each run writes its snapshot under a
unique name, and `latest` is updated by compare-and-swap against the version that the run read at its start.
"""

import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from pydantic import BaseModel, Field, ValidationError

from xf2t.errors import LockHeldError, ServiceUnavailableError, UserError
from xf2t.pipeline.nightly.snapshot import Snapshot
from xf2t.storage import resolve_path
from xf2t.storage.base import StoragePath

COMMAND_NAME = "nightly"
_SNAPSHOT_NAME_FORMAT = "%Y-%m-%dT%H%M%SZ"
_SNAPSHOT_NAME_GLOB = "????-??-??T??????Z"


class LatestPointer(BaseModel):
    """The content of the file `latest`. The field names are its JSON keys."""

    night: str
    """The name of the published snapshot."""
    texts: str
    """Its texts directory, relative to the store."""
    moved: datetime
    """The time of the update. It prevents a rollback from recreating a previous version of this file."""
    dropped: list[str]
    """The snapshots that are being deleted, and so cannot be the target of a rollback."""
    version: str | None = Field(None, exclude=True)
    """The storage version of the file, for compare-and-swap."""


@dataclass(frozen=True)
class SnapshotStore:
    """The output directory of a nightly job."""

    directory: StoragePath

    @classmethod
    def from_path(cls, path: str) -> Self:
        """Return the store at `path`, a local path or an S3 URI. Raise `UserError` if it has no snapshot."""
        store = cls(resolve_path(path))
        if not store.list_snapshots():
            raise UserError(f"{store.directory} contains no nights. Pass the `out` of a nightly job.")
        return store

    @property
    def work_directory(self) -> StoragePath:
        """The directory of the outputs that are generated but not yet published."""
        return self.directory / "work"

    def get_snapshot(self, name: str) -> Snapshot:
        """Return the snapshot called `name`, without checking that it exists."""
        return Snapshot(self.directory / "nights" / name)

    def list_snapshots(self) -> list[Snapshot]:
        """Return all snapshots, including unfinished ones, oldest first."""
        return [Snapshot(directory) for directory in (self.directory / "nights").glob(_SNAPSHOT_NAME_GLOB)]

    def read_latest(self) -> LatestPointer | None:
        """Return the content and version of `latest`, or None if no snapshot has been published."""
        path = self.directory / "latest"
        if not (content_and_version := path.read_versioned()):
            return None
        content, version = content_and_version
        try:
            return LatestPointer.model_validate_json(content).model_copy(update={"version": version})
        except ValidationError as error:
            raise UserError(f"{path} is corrupt. Remove it, then use `xf2t nights --point-at`.") from error

    def get_latest_texts_directory(self) -> StoragePath:
        """Return the texts directory of the published snapshot. Raise `UserError` if there is none."""
        if not (latest := self.read_latest()):
            raise UserError(f"No night has been published in {self.directory}.")
        return self.get_snapshot(latest.night).texts_directory

    def get_published_snapshot(self, latest: LatestPointer) -> Snapshot:
        """Return the snapshot that `latest` names. Raise `UserError` if some of its files are missing."""
        if not (snapshot := self.get_snapshot(latest.night)).is_intact():
            raise UserError(
                f"`latest` names {snapshot.directory}, which has missing files. Point it at another night "
                "with `xf2t nights --point-at`, or remove it to regenerate every text."
            )
        return snapshot

    def create_snapshot(self, start_time: datetime) -> Snapshot:
        """Reserve and return an empty snapshot named after `start_time`.

        The time is advanced as needed, so that the name is unique and sorts after all existing ones.
        """
        for newest in self.list_snapshots()[-1:]:
            start_time = max(start_time, datetime.fromisoformat(newest.name) + timedelta(seconds=1))
        # If the response to a write is lost, the retry recognizes the write by this content.
        nonce = secrets.token_hex(8).encode()
        while True:
            snapshot = self.get_snapshot(f"{start_time:{_SNAPSHOT_NAME_FORMAT}}")
            if (snapshot.directory / ".started").compare_and_swap(nonce, None):
                return snapshot
            start_time += timedelta(seconds=1)

    def publish_snapshot(
        self, snapshot: Snapshot, latest: LatestPointer | None, retention_count: int | None
    ) -> None:
        """Point `latest` at `snapshot`, then delete the expired snapshots and the work directory.

        `latest` is the pointer that the run read at its start. Raise `LockHeldError` if it has changed since.
        """
        # Selected before the update: a run that still writes one of these started earlier, so cannot publish.
        expired_names = self._select_expired_names(snapshot, latest, retention_count)
        if not self._update_latest(latest, snapshot, expired_names):
            raise LockHeldError(
                f"`latest` in {self.directory} was modified concurrently, so this night is not published."
            )
        with suppress(ServiceUnavailableError):  # The snapshot is published, and the next run cleans up.
            for name in expired_names:
                self.get_snapshot(name).directory.remove()
            self.work_directory.remove()

    def roll_back(self, name_prefix: str) -> Snapshot:
        """Point `latest` at the snapshot whose name starts with `name_prefix`, such as a date, and return it.

        A concurrent run then fails to publish.
        """
        while True:
            latest = self.read_latest()
            expired_names = latest.dropped if latest else []
            candidates = [
                snapshot for snapshot in self.list_snapshots() if snapshot.name not in expired_names
            ]
            target = _find_rollback_target(name_prefix, candidates)
            if self._update_latest(latest, target, expired_names):
                return target

    def _update_latest(
        self, expected: LatestPointer | None, snapshot: Snapshot, expired_names: list[str]
    ) -> bool:
        """Point `latest` at `snapshot` if its version is still that of `expected`. Return whether it was."""
        pointer = LatestPointer(
            night=snapshot.name,
            texts=snapshot.texts_directory.relative_to(self.directory),
            moved=datetime.now(UTC),
            dropped=expired_names,
            version=None,
        )
        content = f"{pointer.model_dump_json(indent=2)}\n".encode()
        return (self.directory / "latest").compare_and_swap(content, expected.version if expected else None)

    def _select_expired_names(
        self, new_snapshot: Snapshot, latest: LatestPointer | None, retention_count: int | None
    ) -> list[str]:
        """Return the names of the snapshots to delete when `new_snapshot` is published.

        The new snapshot, the published one and the newest others that passed are retained, `retention_count`
        in all. If it is None, all finished snapshots are retained.
        """
        snapshots, deleted_names = self.list_snapshots(), latest.dropped if latest else []
        finished = [
            snapshot
            for snapshot in snapshots
            if snapshot.name not in deleted_names and snapshot.is_finished()
        ]
        names_in_use = [new_snapshot.name, *([latest.night] if latest else [])]
        names_newest_first = [
            snapshot.name
            for snapshot in finished[::-1]
            if not retention_count or snapshot.manifest["status"] == "passed"
        ]
        retained_names = list(dict.fromkeys(names_in_use + names_newest_first))[:retention_count]
        return [snapshot.name for snapshot in snapshots if snapshot.name not in retained_names]


def find_snapshot_texts(directory: StoragePath) -> StoragePath | None:
    """Return the texts directory if `directory` is a store (its published texts) or a snapshot, else None."""
    store = SnapshotStore(directory)
    if store.list_snapshots():
        return store.get_latest_texts_directory()
    snapshot = Snapshot(directory)
    is_snapshot = snapshot.texts_directory.is_directory() and snapshot.is_finished()
    return snapshot.texts_directory if is_snapshot else None


def _find_rollback_target(name_prefix: str, snapshots: list[Snapshot]) -> Snapshot:
    """Return the only one of `snapshots` that matches `name_prefix` and passed. It must be intact."""
    matches = [
        snapshot for snapshot in snapshots if snapshot.name.startswith(name_prefix) and snapshot.is_finished()
    ]
    passed = [snapshot for snapshot in matches if snapshot.manifest["status"] == "passed"]
    if not matches:
        raise UserError(f"There is no night '{name_prefix}'. `xf2t nights` lists them.")
    if not passed:
        raise UserError(
            f"The night {matches[-1].name} was withheld. To accept it, rerun the job with higher `limits`."
        )
    if len(passed) > 1:
        raise UserError(
            f"'{name_prefix}' matches {len(passed)} nights, such as {passed[-1].name}. Give the full name."
        )
    if not passed[0].is_intact():
        raise UserError(f"The night {passed[0].name} has missing files. Choose another night.")
    return passed[0]

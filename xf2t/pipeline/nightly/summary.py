"""Short summaries of snapshots, for a terminal or a scheduler's log."""

from xf2t.pipeline.nightly.snapshot import Manifest, Snapshot
from xf2t.pipeline.nightly.snapshot_store import SnapshotStore
from xf2t.storage import resolve_path

_MAX_FAILURES_SHOWN = 3
_MANIFEST_KEYS_BY_COLUMN = {
    "entities": ("entities", "total"),
    **{key: ("entities", key) for key in ("new", "changed", "deleted", "failed")},
    "texts": ("texts", "total"),
    **{key: ("texts", key) for key in ("generated", "flagged")},
}


def format_snapshot_summary(manifest: Manifest) -> str:
    """Return lines with the path, counts, cost and first failures of the published snapshot of `manifest`."""
    entity_counts, text_counts, cost = manifest["entities"], manifest["texts"], manifest["cost"]
    snapshot = SnapshotStore(resolve_path(manifest["job"]["out"])).get_snapshot(manifest["night"])
    price_suffix = "" if cost["money"] is None else f", {cost['money']:,.2f} at the job's prices"
    lines = [
        f"Published {snapshot.texts_directory}",
        f"entities  {_format_counts(entity_counts, 'new', 'changed', 'deleted')}",
        f"texts     {_format_counts(text_counts, 'generated', 'changed', 'flagged')}",
        f"cost      {cost['seconds']:,} s, {cost['core_hours']:,.3f} core hours, "
        f"{cost['gpu_hours']:,.3f} GPU hours{price_suffix}",
    ]
    if entity_counts["failed"]:
        lines.append(f"failed    {entity_counts['failed']:,}, listed in {snapshot.directory / 'failures'}")
        failures = manifest["failures"][:_MAX_FAILURES_SHOWN]
        lines += [f"  {failure['place']}: {failure['reason']}" for failure in failures]
    return "\n".join(lines)


def get_snapshot_rows(store: SnapshotStore) -> dict[str, dict[str, str]]:
    """Return the table of `xf2t nights`: each snapshot's status and counts, by name, oldest first."""
    latest = store.read_latest()
    return {
        snapshot.name: _format_row(snapshot, is_latest=bool(latest and latest.night == snapshot.name))
        for snapshot in store.list_snapshots()
        if not (latest and snapshot.name in latest.dropped)
    }


def _format_row(snapshot: Snapshot, is_latest: bool) -> dict[str, str]:
    if not snapshot.is_finished():
        return {"status": "unfinished"} | dict.fromkeys(_MANIFEST_KEYS_BY_COLUMN, "-")
    counts = {
        column: f"{snapshot.manifest[section][key]:,}"
        for column, (section, key) in _MANIFEST_KEYS_BY_COLUMN.items()
    }
    return {"status": "latest" if is_latest else snapshot.manifest["status"]} | counts


def _format_counts(counts: dict[str, int], *keys: str) -> str:
    """Return the total and the `counts` of `keys`, as in "12: 3 new, 1 changed"."""
    return f"{counts['total']:,}: " + ", ".join(f"{counts[key]:,} {key}" for key in keys)

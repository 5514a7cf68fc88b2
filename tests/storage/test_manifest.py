"""Fingerprints and manifests of stage outputs."""

import pytest

from xf2t.storage import resolve_path
from xf2t.storage.manifest import StageOutput, run_with_manifests


def test_stage_resumes_only_from_an_attempt_with_the_same_fingerprint(tmp_path):
    def write_shard_and_interrupt():
        (tmp_path / "part-0").touch()
        raise KeyboardInterrupt

    def count_resumed_shards(output):
        run_with_manifests([output], lambda: {"shard_count": len(output.directory.glob("part-*"))})
        return output.manifest.read_json()["shard_count"]

    (tmp_path / "notes.txt").touch()
    first, second = (StageOutput(resolve_path(tmp_path), {"beams": beams}, ["part-*"]) for beams in (1, 2))
    with pytest.raises(KeyboardInterrupt):
        run_with_manifests([first], write_shard_and_interrupt)
    assert not first.is_finished()
    assert count_resumed_shards(first) == 1
    assert count_resumed_shards(second) == 0
    assert (first.is_finished(), second.is_finished()) == (False, True)
    assert (tmp_path / "notes.txt").exists()

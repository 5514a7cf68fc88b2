"""Fixtures for the unit tests of sweeps."""

import pytest

from xf2t.config.loader import load_job


@pytest.fixture
def load_sweep_job(tmp_path, monkeypatch):
    """A function that loads a job from a search space in YAML and overrides. Its corpus is only hashed."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corpus.jsonl").write_text("rows")

    def load_sweep_job(space, *overrides):
        (tmp_path / "space.yaml").write_text(f"data: corpus.jsonl\nout: run\ntune:\n  space: {space}")
        return load_job("space.yaml", overrides)

    return load_sweep_job

"""The computation of scores on Ray, and their join with the examples."""

import shutil
import subprocess
import sys
import time
from contextlib import suppress
from operator import itemgetter

import psutil
import pyarrow.parquet as pq
import pytest

from xf2t.errors import UserError
from xf2t.pipeline.scores import read_scored_examples, read_training_examples, validate_scores
from xf2t.scoring.lexical import count_words

pytestmark = pytest.mark.slow

SCORE_NAMES = ["length", "rarity", "nsm", "coverage", "coherence", "noise"]


def kill_shard_actor():
    """Kill one `ShardActor` process of the cluster that this process started."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if process.name().startswith("ray::MapWorker"):
                process.kill()
                return
    pytest.fail("No process has the title ray::MapWorker.")


def test_scores_are_joined_to_the_matching_examples(create_context):
    for split in ("train", "validation"):
        examples = read_scored_examples(create_context(), split, SCORE_NAMES)
        assert [example.scores["length"] for example in examples] == count_words(examples).tolist()
        assert all(len({example.scores[name] for example in examples}) > 5 for name in SCORE_NAMES)


def test_actor_death_loses_and_duplicates_no_scores(demo_run, run_directory_copy, ray_cluster_env):
    directory = run_directory_copy
    for name in ("nsm", "rarity"):
        shutil.rmtree(directory / "score" / name)
    split_path = directory / "prepare" / "train.parquet"
    # With many small shards, the actor is killed before it finishes.
    pq.write_table(pq.read_table(split_path), split_path, row_group_size=16)
    original_mtimes = {path: path.stat().st_mtime_ns for path in directory.glob("score/*/*/part-*")}
    command = [sys.executable, "-m", "xf2t", "run", directory / "job.yaml", f"out={directory}"]
    driver = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=ray_cluster_env
    )
    while not any(directory.glob("score/nsm/train/part-*")):
        assert driver.poll() is None, driver.stderr.read()
        time.sleep(0.01)
    kill_shard_actor()
    assert len(list(directory.glob("score/nsm/train/part-*"))) < pq.read_metadata(split_path).num_row_groups
    _, stderr = driver.communicate(timeout=300)

    assert driver.returncode == 0, stderr
    assert "train: finished earlier" in stderr
    assert {path: path.stat().st_mtime_ns for path in original_mtimes} == original_mtimes
    for name in ("nsm", "rarity"):
        actual, expected = (
            pq.read_table(root / "score" / name / "train").to_pydict()
            for root in (directory, demo_run.directory)
        )
        assert actual["id"] == pq.read_table(split_path)["id"].to_pylist()
        assert actual[name] == pytest.approx(expected[name], abs=1e-6)


@pytest.mark.parametrize(("name", "expected_suggestion"), [("planted", "planted_noise"), ("nosie", "noise")])
def test_unknown_score_is_rejected_with_a_suggestion(create_context, name, expected_suggestion):
    validate_scores(create_context("train.curriculum.score=planted_noise"))
    with pytest.raises(UserError, match=f"Did you mean '{expected_suggestion}'"):
        validate_scores(create_context(f"train.curriculum.score={name}"))


def test_blend_skips_a_missing_component_with_a_warning(create_context, display_stream):
    context = create_context("train.prompt_score=length+coverage_score")
    validate_scores(context)
    assert "no score 'coverage_score'" in display_stream.getvalue()
    scores = [
        example.scores for example in read_training_examples(context, "train") if example.language == "ta"
    ]
    assert sorted(scores, key=itemgetter("length+coverage_score")) == sorted(scores, key=itemgetter("length"))
    with pytest.raises(UserError, match="no score 'this'"):
        validate_scores(create_context("train.prompt_score=this+that"))

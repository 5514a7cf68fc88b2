"""The Ray Tune searcher and scheduler of a resumed sweep. No test here starts Ray."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from xf2t.pipeline.context import DigestCache
from xf2t.pipeline.tune.ray_tune import CooperativeASHAScheduler, SweepSearcher, TrialContext
from xf2t.pipeline.tune.state import Trial
from xf2t.pipeline.tune.sweep import Sweep


@pytest.fixture
def resumed_sweep(load_sweep_job, tmp_path):
    """The trial context and state of a sweep of five trials, four of which a previous run started."""
    job = load_sweep_job("{train.steps: [1, 2, 3, 4, 5, 6]}", "tune.search=grid", "tune.trials=5")
    state = Sweep(job, DigestCache()).load_state()
    for number, status in enumerate(["finished", "failed", "pruned", "running"], start=1):
        curve = [(30, number), (60, number / 2)]
        state.trials.append(Trial(number=number, values={"train.steps": number}, status=status, curve=curve))
    return TrialContext(job, DigestCache(), Path.cwd(), tmp_path), state


def test_searcher_retries_nonterminal_trials_before_adding_new_ones(resumed_sweep):
    searcher = SweepSearcher(*resumed_sweep, on_status_change=lambda trial: None)
    assert [searcher.suggest("id") for _ in range(4)] == [
        *({"number": number, "values": {"train.steps": number}} for number in (2, 4, 5)),
        SweepSearcher.FINISHED,
    ]


@pytest.mark.parametrize(("losses", "is_pruned"), [((1.9, 0.9), False), ((2.1,), True), ((1.9, 1.1), True)])
def test_scheduler_compares_with_replayed_trials(resumed_sweep, losses, is_pruned):
    context, state = resumed_sweep
    scheduler = CooperativeASHAScheduler(context, state)
    trial = SimpleNamespace(trial_id="new", config={"number": 5})
    scheduler.on_trial_add(None, trial)
    for percent, loss in zip((30, 60), losses, strict=False):
        assert not context.get_stop_file(5).exists()
        scheduler.on_trial_result(None, trial, {"percent": percent, "loss": loss})
    assert context.get_stop_file(5).exists() is is_pruned

"""The values that grid search and Optuna suggest for trials."""

from statistics import median

import pytest

from xf2t.pipeline.tune.search import suggest_values
from xf2t.pipeline.tune.state import Trial


def run_search(config, objective, max_trials):
    """Return up to `max_trials` sequential trials, each scored by calling `objective` on its values."""
    trials = []
    while len(trials) < max_trials and (values := suggest_values(config, trials, seed=0)):
        score = objective(values)
        trials.append(Trial(number=len(trials) + 1, values=values, status="finished", score=score))
    return trials


@pytest.mark.parametrize("algorithm", ["grid", "optuna"])
def test_small_space_is_exhausted_without_duplicates(load_sweep_job, algorithm):
    space = "{generate.beams: [1, 2, 4], generate.patience: [null, 1]}"
    config = load_sweep_job(space, f"tune.search={algorithm}").tune
    trials = run_search(config, lambda values: values["generate.beams"], config.max_trials)
    points = [(trial.values["generate.beams"], trial.values["generate.patience"]) for trial in trials]
    assert sorted(points, key=str) == [(beams, patience) for beams in (1, 2, 4) for patience in (1, None)]


def test_optuna_converges_and_depends_only_on_stored_trials(load_sweep_job):
    key = "generate.confidence"
    config = load_sweep_job("{generate.confidence: {low: 0, high: 10}}").tune
    for optimum in (2, 8):
        trials = run_search(config, lambda values, optimum=optimum: -abs(values[key] - optimum), 25)
        assert abs(median(trial.values[key] for trial in trials[10:]) - optimum) < 1
    stored_trials = [Trial.model_validate_json(trial.model_dump_json()) for trial in trials[:20]]
    assert suggest_values(config, stored_trials, seed=0) == trials[20].values


def test_rounding_keeps_values_of_narrow_range_distinct(load_sweep_job):
    config = load_sweep_job("{train.decay_share: {low: 0.9001, high: 0.9002}}").tune
    assert len(run_search(config, lambda values: 0, 6)) == 6

"""Stateless grid and Optuna search: the next trial is a function of the previous trials and the seed."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import RandomSampler, TPESampler

from xf2t.config.tune import Dimension, Range, TrialValue, TrialValues, TuneConfig, get_bounds
from xf2t.pipeline.tune.state import Trial

_STARTUP_TRIAL_COUNT = 5
"""Sampling is random until this many trials have ended, because TPE cannot fit fewer observations."""
_MAX_TPE_SAMPLES = 8
_MAX_RANDOM_SAMPLES = 2000


def suggest_values(config: TuneConfig, trials: Sequence[Trial], seed: int) -> TrialValues | None:
    """Return values that none of `trials` has used, or None if the search space is exhausted."""
    candidates = _iter_grid(config) if config.search == "grid" else _iter_samples(config, trials, seed)
    used_values = [trial.values for trial in trials]
    return next((values for values in candidates if values not in used_values), None)


def _iter_grid(config: TuneConfig) -> Iterator[TrialValues]:
    """Yield every combination of the values in `config.space`."""
    for values in product(*map(get_bounds, config.space.values())):
        yield dict(zip(config.space, values, strict=True))


def _iter_samples(config: TuneConfig, trials: Sequence[Trial], seed: int) -> Iterator[TrialValues]:
    """Yield candidates from a TPE sampler fitted to `trials`, and then from a random sampler."""
    distributions = {key: _to_distribution(dimension) for key, dimension in config.space.items()}
    sampler_seed = hash((seed, len(trials))) % 2**32
    sampler = TPESampler(n_startup_trials=_STARTUP_TRIAL_COUNT, seed=sampler_seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    # A pruned or failed trial scores below all others, so that the sampler avoids its region.
    penalty_score = min((trial.score for trial in trials if trial.score is not None), default=0) - 1
    for trial in trials:
        if trial.status != "running":
            score = penalty_score if trial.score is None else trial.score
            study.add_trial(
                optuna.trial.create_trial(params=trial.values, distributions=distributions, value=score)
            )
    for sample_index in range(_MAX_TPE_SAMPLES + _MAX_RANDOM_SAMPLES):
        if sample_index == _MAX_TPE_SAMPLES:  # TPE has suggested only duplicates of previous trials.
            study.sampler = RandomSampler(sampler_seed)
        values = study.ask(distributions).params
        yield {key: _round_value(value, config.space[key]) for key, value in values.items()}


def _to_distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension)
    if isinstance(dimension.low, int) and isinstance(dimension.high, int):
        return IntDistribution(dimension.low, dimension.high, log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _round_value(value: TrialValue, dimension: Dimension) -> TrialValue:
    """Return a float `value` rounded to three digits of its range's scale, and any other value unchanged."""
    # The table of trials can then print the exact value that was used.
    if isinstance(dimension, Range) and isinstance(value, float):
        scale = min(dimension.high - dimension.low, value if dimension.log else math.inf)
        return min(max(round(value, 3 - math.ceil(math.log10(scale))), dimension.low), dimension.high)
    return value

"""The report of a sweep, from its `sweep.json`."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from xf2t.report.charts import Axis, DotPlot, LineChart
from xf2t.report.render import HEADLINE_SCORES, format_setting, render_template
from xf2t.storage.base import StoragePath

Trial = dict[str, Any]

_MAX_CURVES = 6
_RANGE_BIN_COUNT = 4


@dataclass(frozen=True)
class SweepView:
    """The trials of a sweep, and the charts that are derived from them."""

    metric: str
    space: dict[str, Any]
    trials: list[Trial]
    """Best first."""
    best: Trial | None

    @classmethod
    def from_directory(cls, directory: StoragePath) -> Self:
        state = (directory / "sweep.json").read_json()
        trials = sorted(state["trials"], key=lambda trial: (not _is_finished(trial), -(trial["score"] or 0)))
        best = next((trial for trial in trials if trial["number"] == state["best"]), None)
        return cls(state["metric"], state["space"], trials, best)

    @property
    def other_metrics(self) -> list[str]:
        """The headline metrics that the trials report, except the optimized one."""
        metric_names = {name for trial in self.trials for name in trial["scores"]}
        return [name for name in HEADLINE_SCORES if name in metric_names and name != self.metric]

    @property
    def effects(self) -> list[DotPlot]:
        """For each swept setting, a plot of the finished trials' scores by its value."""
        if not (finished := list(filter(_is_finished, self.trials))):
            return []
        axis = Axis.from_range(finished[-1]["score"], finished[0]["score"])
        return [
            DotPlot(
                key,
                axis,
                (_group_by_choice if isinstance(dimension, list) else _group_by_range)(key, finished),
            )
            for key, dimension in self.space.items()
        ]

    @property
    def losses(self) -> LineChart | None:
        """The validation loss curves of the best trials. Trials that share a model share a line."""
        names: dict[tuple[tuple[int, float], ...], str] = {}
        for trial in self.trials:
            if curve := tuple((percent, loss) for percent, loss in trial["curve"] if math.isfinite(loss)):
                names.setdefault(curve, f"trial {trial['number']}")
        lines = {name: dict(curve) for curve, name in list(names.items())[:_MAX_CURVES]}
        return LineChart.from_values("Validation loss of the best trials", lines) if lines else None


def render_sweep_page(directory: StoragePath) -> str:
    """Return the HTML report of the sweep in `directory`."""
    best = directory / "best.yaml"
    job = best.read_text() if best.exists() else None
    return render_template(
        "sweep.html", name=directory.name, sweep=SweepView.from_directory(directory), job=job
    )


def _is_finished(trial: Trial) -> bool:
    return trial["status"] == "finished"


def _group_by_choice(key: str, trials: list[Trial]) -> dict[str, list[float]]:
    """Return the scores of `trials` by their value of the setting `key`."""
    rows = defaultdict(list)
    for trial in trials:
        rows[format_setting(trial["values"][key])].append(trial["score"])
    return rows


def _group_by_range(key: str, trials: list[Trial]) -> dict[str, list[float]]:
    """Return the scores of `trials` by quantile bin of the numeric setting `key`."""
    sampled_values, rows = sorted({trial["values"][key] for trial in trials}), {}
    for bin_values in np.array_split(sampled_values, min(len(sampled_values), _RANGE_BIN_COUNT)):
        bounds = dict.fromkeys(map(format_setting, bin_values[[0, -1]].tolist()))
        rows[" to ".join(bounds)] = [trial["score"] for trial in trials if trial["values"][key] in bin_values]
    return rows

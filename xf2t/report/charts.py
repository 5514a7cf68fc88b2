"""Chart geometry, in percent of a chart's width and height. The templates draw it as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from xf2t.report.tensorboard_events import Series

_MAX_POINTS = 300


@dataclass(frozen=True)
class Axis:
    """A linear axis from `low` to `high`."""

    low: float
    high: float

    @classmethod
    def from_range(cls, low: float, high: float) -> Self:
        """Return an axis that covers `low` to `high`, widened to round values."""
        if math.isclose(low, high):
            low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
        step = cls(low, high).step
        return cls(math.floor(low / step) * step, math.ceil(high / step) * step)

    @property
    def step(self) -> float:
        """The tick interval: 1, 2 or 5 times a power of ten, chosen so that at most five intervals fit."""
        min_step = (self.high - self.low) / 5.001
        power = 10.0 ** math.floor(math.log10(min_step))
        return next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple >= min_step)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The position in percent and the label of each tick."""
        step = self.step
        digits = max(0, -math.floor(math.log10(step)))
        first, last = math.ceil(self.low / step - 1e-6), math.floor(self.high / step + 1e-6)
        return [
            (self.to_percent(count * step), f"{count * step:,.{digits}f}") for count in range(first, last + 1)
        ]

    def to_percent(self, value: float) -> float:
        """Return the position of `value` in percent of the axis."""
        return round(100 * (value - self.low) / (self.high - self.low), 2)


class Line(NamedTuple):
    name: str
    last: float
    points: list[tuple[float, float]]
    """Percent coordinates from the top left corner."""


class Band(NamedTuple):
    """The horizontal extent of a curriculum phase, in percent."""

    start: float
    width: float


@dataclass(frozen=True)
class LineChart:
    """A chart of scalar series by step, with a band for each curriculum phase."""

    title: str
    x: Axis
    y: Axis
    lines: list[Line]
    phases: list[Band]

    @classmethod
    def from_values(cls, title: str, series: Mapping[str, Series], phase_starts: Sequence[int] = ()) -> Self:
        """Build the chart of `series` by name. `phase_starts` holds the first step of each phase."""
        downsampled = {name: _downsample(values_by_step) for name, values_by_step in series.items()}
        values = np.concatenate(list(downsampled.values()))[:, 1]
        last_step = max(1, *map(max, series.values()), *phase_starts)
        x, y = Axis(0, last_step), Axis.from_range(values.min(), values.max())
        lines = [
            Line(
                name,
                series[name][max(series[name])],
                [(x.to_percent(step), 100 - y.to_percent(value)) for step, value in points.tolist()],
            )
            for name, points in downsampled.items()
        ]
        edges = [*map(x.to_percent, phase_starts), 100]
        return cls(title, x, y, lines, list(map(Band, edges, np.diff(edges).round(2).tolist())))


class Histogram(NamedTuple):
    counts: np.ndarray
    """In equal bins, from one end of the axis to the other."""
    mean: float

    @property
    def heights(self) -> list[float]:
        return (100 * self.counts / self.counts.max()).round(1).tolist()


@dataclass(frozen=True)
class Distribution:
    """One histogram for each language, on a shared axis."""

    title: str
    axis: Axis
    languages: dict[str, Histogram]

    @classmethod
    def from_values(cls, title: str, values: Mapping[str, np.ndarray], bins: int = 25) -> Self:
        """Build histograms of `values` by language. The outer 0.5% on each side is clipped into the edge
        bins.
        """
        all_values = np.concatenate(list(values.values()))
        axis = Axis.from_range(*np.quantile(all_values, (0.005, 0.995)))
        if (all_values % 1 == 0).all() and axis.step >= 1:
            # Bins that span unequal numbers of integers would show aliasing.
            span = round(axis.high - axis.low)
            bins = max(count for count in range(1, 2 * bins + 1) if span % count == 0)
        edges = np.linspace(axis.low, axis.high, bins + 1)
        histograms = {
            language: Histogram(
                np.histogram(language_values.clip(axis.low, axis.high), edges)[0],
                float(language_values.mean()),
            )
            for language, language_values in sorted(values.items())
        }
        return cls(title, axis, histograms)


@dataclass(frozen=True)
class DotPlot:
    """A plot with one row of values for each label."""

    title: str
    axis: Axis
    rows: dict[str, list[float]]


def _downsample(series: Series) -> np.ndarray:
    """Return [points, 2] steps and values, averaging windows so that at most `_MAX_POINTS` remain."""
    points = np.array(list(series.items()), float)
    return np.array([window.mean(0) for window in np.array_split(points, min(len(points), _MAX_POINTS))])

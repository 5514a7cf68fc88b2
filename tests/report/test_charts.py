import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from xf2t.report.charts import Axis, Distribution, LineChart

values = st.integers(-(10**9), 10**9).map(lambda number: number / 10**4)


@given(values, values)
def test_axis_covers_values_and_tick_labels_match_positions(a, b):
    axis = Axis.from_range(min(a, b), max(a, b))
    assert 0 <= axis.to_percent(a) <= 100 and 0 <= axis.to_percent(b) <= 100
    assert 2 <= len(axis.ticks) <= 8
    for position, text in axis.ticks:
        assert abs(axis.to_percent(float(text.replace(",", ""))) - position) < 0.1


def test_long_series_is_downsampled_and_keeps_last_value():
    (line,) = LineChart.from_values("Loss", {"training": {step: 1 / step for step in range(1, 50_001)}}).lines
    assert len(line.points) == 300 and line.last == 1 / 50_000
    assert line.points == sorted(line.points, key=lambda point: point[1])


def test_outlier_is_counted_without_extending_axis():
    chart = Distribution.from_values("noise", {"hi": np.r_[np.linspace(0, 1, 999), 1e6]})
    assert chart.axis == Axis(0, 1) and chart.languages["hi"].counts.sum() == 1000


def test_uniform_integers_fill_bins_evenly():
    counts = Distribution.from_values("length", {"hi": np.arange(60.0)}).languages["hi"].counts
    assert len(counts) > 10 and len(set(counts)) == 1

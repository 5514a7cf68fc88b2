import math

from helpers.report_directories import create_phase_metrics, write_events
from torch.utils.tensorboard import SummaryWriter

from xf2t.report.tensorboard_events import read_scalars
from xf2t.report.training import Phase, read_training_histories
from xf2t.storage import resolve_path


def write_event_file(directory, *rows):
    with SummaryWriter(directory) as writer:
        for tag, step, value in rows:
            (writer.add_text if isinstance(value, str) else writer.add_scalar)(tag, value, step)
    return next(directory.iterdir()).read_bytes()


def test_finite_scalars_are_read_from_summary_writer(tmp_path):
    rows = ("loss", 1, 2.5), ("samples", 1, "words"), ("loss", 2, math.nan), ("reward", 2, 0.0)
    assert read_scalars([write_event_file(tmp_path, *rows)]) == {"loss": {1: 2.5}, "reward": {2: 0.0}}


def test_resume_replaces_steps_after_checkpoint(tmp_path):
    discarded_rows = ("loss", 40, 3.0), ("loss", 60, 2.0), ("validation_loss", 60, 2.0)
    first = write_event_file(tmp_path / "1", ("loss", 20, 4.0), ("validation_loss", 20, 4.5), *discarded_rows)
    second = write_event_file(tmp_path / "2", ("loss", 40, 3.5))
    assert read_scalars([first, second]) == {"loss": {20: 4.0, 40: 3.5}, "validation_loss": {20: 4.5}}


def test_truncated_file_yields_complete_events(tmp_path):
    content = write_event_file(tmp_path, ("loss", 1, 4.0), ("loss", 2, 3.0))
    results = [read_scalars([content[:end]]).get("loss", {}) for end in range(len(content))]
    assert {tuple(series.items()) for series in results} == {(), ((1, 4.0),)}


def test_phase_logged_again_after_resume_keeps_first_step(tmp_path):
    logs = resolve_path(tmp_path) / "train/tensorboard"
    write_events(
        logs / "events.out.tfevents.1",
        [(1, create_phase_metrics(0, 9)), (20, {"loss": 4}), (31, create_phase_metrics(1, 7))],
    )
    write_events(
        logs / "events.out.tfevents.2",
        [(21, create_phase_metrics(0, 9)), (31, create_phase_metrics(1, 7)), (50, {"loss": 3})],
    )
    (training,) = read_training_histories(resolve_path(tmp_path), "train")
    assert training.phases == [Phase(1, 500, 9, None), Phase(31, 400, 7, None)]
    assert training.charts[0].phases == [(2, 60), (62, 38)]


def test_per_language_models_have_separate_curves(tmp_path):
    for language, loss in {"hi": 3, "ta": 5}.items():
        write_events(
            resolve_path(tmp_path) / f"train/tensorboard/{language}/events.out.tfevents.1",
            [(9, {"loss": loss})],
        )
    trainings = read_training_histories(resolve_path(tmp_path), "train")
    assert {item.language: item.charts[0].lines[0].last for item in trainings} == {"hi": 3, "ta": 5}

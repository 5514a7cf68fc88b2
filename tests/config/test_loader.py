"""Tests of loading, overriding and validating job files."""

from pathlib import Path

import pytest
from pydantic import BaseModel

from xf2t.config.job import JobConfig
from xf2t.config.loader import dump_job, load_job
from xf2t.config.validation import iter_config_fields
from xf2t.errors import UserError

ROOT = Path(__file__).parents[2]
PATH_OVERRIDES = ["data=corpus", "out=run"]


@pytest.fixture
def load_yaml(tmp_path):
    """Return a function that writes `text` to a job file and loads it with `overrides`."""

    def load_text(text, *overrides):
        (tmp_path / "job.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_job(tmp_path / "job.yaml", [*PATH_OVERRIDES, *overrides])

    return load_text


def test_override_changes_only_its_key(load_yaml):
    job = load_yaml("train:\n  steps: 7\n  zero: 0\n", "train.steps=9", "train.curriculum.phases=2")
    assert (job.train.steps, job.train.zero, job.train.curriculum.phases) == (9, 0, 2)


def test_scalars_take_the_field_type(load_yaml):
    job = load_yaml("languages: [or, Hindi]\ntrain: {learning_rate: 1e-3, steps: 010, prompt_score: no}")
    assert job.languages == ("hi", "or")
    assert (job.train.learning_rate, job.train.steps, job.train.prompt_score) == (0.001, 10, "no")


@pytest.mark.parametrize("name", ["2024", "1.10", "a #b: c", "x=y", "2027-01-02"])
def test_path_override_is_not_parsed_as_yaml(load_yaml, name):
    assert load_yaml("", f"out={name}").out == str(Path(name).absolute())


def test_list_and_null_overrides_are_parsed(load_yaml):
    job = load_yaml("train: {zero: 0}", "data=[a, b]", "languages=mr,gu", "train.zero=null")
    assert [Path(name).name for name in job.data] == ["a", "b"]
    assert (job.languages, job.train.zero) == (("gu", "mr"), None)


def test_dump_job_round_trips(load_yaml, tmp_path):
    job = load_yaml("train: {learning_rate: 1e-7}\nlanguages: or")
    (tmp_path / "resolved.yaml").write_text(dump_job(job))
    assert load_job(tmp_path / "resolved.yaml") == job


@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        ("train: {stpes: 3}", "seed=0", "Unknown setting 'train.stpes'. Did you mean 'train.steps'?"),
        ("", "steps=3", "Did you mean 'train.steps'?"),
        ("", "train.optimizer=adam", "train.optimizer cannot be 'adam'. Did you mean 'adamw'?"),
        ("", "train.steps=true", "train.steps cannot be 'true'"),
        ("", "train.steps=0", "greater than or equal to 1"),
        ("", "train.learning_rate=nan", "finite"),
        ("", "train.zero=2", "use zero=0, or optimizer=adamw"),
        ("reinforce: {}\ntrain: {optimizer: adamw}", "train.zero=3", "use train.zero=2 with reinforce"),
        ("", "planner.kind=neural", "set prepare.paragraphs=true"),
        ("", "score.scores=nsm,nois", "Did you mean 'noise'?"),
        ("", "train.prompt_score=noise", "needs trusted texts"),
        ("", "train=fast", "'train' is a section"),
        ("", "languages=hindii", "Did you mean 'hindi'?"),
        ("", "train.steps", "Write key=value"),
        ("", "out=gs://bucket/run", "Give a path or an s3:// URI"),
        ("seed: 1\nseed: 2", "seed=0", "line 2: 'seed' is set twice"),
        ("train:\n\tsteps: 3", "seed=0", "not tabs"),
        ("base: job.yaml", "seed=0", "has a cycle"),
        ("", "base=missing.yaml", "Cannot read the job file"),
        ("- a list", "seed=0", "not a job file"),
        (b"\xff\x00\x80", "seed=0", "not YAML text"),
    ],
)
def test_invalid_config_raises_one_line_error(load_yaml, text, override, message):
    with pytest.raises(UserError) as exc_info:
        load_yaml(text, override)
    assert message in str(exc_info.value)
    assert "\n" not in str(exc_info.value)


@pytest.mark.slow
def test_job_merges_over_base_resolved_from_its_directory(s3):
    (s3 / "jobs" / "base.yaml").write_text("seed: 3\ntrain: {steps: 7, zero: 0}\nreinforce: {}")
    (s3 / "spaces" / "job.yaml").write_text("base: ../jobs/base.yaml\ntrain: {steps: 9}\nreinforce: null")
    job = load_job(
        str(s3 / "spaces" / "job.yaml"), [f"data={s3}/corpus/", f"score.noise.trusted={s3}/a", "out=b"]
    )
    assert (job.seed, job.train.steps, job.train.zero, job.reinforce) == (3, 9, 0, None)
    assert (job.data, job.score.noise.trusted) == ((f"{s3}/corpus",), (f"{s3}/a",))


def test_nightly_job_supports_overrides_and_suggestions():
    overrides = ["model=model", *PATH_OVERRIDES]
    assert load_job(ROOT / "jobs" / "nightly.yaml", [*overrides, "generate.beams=2"]).generate.beams == 2
    with pytest.raises(UserError, match=r"Did you mean 'generate\.beams'"):
        load_job(ROOT / "jobs" / "nightly.yaml", [*overrides, "generate.baems=2"])


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(ROOT.glob("jobs/**/*.yaml")) if path.stem != "nightly"],
    ids=lambda path: path.name,
)
def test_bundled_job_requires_only_data_and_out(path):
    assert load_job(path, PATH_OVERRIDES).train.resolve_steps(corpus_token_count=10**6).step_count > 0
    with pytest.raises(UserError, match="'data' is not set"):
        load_job(path, ["out=run"])


def test_docs_list_every_config_key():
    documentation = (ROOT / "docs" / "jobs.md").read_text()
    keys = [key for key, field in iter_config_fields(JobConfig) if not isinstance(field.default, BaseModel)]
    assert [key for key in keys if f"`{key}`" not in documentation] == []


def test_steps_and_epochs_replace_each_other(load_yaml, tmp_path):
    def get_training_length(job):
        return job.train.steps, job.train.epochs

    assert get_training_length(load_yaml("train: {epochs: 3}", "train.steps=9")) == (9, None)
    assert get_training_length(load_yaml("train: {steps: 9}", "train.epochs=3")) == (None, 3)
    assert get_training_length(load_yaml(dump_job(load_yaml("train: {epochs: 3}")))) == (None, 3)
    (tmp_path / "base.yaml").write_text("train: {epochs: 3}")
    assert get_training_length(load_yaml("base: base.yaml\ntrain: {steps: 9}")) == (9, None)
    with pytest.raises(UserError, match=r"steps=9 and epochs=3"):
        load_yaml("train: {steps: 9, epochs: 3}")


def test_sweep_rejects_train_on_all(load_yaml):
    with pytest.raises(UserError, match="a sweep needs held-out validation rows"):
        load_yaml("tune: {space: {generate.beams: [1, 2]}}", "prepare.train_on_all=true")

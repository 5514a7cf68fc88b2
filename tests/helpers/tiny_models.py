"""A tiny corpus and model, and a training context that stores checkpoints in a local directory."""

import shutil
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import cache

import torch

from xf2t.config.model import ModelConfig
from xf2t.config.training import TrainConfig
from xf2t.corpus.synthetic import synthetic_corpus
from xf2t.models.bundle import ModelBundle
from xf2t.models.factory import create_model
from xf2t.training.supervised import train_supervised

TINY_MODEL_SETTINGS = ModelConfig(
    pieces=600, width=32, heads=1, feed_forward=48, encoder_layers=1, decoder_layers=1
)


@cache
def get_tiny_split(split, languages=("en", "hi"), entities=120):
    """Return the examples of `split` in `languages`, from a synthetic corpus of `entities` entities."""
    corpus = synthetic_corpus(entities)
    return [example for example in corpus if example.split == split and example.language in languages]


@cache
def _get_untrained_bundle():
    return create_model(TINY_MODEL_SETTINGS, get_tiny_split("train"), seed=0)


def create_tiny_model():
    """Return an untrained `ModelBundle` with its own copy of the weights."""
    bundle = _get_untrained_bundle()
    return replace(bundle, model=deepcopy(bundle.model))


class TrainingInterruptedError(Exception):
    """Simulates a crash just before a checkpoint is stored."""


class LocalTrainingContext:
    """A `TrainingContext` that stores checkpoints in `directory`, and raises at `interrupt_at_step`."""

    device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")

    def __init__(self, directory, interrupt_at_step=None):
        self.directory, self.interrupt_at_step, self.logged_metrics = directory, interrupt_at_step, []

    def open_last_checkpoint(self):
        return nullcontext(self.directory if self.directory.exists() else None)

    def save_checkpoint(self, directory, metrics):
        if metrics["step"] == self.interrupt_at_step:
            raise TrainingInterruptedError
        shutil.copytree(directory, self.directory, dirs_exist_ok=True)

    def log_metrics(self, step, metrics):
        self.logged_metrics.append(metrics)

    def get_metric_history(self, name):
        """Return the logged values of the metric `name`, in order."""
        return [metrics[name] for metrics in self.logged_metrics if name in metrics]

    def load_best_model(self):
        return ModelBundle.load(self.directory / "best")


def train_tiny_model(context, bundle=None, **overrides):
    """Train `bundle` (by default a new tiny model) with `TrainConfig` `overrides`, and return `context`."""
    defaults = {
        "steps": 12,
        "batch_tokens": 400,
        "warmup_steps": 2,
        "checkpoint_every": 4,
        "precision": "fp32",
    }
    train_supervised(
        bundle or create_tiny_model(),
        get_tiny_split("train"),
        get_tiny_split("validation"),
        TrainConfig(**defaults | overrides),
        0,
        context,
    )
    return context


def assert_weights_close(actual, expected, atol=0):
    """Assert that the weights of the bundles `actual` and `expected` differ by at most `atol`."""
    torch.testing.assert_close(actual.model.state_dict(), expected.model.state_dict(), atol=atol, rtol=0)

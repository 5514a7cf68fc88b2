"""The training loop, which every data-parallel worker runs on its slice of the same global batches."""

import json
import math
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np
import torch

from xf2t.config.training import TrainConfig
from xf2t.errors import UserError
from xf2t.models.bundle import ModelBundle
from xf2t.runtime.device import enable_compilation, retain_freed_memory, select_dtype, should_compile
from xf2t.training.context import Metrics, TrainingContext
from xf2t.training.dataset import Batch, TrainingDataset
from xf2t.training.engine import Engine, SingleProcessEngine
from xf2t.training.objective import Objective
from xf2t.training.optimizers import create_optimizer, get_learning_rates
from xf2t.training.ranks import all_reduce_sum, get_rank, get_world_size

_LOGGING_STEPS = 20
_STATE_FILE = "progress.json"
_BEST_MODEL_DIRECTORY = "best"


@dataclass
class TrainerState:
    """The number of completed steps, and the step and validation metric of the best model so far."""

    step: int = 0
    best_step: int = 0
    best_metric: float = math.inf

    def save(self, path: Path) -> None:
        """Write the state to the JSON file `path`."""
        fields = {"step": self.step, "best_step": self.best_step, "best_figure": self.best_metric}
        path.write_text(json.dumps(fields))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the state from the JSON file `path`."""
        fields = json.loads(path.read_bytes())
        return cls(fields["step"], fields["best_step"], fields["best_figure"])


class Trainer:
    """Minimizes an `Objective`, with logging, periodic validation, checkpoints and resumption."""

    def __init__(
        self,
        bundle: ModelBundle,
        objective: Objective,
        config: TrainConfig,
        seed: int,
        context: TrainingContext,
    ) -> None:
        """Move `bundle.model`, which `objective` wraps, to `context.device`, and create the optimizer."""
        self._bundle, self._objective, self._config = bundle, objective, config
        self._seed, self._context = seed, context
        self._state = TrainerState()
        model = bundle.model.to(context.device)
        retain_freed_memory()
        model.dtype = select_dtype(config.precision, model.device)
        # Count all steps, not the remaining ones, so that a resumed run uses the same kernels and rounding.
        operation_count = (
            3 * model.parameter_count * config.batch_tokens * config.step_count / get_world_size()
        )
        self._use_compilation = should_compile(operation_count, model.device)
        optimizer = create_optimizer(model, config)
        self._engine: Engine
        if config.zero is None and get_world_size() == 1:
            self._engine = SingleProcessEngine(objective, optimizer)
        else:
            from xf2t.training.deepspeed_engine import DeepSpeedEngine

            self._engine = DeepSpeedEngine(objective, optimizer, config.zero or 0)

    def train(self, dataset: TrainingDataset, evaluate_at_start: bool) -> None:
        """Train on `dataset` up to the last step, resuming from the last checkpoint if there is one.

        With `evaluate_at_start`, the initial weights are also a candidate for the best model.
        """
        with TemporaryDirectory() as temporary_directory:
            best_directory = Path(temporary_directory) / _BEST_MODEL_DIRECTORY
            self._log_metrics({"total_steps": self._config.step_count})
            if not self._resume_from_checkpoint(best_directory) and evaluate_at_start:
                self._evaluate_and_save_best(best_directory)
            self._run_training_loop(dataset, best_directory)

    def train_step(self, batch: Batch) -> torch.Tensor:
        """Take one optimizer step on this rank's slice of `batch`, and return the slice's loss term."""
        torch.manual_seed(hash((self._seed, batch.step, get_rank())))
        learning_rates = get_learning_rates(self._config, batch.step)
        for group, learning_rate in zip(self._engine.optimizer.param_groups, learning_rates, strict=True):
            group["lr"] = learning_rate
        local_indices = np.arange(get_rank(), len(batch.sequences), get_world_size())
        with enable_compilation(self._use_compilation):
            if len(local_indices):
                loss = self._engine.module(batch, local_indices)
            else:
                # A rank without examples must still join the collectives, so it runs one with weight 0.
                loss = 0 * self._engine.module(batch, np.array([0]))
            # The engine averages over ranks, whereas the ranks' loss terms must be summed.
            self._engine.backward_and_step(loss * get_world_size())
        return loss.detach()

    def _run_training_loop(self, dataset: TrainingDataset, best_directory: Path) -> None:
        config, phase = self._config, None
        losses, token_count, start_time = [], 0, time.perf_counter()
        for batch in dataset.iter_batches(completed_steps=self._state.step):
            step = self._state.step = batch.step
            if batch.phase != phase:
                phase = batch.phase
                self._log_metrics(dataset.compute_phase_metrics(phase))
            losses.append(self.train_step(batch))
            token_count += int(batch.sequences.token_counts.sum())
            is_checkpoint_step = step % config.checkpoint_every == 0 or step == config.step_count
            if is_checkpoint_step or step % _LOGGING_STEPS == 0:
                loss = all_reduce_sum(torch.stack(losses).mean())
                self._check_finite(loss)
                metrics = {
                    "loss": loss,
                    "learning_rate": get_learning_rates(config, step)[0],
                    "tokens_per_second": token_count / (time.perf_counter() - start_time),
                }
                self._log_metrics({**metrics, **self._objective.pop_metrics()})
                if is_checkpoint_step:
                    self._save_checkpoint(best_directory, self._evaluate_and_save_best(best_directory))
                losses, token_count, start_time = [], 0, time.perf_counter()

    def _resume_from_checkpoint(self, best_directory: Path) -> bool:
        """Restore the last checkpoint, with its best model in `best_directory`. Return whether it exists."""
        with self._context.open_last_checkpoint() as directory:
            if directory is not None:
                self._engine.load_checkpoint(directory)
                self._state = TrainerState.load(directory / _STATE_FILE)
                shutil.copytree(directory / _BEST_MODEL_DIRECTORY, best_directory)
            return directory is not None

    def _evaluate_and_save_best(self, best_directory: Path) -> Metrics:
        """Return validation metrics, and save the model to `best_directory` if `config.keep` selects it."""
        validation_metric, metrics = self._objective.evaluate()
        self._log_metrics(metrics)
        self._check_finite(validation_metric)
        if validation_metric < self._state.best_metric or self._config.keep == "last":
            self._state.best_step, self._state.best_metric = self._state.step, validation_metric
            with self._engine.gather_parameters():
                if get_rank() == 0:
                    self._bundle.save(best_directory)
        return metrics

    def _save_checkpoint(self, best_directory: Path, metrics: Metrics) -> None:
        """Store the engine's state, the `TrainerState` and the model in `best_directory` as a checkpoint."""
        with TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            self._engine.save_checkpoint(directory)
            if get_rank() == 0:
                shutil.copytree(best_directory, directory / _BEST_MODEL_DIRECTORY)
                self._state.save(directory / _STATE_FILE)
            self._context.save_checkpoint(
                directory, {**metrics, "step": self._state.step, "best_step": self._state.best_step}
            )

    def _check_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise UserError(
                f"The loss is {loss} at step {self._state.step}, so training stopped. "
                "The last checkpoint is kept. Try a lower learning_rate."
            )

    def _log_metrics(self, metrics: Metrics) -> None:
        if get_rank() == 0:
            self._context.log_metrics(self._state.step, metrics)

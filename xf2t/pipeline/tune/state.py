"""The content of `sweep.json`, which is all the state that a sweep needs to resume."""

from typing import Any, Literal, Self

from pydantic import BaseModel, computed_field

from xf2t.config.tune import TrialValues, TuneConfig
from xf2t.errors import UserError
from xf2t.storage.base import StoragePath

SWEEP_STATE_FILENAME = "sweep.json"


class Trial(BaseModel):
    """One trial's hyperparameter values and results. The field names are keys of `sweep.json`."""

    number: int
    """1-based."""
    values: TrialValues
    status: Literal["running", "finished", "pruned", "failed"] = "running"
    score: float | None = None
    scores: dict[str, float] = {}
    error: str | None = None
    seconds: float = 0
    curve: list[tuple[float, float]] = []
    """Pairs of (percentage of the training steps, validation loss)."""
    stages: dict[str, str] = {}
    """By stage name, the stage's directory relative to the sweep's output directory."""

    @property
    def is_terminal(self) -> bool:
        """Whether a resumed sweep skips this trial. Failures are retried, as the cluster may be at fault."""
        return self.status in ("finished", "pruned")


class SweepState(BaseModel):
    """A sweep's search space and trials. The field names are keys of `sweep.json`."""

    fingerprint: str
    metric: str
    search: str
    prunes: bool
    space: dict[str, Any]
    trials: list[Trial] = []

    @classmethod
    def load_or_create(cls, output_directory: StoragePath, config: TuneConfig, fingerprint: str) -> Self:
        """Return the state stored in `output_directory`, or a new one for `config` if there is none.

        Raise `UserError` if the stored state has a different `fingerprint`.
        """
        path = output_directory / SWEEP_STATE_FILENAME
        if not path.exists():
            search_fields = config.model_dump(mode="json", include={"metric", "search", "space"})
            return cls(fingerprint=fingerprint, prunes=config.uses_pruning, **search_fields)
        state = cls.model_validate_json(path.read_bytes())
        if state.fingerprint != fingerprint:
            raise UserError(
                f"{output_directory} contains a sweep with a different search space, config or data.\n"
                f"Choose another `out`, or delete its {SWEEP_STATE_FILENAME} to start a new sweep that "
                "reuses the matching stages."
            )
        return state

    @computed_field  # type: ignore[prop-decorator]
    @property
    def best(self) -> int | None:
        """The number of the first trial with the highest score."""
        scores = {trial.number: trial.score for trial in self.trials if trial.score is not None}
        return max(scores, key=scores.__getitem__, default=None)

    def save(self, output_directory: StoragePath) -> None:
        """Write `sweep.json` to `output_directory`."""
        (output_directory / SWEEP_STATE_FILENAME).write_json(self.model_dump(mode="json"))

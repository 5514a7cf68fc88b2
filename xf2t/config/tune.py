"""Config for a hyperparameter sweep: the search space and the search algorithm."""

from collections.abc import Iterator, Mapping
from itertools import combinations, product
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from xf2t.config.base import BaseConfig

TrialValue = bool | int | float | str | None
TrialValues = dict[str, TrialValue]
"""A trial's hyperparameters, by dotted key."""

DIMENSION_TAGS = _LIST_TAG, _RANGE_TAG = "a list", "a range"
"""The union tags of `Dimension`. Pydantic puts them in an error's location, and messages omit them."""

_DEFAULT_OPTUNA_TRIALS = 16
_VALIDATION_KEYS = (
    "data",
    "splits",
    "languages",
    "seed",
    "prepare.",
    "validation.",
    "evaluate.",
    "train.supported_validation",
)
_SWEEP_LEVEL_KEYS = ("task", "out", "device", "cores.", "tune.", "train.workers")
_CURRICULUM_KEYS = ("train.curriculum.", "train.prompt_score", "score.")
_VOCABULARY_KEYS = ("model.pretrained", "model.script", "model.pieces", "train.languages")


class Range(BaseConfig):
    """A numeric search dimension with inclusive bounds, optionally on a logarithmic scale."""

    low: int | float
    high: int | float
    log: bool = False

    @field_validator("low", "high", mode="before")
    @classmethod
    def _parse_bound(cls, bound: object) -> object:
        return float(bound) if isinstance(bound, str) else bound

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"a range's low must be below its high, but low={self.low}, high={self.high}")
        if self.log and self.low <= 0:
            raise ValueError(f"a range with log: true must lie above 0, but low={self.low}")
        return self


Dimension = Annotated[
    Annotated[tuple[TrialValue, ...], Tag(_LIST_TAG)] | Annotated[Range, Tag(_RANGE_TAG)],
    Discriminator(lambda value: _LIST_TAG if isinstance(value, list | tuple) else _RANGE_TAG),
]
"""One dimension of the search space: a tuple of choices, or a numeric range."""


class TuneConfig(BaseConfig):
    """Options for a hyperparameter sweep on Ray Tune."""

    space: dict[str, Dimension]
    """The search space, by dotted key: each a list of values, or a range with `low`, `high` and `log`."""
    search: Literal["optuna", "grid"] = "optuna"
    """Optuna samples based on the previous trials. Grid search tries every combination."""
    trials: int | None = Field(None, ge=1)
    """The total number of trials. Unset, the whole grid, or 16 with Optuna."""
    metric: Literal["bleu", "chrf++", "xparent"] = "chrf++"
    """The metric to maximize, macro-averaged over the languages of the validation split."""
    prune: bool | None = None
    """ASHA early stopping by validation loss. Unset, it is enabled with Optuna, but not for curricula."""
    parallel: int | None = Field(None, ge=1)
    """The maximum number of concurrent trials. Unset, as many as have a GPU or CPU per worker, up to 8."""

    @property
    def max_trials(self) -> int:
        """The number of trials to run: `trials` or its default, capped at the size of a finite space."""
        space_size = 1.0
        for dimension in self.space.values():
            space_size *= _count_values(dimension)
        default_trials = space_size if self.search == "grid" else _DEFAULT_OPTUNA_TRIALS
        return int(min(space_size, self.trials or default_trials))

    @property
    def uses_pruning(self) -> bool:
        """Whether ASHA is enabled: `prune`, or by default if Optuna's trials have comparable losses."""
        if self.prune is not None:
            return self.prune
        varies_training = bool(self._find_swept_key("train.", "model."))
        has_comparable_losses = not self._find_swept_key(*_CURRICULUM_KEYS, *_VOCABULARY_KEYS)
        return self.search == "optuna" and varies_training and has_comparable_losses

    def iter_boundary_values(self) -> Iterator[TrialValues]:
        """Yield points of the space that cover every pair of listed values and range bounds.

        The first point has the first value of every dimension.
        """
        bounds = {key: get_bounds(dimension) for key, dimension in self.space.items()}
        first_values = {key: values[0] for key, values in bounds.items()}
        for keys in combinations(bounds, min(2, len(bounds))):
            for values in product(*(bounds[key] for key in keys)):
                yield first_values | dict(zip(keys, values, strict=True))

    def _find_swept_key(self, *prefixes: str) -> str | None:
        """Return the first key of `space` that starts with one of `prefixes`, or None."""
        return next((key for key in self.space if key.startswith(prefixes)), None)

    @field_validator("space", mode="before")
    @classmethod
    def _flatten_space(cls, space: object) -> object:
        """Convert a nested `space` to dotted keys, drop null dimensions, and reject malformed ones."""
        if not isinstance(space, Mapping):
            return space
        flat_space = {key: value for key, value in iter_dotted_items(space) if value is not None}
        for key, value in flat_space.items():
            if isinstance(value, Range | Mapping):
                continue
            if not isinstance(value, list | tuple) or not value:
                raise ValueError(f"{key} needs a list, as in [1, 2], or a range, as in {{low: 1, high: 8}}")
            if any(isinstance(choice, list | Mapping) for choice in value):
                raise ValueError(f"{key} contains sections or lists. Vary one plain setting under each key")
        return flat_space

    @model_validator(mode="after")
    def _validate_space(self) -> Self:
        """Reject a space that the search cannot enumerate, or whose trials would not be comparable."""
        if not self.space:
            raise ValueError("its space has no setting left to vary")
        if key := self._find_swept_key(*_VALIDATION_KEYS):
            raise ValueError(f"{key} cannot be swept: it would change the validation data or its scoring")
        if key := self._find_swept_key(*_SWEEP_LEVEL_KEYS):
            raise ValueError(f"{key} cannot be swept: all trials share it")
        range_keys = [key for key, dimension in self.space.items() if isinstance(dimension, Range)]
        if range_keys and self.search == "grid":
            raise ValueError(f"a grid needs a list of values for {range_keys[0]}, not a range")
        if self.prune and (key := self._find_swept_key(*_VOCABULARY_KEYS)):
            raise ValueError(f"losses do not compare across values of {key}: set tune.prune=false")
        return self


def get_bounds(dimension: Dimension) -> tuple[TrialValue, ...]:
    """Return (low, high) if `dimension` is a range, and otherwise all of its values."""
    return (dimension.low, dimension.high) if isinstance(dimension, Range) else dimension


def iter_dotted_items(space: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, value) for each leaf of the nested `space`. A range's mapping counts as a leaf."""
    for key, value in space.items():
        if isinstance(value, Mapping) and not value.keys() & Range.model_fields.keys():
            yield from iter_dotted_items(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _count_values(dimension: Dimension) -> float:
    """Return the number of values in `dimension`, which is infinite for a range of floats."""
    if not isinstance(dimension, Range):
        return len(dimension)
    return dimension.high - dimension.low + 1 if isinstance(dimension.low, int) else float("inf")

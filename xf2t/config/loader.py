"""Construction of job configs from YAML files, `key=value` overrides and a sweep's trial values."""

import re
from collections.abc import Sequence
from functools import reduce
from os import PathLike
from typing import Any, ClassVar

import yaml

from xf2t.config.job import JobConfig, NightlyJobConfig
from xf2t.config.tune import Dimension, Range, TrialValue, TrialValues, get_bounds, iter_dotted_items
from xf2t.config.validation import validate_config
from xf2t.errors import UserError
from xf2t.storage import resolve_path
from xf2t.storage.base import StoragePath

_MAX_BASE_DEPTH = 8
_TRAINING_LENGTH_KEYS = ("steps", "epochs")
_SCHEDULE_KEY = "train.curriculum.schedule"
_SOFTNESS_KEY = "train.curriculum.softness"
_SPACE_PREFIX = "tune.space."
_NULL_PATTERN = re.compile(r"(null|~|)$")
_INTEGER_PATTERN = re.compile(r"(0|-?[1-9][0-9]*)$")


def load_job(path: str | PathLike[str], overrides: Sequence[str] = ()) -> JobConfig | NightlyJobConfig:
    """Return the validated job in the YAML file `path`, with the `key=value` `overrides` applied.

    Relative paths in the job are resolved against the working directory.
    """
    parsed_overrides = list(map(_parse_override, overrides))
    base_override = {
        key: value and str(resolve_path(str(value))) for key, value in parsed_overrides if key == "base"
    }
    values = _read_job_file(resolve_path(path), base_override)
    for key, value in parsed_overrides:
        if key != "base":
            _apply_override(values, key, value)
    if values.get("task") == "nightly":
        return validate_config(NightlyJobConfig, values)
    job = validate_config(JobConfig, values)
    return _normalize_search_space(job) if job.tune else job


def dump_job(job: JobConfig | NightlyJobConfig) -> str:
    """Return `job` as YAML that `load_job` reads back to an equal config."""
    values = job.model_dump(mode="json")
    if isinstance(job, NightlyJobConfig):  # Unset `generate` fields default to the model's stored config.
        values["generate"] = job.generate.model_dump(mode="json", exclude_unset=True)
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def create_trial_job(job: JobConfig, values: TrialValues) -> JobConfig:
    """Return the job of one sweep trial: `job` without its `tune` section, with `values` applied.

    Values that the curriculum schedule ignores are dropped, so trials that differ only in them train once.
    """
    schedule = values.get(_SCHEDULE_KEY, job.train.curriculum.schedule)

    def is_ignored(key: str) -> bool:
        if schedule == "none":
            return key.startswith("train.curriculum.") and key != _SCHEDULE_KEY
        return key == _SOFTNESS_KEY and schedule != "probabilistic"

    return _apply_trial_values(job, {key: value for key, value in values.items() if not is_ignored(key)})


def _normalize_search_space(job: JobConfig) -> JobConfig:
    """Return `job` with each value of `tune.space` converted to the type of its field.

    Raise `UserError` if a boundary point of the space gives an invalid job.
    """
    assert job.tune
    boundary_jobs = [(values, _apply_trial_values(job, values)) for values in job.tune.iter_boundary_values()]

    def convert_value(key: str, value: TrialValue) -> TrialValue:
        trial_job = next(trial_job for values, trial_job in boundary_jobs if values[key] == value)
        converted: object = reduce(getattr, key.split("."), trial_job)
        if not isinstance(converted, TrialValue):
            raise UserError(f"tune.space: {key} cannot be swept, since it holds several values.")
        return converted

    space: dict[str, Dimension] = {}
    for key, dimension in job.tune.space.items():
        bounds = tuple(dict.fromkeys(convert_value(key, value) for value in get_bounds(dimension)))
        if not isinstance(dimension, Range):
            space[key] = bounds
        elif all(type(bound) in (int, float) for bound in bounds):
            space[key] = dimension.model_copy(update=dict(zip(("low", "high"), bounds, strict=True)))
        else:
            raise UserError(f"tune.space: {key} is not a number, so it needs a list of values.")
    return job.model_copy(update={"tune": job.tune.model_copy(update={"space": space})})


def _apply_trial_values(job: JobConfig, trial_values: TrialValues) -> JobConfig:
    """Return `job` with `trial_values` applied, the `validate` stage enabled and no `tune` section."""
    values = job.model_dump(exclude={"tune"})
    values["validation"] = values["validation"] or {}
    for key, value in trial_values.items():
        _set_dotted_key(values, key, value)
    try:
        return validate_config(JobConfig, values)
    except UserError as error:
        raise UserError(f"tune.space: {error}") from error


def _read_job_file(path: StoragePath, overrides: dict[str, Any], depth: int = 0) -> dict[str, Any]:
    """Return the values in `path`, with top-level `overrides`, merged over those of its `base` file."""
    try:
        values = _parse_yaml(path.read_bytes(), str(path)) or {}
    except OSError as error:
        raise UserError(f"Cannot read the job file {path}: {error.strerror}.") from error
    if not isinstance(values, dict):
        raise UserError(f"{path} is not a job file: it must contain `key: value` lines.")
    values |= overrides
    if (base_name := values.pop("base", None)) is None:
        return values
    if depth == _MAX_BASE_DEPTH:
        raise UserError(f"The `base` chain of {path} has a cycle, or more than {_MAX_BASE_DEPTH} files.")
    base_values = _read_job_file(_resolve_base_path(path, str(base_name)), {}, depth + 1)
    if "space" in _get_section(values, "tune"):
        base_values.pop("tune", None)  # A new search space replaces the inherited sweep; they do not merge.
    _drop_replaced_length(_get_section(base_values, "train"), _get_section(values, "train"))
    return _merge_values(base_values, values)


def _resolve_base_path(job_path: StoragePath, base_name: str) -> StoragePath:
    """Return the path of `base_name`. A relative one is resolved against the directory of `job_path`."""
    if "://" in base_name or base_name.startswith(("/", "~")):
        return resolve_path(base_name)
    path = job_path.parent
    for segment in base_name.split("/"):  # S3 would treat "." and ".." as literal key segments.
        path = {".": path, "..": path.parent}.get(segment) or path / segment
    return path


def _merge_values(base_values: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """Return the recursive merge of two nested dicts, in which `values` takes precedence."""
    return base_values | {
        key: _merge_values(_get_section(base_values, key), value) if isinstance(value, dict) else value
        for key, value in values.items()
    }


def _get_section(values: dict[str, Any], name: str) -> dict[str, Any]:
    """Return `values[name]` if it is a dict, and otherwise an empty one."""
    return values[name] if isinstance(values.get(name), dict) else {}


def _parse_override(override: str) -> tuple[str, Any]:
    """Return the dotted key and the value of the `key=value` string `override`."""
    key, separator, text = override.partition("=")
    if not (key and separator):
        raise UserError(f"'{override}' is not an override. Write key=value, as in train.steps=100.")
    # Any other value stays a literal string, so that a path may contain `#` or `: `.
    is_yaml = text.startswith(("[", "{")) or _NULL_PATTERN.match(text) or _INTEGER_PATTERN.match(text)
    return key, _parse_yaml(text, override) if is_yaml else text


def _apply_override(values: dict[str, Any], key: str, value: object) -> None:
    """Set the dotted `key` in `values`, and remove it from `tune.space`, where trials would overwrite it."""
    space = dict(iter_dotted_items(_get_section(_get_section(values, "tune"), "space")))
    if key.startswith(_SPACE_PREFIX):
        dimensions = dict(iter_dotted_items({key.removeprefix(_SPACE_PREFIX): value}))
        _set_dotted_key(values, "tune.space", space | dimensions)
        return
    if space:
        fixed_keys = dict(iter_dotted_items(value, f"{key}.")) if isinstance(value, dict) else {key: value}
        prefixes = tuple(f"{name}." for name in fixed_keys)
        space = {name: dimension for name, dimension in space.items() if not f"{name}.".startswith(prefixes)}
        _set_dotted_key(values, "tune.space", space)
    _set_dotted_key(values, key, value)


def _set_dotted_key(values: dict[str, Any], key: str, value: object) -> None:
    """Set the dotted `key` to `value` in the nested `values`, creating missing sections."""
    *sections, name = key.split(".")
    for section in sections:
        if not isinstance(values.get(section), dict):
            values[section] = {}
        values = values[section]
    if sections == ["train"]:
        _drop_replaced_length(values, {name: value})
    values[name] = value


def _drop_replaced_length(base_values: dict[str, Any], values: dict[str, Any]) -> None:
    """Remove `steps` and `epochs` from the `train` section `base_values` if `values` sets either."""
    if any(values.get(key) is not None for key in _TRAINING_LENGTH_KEYS):
        for key in _TRAINING_LENGTH_KEYS:
            base_values.pop(key, None)


class _JobYamlLoader(yaml.SafeLoader):
    """A YAML loader that rejects duplicate keys, and infers no scalar types but null and decimal integers.

    Pydantic converts the other scalars by field type. YAML's own rules read `no` as false and `010` as 8.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is set twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


_JobYamlLoader.add_implicit_resolver("tag:yaml.org,2002:null", _NULL_PATTERN, None)
_JobYamlLoader.add_implicit_resolver("tag:yaml.org,2002:int", _INTEGER_PATTERN, None)


def _parse_yaml(text: str | bytes, source_name: str) -> Any:
    """Return the parsed YAML `text`, or raise a `UserError` that names `source_name` and the line."""
    try:
        return yaml.load(text, _JobYamlLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise UserError(f"{source_name}{line}: {error.problem}.{hint}") from error
    except yaml.YAMLError as error:
        raise UserError(f"{source_name} is not YAML text in UTF-8.") from error

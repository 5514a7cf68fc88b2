"""The dependency graph of a job's stages, and the plan of which ones to skip, resume, run or copy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from xf2t.config.job import JobConfig
from xf2t.config.scoring import SCORE_DEPENDENCIES
from xf2t.pipeline.context import DigestCache, validate_inputs
from xf2t.storage import resolve_path
from xf2t.storage.base import StoragePath
from xf2t.storage.manifest import StageOutput

SWEEP_DIRECTORY = "sweep"
"""The subdirectory of a run directory that holds the stages of a sweep's trials."""


@dataclass(frozen=True)
class Stage:
    """A node of the stage graph."""

    name: str
    """The stage's subdirectory in the run directory, and its key in `stages.STAGE_FUNCTIONS`.

    `score/nsm` is a substage of `score`. Each substage has a fingerprint, and the pending ones run together.
    """
    upstream: Sequence[str]
    """The names of the stages whose results it reads."""
    fingerprint_inputs: dict[str, Any] = field(default_factory=dict)
    """The settings and input digests that determine its result. A changed key invalidates stored runs."""
    published_names: tuple[str, ...] = ()
    """The paths that it writes at the top level of the run directory."""
    is_deterministic: bool = True
    """Whether a rerun gives the same result, so that downstream results remain valid."""


@dataclass(frozen=True)
class PlannedStage:
    """A stage, its output directory and fingerprint, and the action that the runner takes for it."""

    stage: Stage
    output: StageOutput
    action: Literal["skip", "resume", "run", "copy"]
    """The action "copy" takes the finished result from a sweep in the same run directory."""
    is_outdated: bool = False
    """Whether an upstream result will be recomputed, and may then differ."""

    @property
    def invalidates_downstream(self) -> bool:
        """Whether the existing results of the stages that read this one become outdated."""
        return self.is_outdated or (self.action in ("run", "copy") and not self.stage.is_deterministic)


def plan_job(job: JobConfig, digests: DigestCache | None = None) -> list[PlannedStage]:
    """Validate the inputs of `job`, and return the action for each of its stages. Nothing is written."""
    run_directory = resolve_path(job.out)
    run_directory.check_available_for("run")
    stages = get_required_stages(job, digests or DigestCache())
    validate_inputs(job, [name for stage in stages for name in (stage.name, *stage.published_names)])
    outputs = get_stage_outputs(stages, run_directory)
    plan: dict[str, PlannedStage] = {}
    for stage in stages:
        output = outputs[stage.name]
        is_outdated = any(plan[name].invalidates_downstream for name in stage.upstream)
        is_resumable = not is_outdated and output.is_started()
        if (
            is_resumable
            and output.is_finished()
            and all((run_directory / name).exists() for name in stage.published_names)
        ):
            plan[stage.name] = PlannedStage(stage, output, "skip")
        elif get_sweep_output(stage.name, output, run_directory).is_finished():
            plan[stage.name] = PlannedStage(stage, output, "copy", is_outdated)
        else:
            plan[stage.name] = PlannedStage(stage, output, "resume" if is_resumable else "run", is_outdated)
    return list(plan.values())


def get_required_stages(job: JobConfig, digests: DigestCache, targets: Sequence[str] = ()) -> list[Stage]:
    """Return the stages named in `targets` and their transitive dependencies, in execution order.

    The default targets are the job's final stage and the scores in `score.scores`.
    """
    final_stage = "evaluate" if job.task == "text" else "publish"
    required_names = set(targets) or {final_stage, *_get_score_stage_names(job.score.scores)}
    stages = list(_define_stages(job, digests))
    for stage in reversed(stages):
        if stage.name in required_names:
            required_names.update(stage.upstream)
    return [stage for stage in stages if stage.name in required_names]


def get_stage_outputs(stages: Sequence[Stage], run_directory: StoragePath) -> dict[str, StageOutput]:
    """Return the output of each of `stages` by name. A fingerprint includes the upstream fingerprints."""
    outputs: dict[str, StageOutput] = {}
    for stage in stages:
        upstream_fingerprints = {name: outputs[name].fingerprint for name in stage.upstream}
        outputs[stage.name] = StageOutput(
            run_directory / stage.name, {"after": upstream_fingerprints} | stage.fingerprint_inputs
        )
    return outputs


def get_sweep_output(stage_name: str, output: StageOutput, run_directory: StoragePath) -> StageOutput:
    """Return `output` relocated to the sweep's stage cache, which is keyed by stage name and fingerprint."""
    return replace(output, directory=run_directory / SWEEP_DIRECTORY / stage_name / output.fingerprint)


def _define_stages(job: JobConfig, digests: DigestCache) -> Iterator[Stage]:
    """Yield every possible stage in execution order, with those that may reject the job before slow ones."""

    def dump_settings(*keys: str) -> dict[str, Any]:
        # The source digests already cover the content of the labels.
        return job.model_dump(mode="json", include=set(keys), exclude={"prepare": {"labels", "fetch_labels"}})

    source_digests = digests.get_source_digests([*job.data, *(job.splits or ())], job.prepare)
    corpus_inputs = {"sources": source_digests, "planned": bool(job.planner)}
    yield Stage("prepare", [], dump_settings("prepare", "languages", "seed") | corpus_inputs)
    noise = job.score.noise
    llm = noise.llm and noise.llm.model_dump(exclude={"key_variable", "concurrency"})
    trusted_digests = digests.get_source_digests(noise.trusted, job.prepare)
    yield Stage("trusted", ["prepare"], {"sources": trusted_digests, "llm": llm}, is_deterministic=not llm)
    yield Stage("ground", ["prepare"])
    yield from _define_classifier_stages(job, digests)
    yield Stage("publish", [job.task], published_names=("model", "metrics.json"))
    yield Stage("plan", ["prepare"], dump_settings("planner"))
    model_inputs = {
        "pretrained_files": digests.get_model_digest(job.model.pretrained),
        "languages": job.train.languages,
    }
    yield Stage("initialize", ["prepare"], dump_settings("model") | model_inputs)
    yield from _define_scoring_stages(job, digests)
    train_upstream = ["initialize", *_get_score_stage_names(job.computed_score_names)]
    yield Stage("train", train_upstream, dump_settings("train", "device"), is_deterministic=False)
    yield Stage("reinforce", ["ground", "train"], dump_settings("reinforce"), is_deterministic=False)
    model_stages = ["ground", *["plan"] * bool(job.planner), "train", *["reinforce"] * bool(job.reinforce)]
    yield Stage("validate", model_stages, dump_settings("generate", "validation", "evaluate"))
    yield Stage("package", model_stages, dump_settings("generate"), published_names=("model",))
    yield Stage("generate", ["package"])
    evaluate_upstream = ["generate", *["validate"] * bool(job.validation)]
    yield Stage("evaluate", evaluate_upstream, dump_settings("evaluate"), published_names=("metrics.json",))


def _define_classifier_stages(job: JobConfig, digests: DigestCache) -> Iterator[Stage]:
    for name, config in (("coverage", job.score.coverage), ("coherence", job.score.coherence)):
        if config.saved:
            yield Stage(name, [], {"saved": digests.get_model_digest(config.saved)})
            continue
        upstream, feature_inputs = (
            ([], {"encoder": digests.get_model_digest(config.fine_tune)})
            if config.fine_tune
            else _get_similarity_dependencies(job, digests)
        )
        article_digests = (
            digests.get_source_digests(job.score.coherence.articles, job.prepare)
            if name == "coherence"
            else []
        )
        fingerprint_inputs = config.model_dump(mode="json") | feature_inputs | {"articles": article_digests}
        yield Stage(name, ["prepare", *upstream], fingerprint_inputs, is_deterministic=not config.fine_tune)


def _define_scoring_stages(job: JobConfig, digests: DigestCache) -> Iterator[Stage]:
    noise = job.score.noise
    yield Stage("unigrams", ["prepare"])
    yield Stage("noisy", ["initialize"], noise.noisy.model_dump(), is_deterministic=False)
    yield Stage("denoised", ["trusted", "noisy"], noise.denoised.model_dump(), is_deterministic=False)
    for score_name, dependencies in SCORE_DEPENDENCIES.items():
        upstream, fingerprint_inputs = (
            _get_similarity_dependencies(job, digests) if "similarity" in dependencies else ([], {})
        )
        model_stages = [dependency for dependency in dependencies if dependency != "similarity"]
        yield Stage(f"score/{score_name}", ["prepare", *upstream, *model_stages], fingerprint_inputs)


def _get_similarity_dependencies(job: JobConfig, digests: DigestCache) -> tuple[list[str], dict[str, Any]]:
    """Return the upstream stages and the fingerprint inputs of a stage that uses `score.similarity`."""
    embedder_name = job.score.similarity
    if embedder_name == "corpus":
        return ["ground"], {}
    return [], {"similarity": embedder_name, "encoder": digests.get_model_digest(embedder_name)}


def _get_score_stage_names(score_names: Sequence[str]) -> list[str]:
    return [f"score/{name}" for name in score_names]

"""The two ways to complete a stage: run it, or copy a finished result that has the same fingerprint."""

from collections.abc import Mapping
from dataclasses import replace

from xf2t.config.job import Device
from xf2t.distributed.cluster import Cluster, WorkerResources
from xf2t.pipeline.context import StageContext
from xf2t.pipeline.stages import load_stage_function
from xf2t.storage.manifest import StageOutput, Summary, run_with_manifests

CHECKPOINTS_DIRECTORY = "checkpoints"


def run_stage(outputs: Mapping[str, StageOutput], context: StageContext) -> None:
    """Run or resume a stage, and write its manifests.

    The keys of `outputs` are one stage's name, or substages such as `score/nsm`, which run in one call.
    """
    [stage_name] = {key.partition("/")[0] for key in outputs}
    substage_names = [name for key in outputs for name in key.split("/")[1:]]
    stage_function = load_stage_function(stage_name)
    resource_summary = {}
    if max_cpus := context.job.get_stage_cpus(stage_name):
        cluster = ResourceLimitedCluster(context.session.cluster, context.job.train.workers, max_cpus)
        context = replace(context, session=replace(context.session, cluster=cluster))
        resource_summary = {"cores": max_cpus}
    run_with_manifests(
        list(outputs.values()), lambda: resource_summary | stage_function(context, *substage_names)
    )


def copy_stage(source: StageOutput, target: StageOutput) -> None:
    """Replace the content of `target` with the finished result in `source`, excluding its checkpoints."""

    def copy_files() -> Summary:
        for path in source.directory.list_files():
            relative_path = path.relative_to(source.directory)
            if path != source.manifest and CHECKPOINTS_DIRECTORY not in relative_path.split("/"):
                (target.directory / relative_path).write_bytes(path.read_bytes())
        return dict(source.manifest.read_json())

    target.discard()  # Otherwise the files of an interrupted attempt would mix with the copied ones.
    run_with_manifests([target], copy_files)


class ResourceLimitedCluster(Cluster):
    """A view of `cluster` with `max_workers` workers of at most `max_cpus` CPUs each.

    It prevents the concurrent trials of a sweep from starving each other.
    """

    def __init__(self, cluster: Cluster, max_workers: int, max_cpus: int) -> None:
        super().__init__()
        self._cluster = cluster
        self._max_workers = max_workers
        self._max_cpus = max_cpus

    def connect(self) -> None:
        """Connect the underlying cluster."""
        self._cluster.connect()

    def get_max_workers(self, device: Device, actors_per_device: int = 1) -> int:
        """Return `max_workers`, whatever the size of the underlying cluster."""
        return self._max_workers

    def get_worker_resources(
        self, worker_count: int, device: Device, actors_per_device: int = 1
    ) -> WorkerResources:
        """Return the underlying cluster's per-worker resources, with the CPUs capped at `max_cpus`."""
        resources = self._cluster.get_worker_resources(worker_count, device, actors_per_device)
        return replace(resources, cpus=min(resources.cpus, self._max_cpus))

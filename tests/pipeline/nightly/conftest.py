"""A harness that runs nightly jobs in this process, with a fake generator and without Ray."""

import json
from types import SimpleNamespace

import pyarrow.dataset as ds
import pytest

from xf2t.config.job import NightlyJobConfig
from xf2t.data.records import Flag, Output, Sentence
from xf2t.data.schema import outputs_from_table
from xf2t.distributed.cluster import Cluster, WorkerResources
from xf2t.errors import UserError
from xf2t.models.metadata import ModelMetadata
from xf2t.pipeline.nightly.run import run_nightly_job
from xf2t.pipeline.nightly.snapshot_store import SnapshotStore
from xf2t.storage import resolve_path
from xf2t.storage.base import materialize_files


class SimulatedKill(BaseException):
    """Ends a run without being caught by `except Exception`."""


class FakeGenerator:
    """Generates one sentence per fact, prefixed with the model's variant, regardless of the facts' order.

    The predicate "rejected" raises, "flagged" adds a flag, and "omitted" gets no sentence. The variant
    "raising" raises for every record, and "flagging" or "flagging-LANGUAGE" flags every sentence.
    """

    out_of_memory_ids = ()

    def __init__(self, model_directory, config, device):
        self.variant = (model_directory / "variant").read_text()

    def generate(self, examples):
        return list(map(self._generate_output, examples))

    def _generate_output(self, example):
        facts = example.facts
        if any(fact.predicate == "rejected" for fact in facts):
            raise UserError("Too long.")
        if self.variant == "raising" or example.id in self.out_of_memory_ids:
            raise MemoryError("simulated")
        flags_all = self.variant in ("flagging", f"flagging-{example.language}")
        sentences = tuple(
            Sentence(
                f"{self.variant} {example.language} {example.entity} {fact.object}.",
                (index,),
                1.0,
                (Flag("fact_left_out", index),) * (flags_all or fact.predicate == "flagged"),
            )
            for fact, index in sorted((fact, index) for index, fact in enumerate(facts))
            if fact.predicate != "omitted"
        )
        omitted_indices = tuple(index for index, fact in enumerate(facts) if fact.predicate == "omitted")
        text = " ".join(sentence.text for sentence in sentences)
        return Output(example.id, example.language, example.entity, text, sentences, facts, omitted_indices)


class NightlyHarness:
    """The input file, fake model and output directory of a nightly job, with a record of its last run."""

    SimulatedKill, FakeGenerator = SimulatedKill, FakeGenerator
    renders_reports = False
    """Off by default, because rendering takes most of a small run's time."""

    def __init__(self, directory):
        self.data_path, self.model_directory = directory / "entities.jsonl", directory / "model"
        self.output_directory = resolve_path(directory / "out")
        self.model_directory.mkdir(parents=True)
        ModelMetadata(languages=("en", "hi", "ta"), script="none", max_length=9).save(self.model_directory)
        self.set_model_variant("v1")
        self.generated_shards, self.cluster_start_count, self.kill_after_shards = [], 0, None

    @property
    def store(self):
        return SnapshotStore(self.output_directory)

    @property
    def generated_pairs(self):
        """The sorted (id, language) pairs that the last run generated."""
        return sorted(pair for shard in self.generated_shards for pair in shard)

    def set_model_variant(self, variant):
        (self.model_directory / "variant").write_text(variant)

    def build_records(self, count):
        """Return `count` input records with the ids P0, P1, ..."""
        return [
            {
                "id": f"P{index}",
                "entity": f"Person {index}",
                "facts": [["occupation", "poet"], ["born", f"{1900 + index}"]],
            }
            for index in range(count)
        ]

    def create_job(self, rows=None, **overrides):
        """Return the job with `overrides`. `rows`, records or raw lines, replace the input file if given."""
        if rows is not None:
            lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
            self.data_path.write_text("".join(f"{line}\n" for line in lines))
        paths = {
            "model": str(self.model_directory),
            "data": str(self.data_path),
            "out": str(self.output_directory),
        }
        return NightlyJobConfig(**paths | {"languages": "en,hi"} | overrides)

    def run_job(self, rows=None, **overrides):
        """Run the job of `create_job` with small partitions and shards, and return its manifest."""
        self.generated_shards, self.cluster_start_count = [], 0
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("xf2t.pipeline.nightly.snapshot.ENTITIES_PER_PARTITION", 8)
            patch.setattr("xf2t.distributed.requests.CPU_CHUNK_SIZE", 10)
            patch.setattr("xf2t.generation.generator.TextGenerator", FakeGenerator)
            patch.setattr("xf2t.distributed.actor_pool.map_shards", self._map_shards)
            patch.setattr(
                "xf2t.distributed.storage_proxy.DriverStorageProxy",
                lambda: SimpleNamespace(call=lambda function, path: function(path)),
            )
            patch.setattr(Cluster, "get_worker_resources", self.get_worker_resources)
            if not self.renders_reports:
                patch.setattr("xf2t.report.pages.render_night_page", lambda *_: "")
            return run_nightly_job(self.create_job(rows, **overrides))

    def read_published_outputs(self):
        """Return the outputs that a reader of `latest` finds, by (id, language)."""
        texts_directory = self.output_directory / (self.output_directory / "latest").read_json()["texts"]
        with texts_directory.download_to_local() as directory:
            outputs = outputs_from_table(ds.dataset(directory, partitioning="hive").to_table())
        outputs_by_key = {(output.id, output.language): output for output in outputs}
        assert len(outputs_by_key) == len(outputs)
        return outputs_by_key

    def read_table_rows(self, manifest, table_name):
        """Return the rows of the table `table_name` in the snapshot of `manifest`."""
        paths = (self.store.get_snapshot(manifest["night"]).directory / table_name).glob("*.parquet")
        return [row for path in paths for row in path.read_table().to_pylist()]

    def get_worker_resources(self, *_):
        """Replace the `Cluster` method that would start Ray, and count the call."""
        self.cluster_start_count += 1
        return WorkerResources(1, 0)

    def _map_shards(self, create_shard_function, model_files, shards, cluster, device, actors_per_device):
        """Process `shards` sequentially and out of order, until `kill_after_shards` are done."""
        with materialize_files(model_files) as model_directory:
            process_shard = create_shard_function(model_directory, "cpu")
        names = list(shards)
        for name in names[1::2] + names[::2]:
            if self.kill_after_shards == len(self.generated_shards):
                self.kill_after_shards = None
                raise SimulatedKill
            table = process_shard(shards[name])
            pairs = zip(table["id"].to_pylist(), table["language"].to_pylist(), strict=True)
            self.generated_shards.append(list(pairs))
            yield name, table


@pytest.fixture(scope="session")
def create_harness(tmp_path_factory):
    return lambda: NightlyHarness(tmp_path_factory.mktemp("nightly"))


@pytest.fixture
def harness(create_harness):
    return create_harness()

"""The access that stages have to their job, to the results of other stages and to the job's inputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from xf2t.config.data import ReadingConfig
from xf2t.config.job import JobConfig
from xf2t.data.records import Example
from xf2t.data.schema import examples_from_table
from xf2t.data.sources import find_sources
from xf2t.distributed.session import Session
from xf2t.errors import UserError
from xf2t.models.metadata import GROUNDING_DIRECTORY
from xf2t.similarity.embedders import CORPUS_EMBEDDER, ENCODER_DIRECTORY, get_encoder_name, save_encoder_name
from xf2t.storage import resolve_path
from xf2t.storage.base import FileContents, StoragePath, temporary_directory
from xf2t.storage.manifest import Summary


@dataclass(frozen=True)
class RunDirectory:
    """The layout of the results of `job` under `root`, with readers for them."""

    job: JobConfig
    root: StoragePath
    stage_directories: Mapping[str, StoragePath] = field(default_factory=dict, kw_only=True)
    """Overrides of `root / stage_name`. The trials of a sweep use them to share stages."""

    def get_stage_directory(self, stage_name: str) -> StoragePath:
        """Return the directory of the results of the stage `stage_name`."""
        return self.stage_directories.get(stage_name) or self.root / stage_name

    def get_model_directory(self, stage_name: str) -> StoragePath:
        """Return the directory of the model that the stage `stage_name` fits or trains."""
        return self.get_stage_directory(stage_name) / "model"

    def get_split_path(self, split: str) -> StoragePath:
        """Return the prepared Parquet file of `split`, such as "train" or "paragraphs/test"."""
        return self.get_stage_directory("prepare") / f"{split}.parquet"

    def read_summary(self, stage_name: str) -> Summary:
        """Return the manifest of the finished stage `stage_name`."""
        return dict((self.get_stage_directory(stage_name) / "manifest.json").read_json())

    def read_examples(self, split: str) -> list[Example]:
        """Return all examples of `split`."""
        return examples_from_table(self.get_split_path(split).read_table())

    def stream_examples(self, split: str) -> Iterator[Example]:
        """Yield the examples of `split`, with only one Parquet row group in memory at a time."""
        path = self.get_split_path(split)
        for row_group in range(len(path.get_row_group_sizes())):
            yield from examples_from_table(path.read_row_group(row_group))

    def read_paragraphs(self, split: str) -> list[Example]:
        """Return the examples of `split` as whole paragraphs. The job must set `prepare.paragraphs`."""
        return self.read_examples(f"paragraphs/{split}")

    def read_trusted_examples(self) -> list[Example]:
        """Return the examples that the `trusted` stage selected."""
        return examples_from_table((self.get_stage_directory("trusted") / "trusted.parquet").read_table())

    def read_similarity_files(self, embedder_name: str) -> FileContents:
        """Return the files from which `load_embedder` loads the word embedder `embedder_name`.

        The name is an encoder's, or "corpus" for the embedder that the `ground` stage fitted.
        """
        if embedder_name == CORPUS_EMBEDDER:
            return (self.get_stage_directory("ground") / GROUNDING_DIRECTORY).read_files()
        with temporary_directory() as directory:
            save_encoder_name(embedder_name, directory)
            return add_encoder_files(resolve_path(directory).read_files())

    def group_by_model(self, examples: Sequence[Example]) -> dict[str, list[Example]]:
        """Group `examples` by the subdirectory of the model that is trained on them.

        The key is the language code if `train.languages` is "apart", and "" for a multilingual model.
        """
        groups: dict[str, list[Example]] = {}
        for example in examples:
            subdirectory = example.language if self.job.train.languages == "apart" else None
            groups.setdefault(subdirectory or "", []).append(example)
        return groups


@dataclass(frozen=True)
class StageContext(RunDirectory):
    """The argument of every stage function: a run directory, and the session in which the stage runs."""

    session: Session
    on_validation: Callable[[float, float], None] | None = None
    """Receives the completed fraction of the `train` stage and the validation loss. It may raise to stop."""


class DigestCache:
    """Content digests of inputs. Each input is read once, however many jobs or trials are planned."""

    def __init__(self) -> None:
        self._source_digests: dict[tuple[tuple[str, ...], ReadingConfig], list[str]] = {}
        self._model_digests: dict[str, str] = {}

    def get_source_digests(self, inputs: Sequence[str], config: ReadingConfig) -> list[str]:
        """Return the digest of each source that `inputs` resolve to."""
        if (key := (tuple(inputs), config)) not in self._source_digests:
            self._source_digests[key] = [
                source.compute_fingerprint() for source in find_sources(inputs, config)
            ]
        return self._source_digests[key]

    def get_model_digest(self, model_name: str | None) -> str | None:
        """Return the digest of the files under `model_name`, or None if it is None.

        A Hugging Face Hub name has no files, so a fingerprint must also include the name itself.
        """
        if model_name and model_name not in self._model_digests:
            self._model_digests[model_name] = resolve_path(model_name).compute_digest()
        return model_name and self._model_digests[model_name]


def add_encoder_files(files: FileContents) -> FileContents:
    """Return `files` plus the files of the encoder directory that they refer to, if there is one."""
    # A worker on another node may have no access to that directory.
    encoder_name = get_encoder_name(files)
    if encoder_name is None or not resolve_path(encoder_name).is_directory():
        return files
    encoder_files = resolve_path(encoder_name).read_files()
    return {**files, **{f"{ENCODER_DIRECTORY}/{path}": content for path, content in encoder_files.items()}}


@contextmanager
def ensure_local(model_name: str | None) -> Iterator[str | None]:
    """Yield `model_name`, or the path of a temporary local copy if it is an `s3://` URI."""
    if model_name is None or (directory := resolve_path(model_name)).is_local:
        yield model_name
    else:
        with directory.download_to_local() as local_directory:
            yield str(local_directory)


def validate_inputs(job: JobConfig, output_names: Sequence[str]) -> None:
    """Raise `UserError` if a model of `job` is missing from S3, or if the run would overwrite an input.

    `output_names` are the paths that the run writes, relative to `job.out`.
    """
    output_directory, score = resolve_path(job.out), job.score
    data_inputs = (*job.data, *(job.splits or ()), *score.noise.trusted, *score.coherence.articles)
    models = (job.model.pretrained, score.coverage.saved, score.coherence.saved)
    reward_similarity = job.reinforce.similarity if job.reinforce else None
    similarities = (score.similarity, job.evaluate.similarity, reward_similarity)
    encoders = (*similarities, score.coverage.fine_tune, score.coherence.fine_tune)
    for directory in map(resolve_path, filter(None, (*models, *encoders))):
        if not (directory.is_local or directory.is_directory()):
            raise UserError(f"Directory {directory} does not exist.")
    for path in map(resolve_path, filter(None, (*data_inputs, job.prepare.labels, *models))):
        if path.contains(output_directory) or any(
            (output_directory / name).contains(path) for name in output_names
        ):
            raise UserError(
                f"With out={job.out}, the run would overwrite or write into its input {path}. "
                "Choose another `out`."
            )

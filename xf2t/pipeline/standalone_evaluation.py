"""Storage access for the `evaluate` and `compare` commands: word similarities and human evaluation forms."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath

from xf2t.data.records import Example, Output
from xf2t.errors import UserError
from xf2t.metrics import human_eval
from xf2t.models.metadata import GROUNDING_DIRECTORY
from xf2t.similarity.embedders import CORPUS_EMBEDDER, EncoderEmbedder, load_embedder
from xf2t.similarity.matching import WordSimilarity
from xf2t.storage import resolve_path
from xf2t.storage.base import StoragePath, temporary_directory


@contextmanager
def open_similarity(name: str | None, model_directory: StoragePath | None) -> Iterator[WordSimilarity | None]:
    """Yield the word similarity of `name`, an xf2t model directory or a sentence-transformers model.

    If `name` is None or "corpus", yield the one stored in `model_directory`, or None if there is none.
    """
    if name == CORPUS_EMBEDDER and not model_directory:
        raise UserError(
            "The 'corpus' similarity is stored with a model. Set --similarity to the model directory."
        )
    directory = resolve_path(name) if name and name != CORPUS_EMBEDDER else model_directory
    if directory and (directory / GROUNDING_DIRECTORY).exists():
        with (directory / GROUNDING_DIRECTORY).download_to_local() as local_directory:
            yield WordSimilarity(load_embedder(local_directory))
    elif not (name and directory):
        yield None
    elif directory.is_local:
        yield WordSimilarity(EncoderEmbedder(name))
    else:
        with directory.download_to_local() as local_directory:
            yield WordSimilarity(EncoderEmbedder(name, local_copy=local_directory))


def get_key_path(form_path: StoragePath) -> StoragePath:
    """Return the path of the key file, which records the system behind each text of a blinded form."""
    return form_path.parent / f"{PurePosixPath(form_path.name).stem}.key.json"


def write_evaluation_form(
    outputs_a: list[Output], outputs_b: list[Output], records: list[Example], form_path: StoragePath
) -> int:
    """Write a blinded form that pairs `outputs_a` with `outputs_b`, and its key. Return the pair count."""
    key_path = get_key_path(form_path)
    if form_path.exists() or key_path.exists():
        raise UserError(
            f"{form_path} and {key_path} must be new files: an existing sheet may hold annotations, "
            "which cannot be read without its key."
        )
    with temporary_directory() as directory:
        pair_count = human_eval.write_form(
            outputs_a, outputs_b, records, directory / form_path.name, directory / key_path.name
        )
        for path in (key_path, form_path):
            path.write_bytes((directory / path.name).read_bytes())
    return pair_count


def read_annotations(
    annotated_paths: Sequence[StoragePath], form_path: StoragePath
) -> human_eval.PreferenceTable:
    """Return the aggregated annotations in `annotated_paths`, which are completed copies of `form_path`."""
    with ExitStack() as stack:
        local_key_path, *local_paths = (
            stack.enter_context(path.download_to_local())
            for path in (get_key_path(form_path), *annotated_paths)
        )
        return human_eval.read_completed_forms(local_paths, local_key_path)

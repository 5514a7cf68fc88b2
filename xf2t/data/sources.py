"""Resolution of user inputs (files, directories, globs, archives, Q-ids) to `Source` objects."""

import bz2
import glob
import gzip
import hashlib
import io
import os
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby
from os.path import normpath
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import BadZipFile, ZipFile

from xf2t.config.data import DEFAULT_READING_CONFIG, ReadingConfig
from xf2t.data.limits import MAX_ROW_SIZE, iter_bounded_lines
from xf2t.data.parsing.values import LANGUAGE_CODE_BY_ALIAS, SPLIT_BY_ALIAS, decode_stream
from xf2t.data.stdin import Pipe
from xf2t.data.wikidata.schema import parse_id_list, parse_item_ids
from xf2t.errors import UserError
from xf2t.storage import resolve_path
from xf2t.storage.base import StoragePath

_DATA_SUFFIXES = (".jsonl", ".json", ".ndjson", ".parquet", ".csv", ".tsv", ".xlsx")
_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
_METADATA_FILES = ("manifest.json", "metrics.json")
# Words in a path that imply neither a language nor a split.
_NEUTRAL_WORDS = {
    *("data", "lang", "language", "of", "part", "set", "shard", "split", "xalign", "xlalign"),
    *("bz", "csv", "gz", "json", "jsonl", "ndjson", "parquet", "tsv", "xlsx", "zip"),
}


@dataclass(frozen=True, slots=True)
class Source:
    """One input file. Any process can open it if it is in S3, and any process on this node otherwise."""

    name: str = field(compare=False)
    """The name shown in messages."""
    location: StoragePath | Pipe
    member: str | None = None
    """The file inside the zip archive at `location`."""
    language: str | None = None
    split: str | None = None
    is_fetched: bool = False
    """Whether the content is the Wikidata API's response for the user's Q-ids."""
    labels_fingerprint: str = ""
    """Identifies the Wikidata labels that the file is read with."""

    @property
    def suffix(self) -> str:
        """The lowercase suffix of the decompressed file: `.csv` for `People.CSV.gz`."""
        return _get_format_suffix(self.name)

    @property
    def is_compressed(self) -> bool:
        """Whether the file is a zip member, or is compressed with gzip or bzip2."""
        return bool(self.member) or _get_last_suffix(self.name) in _DECOMPRESSORS

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        """Yield a stream of the decompressed bytes. Read errors are raised as `UserError`."""
        with _translate_read_errors(self.name), ExitStack() as stack:
            stream: Any = stack.enter_context(self.location.open())
            if self.member:
                stream = stack.enter_context(stack.enter_context(ZipFile(stream)).open(self.member))
            if decompress := _DECOMPRESSORS.get(_get_last_suffix(self.name)):
                stream = stack.enter_context(decompress(stream))
            yield stack.enter_context(io.BufferedReader(stream, 1 << 16)) if self.is_compressed else stream

    def materialize(self) -> StoragePath:
        """Return a path that can be read repeatedly. A pipe is first copied to a temporary file."""
        return self.location.materialize() if isinstance(self.location, Pipe) else self.location

    def compute_fingerprint(self) -> str:
        """Return a hash of the content, language, split and labels.

        It ignores the path and modification time.
        """
        digest = hashlib.sha256(f"{self.language} {self.split} {self.labels_fingerprint}".encode())
        with _translate_read_errors(self.name):
            location = self.materialize()
            if self.member:
                with location.open() as stream:
                    member = ZipFile(stream).getinfo(self.member)
                digest.update(f"{member.CRC} {member.file_size}".encode())
            elif location.is_local:
                with location.open() as stream:
                    while block := stream.read(1 << 20):
                        digest.update(block)
            else:
                digest.update(location.compute_digest().encode())
        return digest.hexdigest()


def find_sources(inputs: Sequence[str], config: ReadingConfig = DEFAULT_READING_CONFIG) -> list[Source]:
    """Return the distinct data files in `inputs`, which are files, directories, globs or archives.

    `-` is standard input. Consecutive Q-ids form one source, which calls the Wikidata API when it is first
    read.
    """
    sources: list[Source] = []
    for are_ids, group in groupby(dict.fromkeys(inputs), lambda input_name: bool(_parse_qids(input_name))):
        if are_ids:
            sources.append(
                _create_wikidata_source([id for input_name in group for id in _parse_qids(input_name)])
            )
        else:
            sources += (source for input_name in group for source in _find_input_sources(input_name))
    labels_fingerprint = "fetched" * config.fetch_labels
    if config.labels:
        labels = get_labels_source(config.labels)
        labels_fingerprint += labels.compute_fingerprint()
        sources = [source for source in sources if source.location != labels.location]
        if inputs and not sources:
            raise UserError(f"There is nothing to read but the labels, {config.labels}.")
    return [replace(source, labels_fingerprint=labels_fingerprint) for source in dict.fromkeys(sources)]


def get_labels_source(name: str) -> Source:
    """Return the source for the labels file `name`. Raise `UserError` if it does not exist."""
    with _translate_read_errors(name):
        if not (location := _resolve_normalized_path(name)).is_file():
            raise UserError(f"No such file of labels: '{name}'.")
    return Source(name, location)


def infer_language_and_split(parts: Sequence[str]) -> tuple[str | None, str | None]:
    """Return the (language, split) named by the path components `parts`. The one nearest the file wins.

    A component counts only if it has no other words: `gu_train.jsonl` does, `train_stations.jsonl` does not.
    """
    language = split = None
    for depth, part in enumerate(reversed(parts)):
        words = set(re.findall(r"[^\W\d_]+", part.lower())) - _NEUTRAL_WORDS
        languages = {LANGUAGE_CODE_BY_ALIAS[word] for word in words if word in LANGUAGE_CODE_BY_ALIAS}
        splits = {SPLIT_BY_ALIAS[word] for word in words if word in SPLIT_BY_ALIAS}
        if len(languages) <= 1 and len(splits) <= 1 and len(languages) + len(splits) == len(words):
            language = language or next(iter(languages), None)
            split = split or next(iter(splits), None)
        elif depth > 0:
            break
    return language, split


def _list_files(directory: str) -> Iterator[str]:
    """Yield the non-hidden files below `directory`, each directory's files before its subdirectories'."""
    root = resolve_path(directory)
    if root.is_local:
        yield from _walk_local_directory(_expand_user(directory))
        return
    paths = [file.relative_to(root).split("/") for file in root.list_files()]
    for parts in sorted(paths, key=lambda parts: (parts[:-1], parts[-1])):
        if not any(map(_is_hidden, parts)):
            yield "/".join([str(root), *parts])


def _expand_glob(pattern: str) -> list[str]:
    """Return the sorted files and directories that match `pattern`.

    `**/` matches any number of directories.
    """
    if resolve_path(pattern).is_local:
        return sorted(glob.glob(str(_expand_user(pattern)), recursive=True))  # noqa: PTH207 (absolute patterns)
    if not (match := re.fullmatch(r"(\w+://[^*?\[]+)/(.+)", pattern)):
        return []
    root = resolve_path(match[1])
    matches = root.glob(match[2].rstrip("/"))
    return sorted(
        str(path) for path in matches if not any(map(_is_hidden, path.relative_to(root).split("/")))
    )


def _is_hidden(name: str) -> bool:
    """Return whether `name` is a dotfile, an Office lock file (`~$`) or macOS archive metadata."""
    return name.startswith((".", "~$")) or name == "__MACOSX"


def _walk_local_directory(root: Path) -> Iterator[str]:
    def raise_error(error: OSError) -> None:
        raise error

    visited = set()
    for directory, subdirectories, names in os.walk(root, onerror=raise_error, followlinks=True):
        # A symlink may lead back to a visited directory.
        if (real_path := Path(directory).resolve()) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not _is_hidden(name))
        yield from (str(Path(directory, name)) for name in sorted(names) if not _is_hidden(name))


def _expand_user(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on an unknown user)


def _parse_qids(input_name: str) -> list[str]:
    """Return the Q-ids in `input_name`, or [] if it has none or names an existing file such as `Q42`."""
    ids = parse_item_ids(input_name)
    return (
        []
        if not ids or ("://" not in input_name and len(ids) == 1 and resolve_path(input_name).exists())
        else ids
    )


def _create_wikidata_source(
    ids: Sequence[str], language: str | None = None, split: str | None = None
) -> Source:
    from xf2t.data.wikidata.client import WikidataClient  # Reading a file should not import `requests`.

    entities = WikidataClient().fetch_entities(list(dict.fromkeys(ids)))
    return Source("<Wikidata>", Pipe(entities), None, language, split, is_fetched=True)


def _find_input_sources(input_name: str) -> list[Source]:
    """Return the sources of one input. Raise `UserError` if it has none."""
    with _translate_read_errors(input_name):
        sources = list(_expand_input(input_name))
    if not sources:
        raise UserError(
            f"{input_name} contains no {', '.join(_DATA_SUFFIXES)} file, plain or in a .gz, .bz2 or .zip."
        )
    return sources


def _expand_input(input_name: str) -> Iterator[Source]:
    location = resolve_path(input_name)
    if input_name == "-":
        yield _resolve_id_list(Source("<stdin>", Pipe.from_stream(sys.stdin.buffer)))
    elif location.is_file():
        yield from map(_resolve_id_list, _iter_file_sources(input_name))
    elif input_name and location.is_directory():
        yield from _iter_data_sources(_list_files(input_name))
    elif input_name and location.exists():
        yield _resolve_id_list(Source(input_name, Pipe.from_stream(location.open())))
    elif input_name and (matches := _expand_glob(input_name)):
        for match in matches:
            yield from _iter_data_sources(
                _list_files(match) if resolve_path(match).is_directory() else iter([match])
            )
    else:
        raise UserError(f"No such file or directory: '{input_name}'.")


def _resolve_id_list(source: Source) -> Source:
    """Return a Wikidata source if `source` is a text file that lists Q-ids, and otherwise `source`."""
    is_table = source.suffix in (".csv", ".tsv")
    if source.suffix in _DATA_SUFFIXES and not is_table:
        return source
    with source.open() as stream:
        if stream.peek().lstrip().startswith((b"[", b"{")):
            return source
        try:
            ids = list(parse_id_list(source.name, iter_bounded_lines(decode_stream(stream), MAX_ROW_SIZE)))
        except UserError:
            if is_table:  # A column name may be a quarter, such as Q1.
                return source
            raise
    return _create_wikidata_source(ids, source.language, source.split) if ids else source


def _iter_data_sources(names: Iterator[str]) -> Iterator[Source]:
    """Yield the sources of those `names` that are data files or zip archives."""
    for name in names:
        if _is_data_file(name) or _get_last_suffix(name) == ".zip":
            yield from _iter_file_sources(name)


def _iter_file_sources(name: str) -> Iterator[Source]:
    """Yield the source for the file `name`, or one for each data file in it if it is a zip archive."""
    location = _resolve_normalized_path(name)
    path_parts, directory = [location.name], location.parent
    # A `dev` directory without a sibling `train` is a workspace, not a split.
    while directory != directory.parent and (
        directory.name != "dev" or (directory.parent / "train").is_directory()
    ):
        path_parts, directory = [directory.name, *path_parts], directory.parent
    if _get_last_suffix(name) != ".zip":
        yield Source(name, location, None, *infer_language_and_split(path_parts))
        return
    with _translate_read_errors(name), location.open() as stream:
        members = sorted(ZipFile(stream).namelist())
    for member in members:
        parts = PurePosixPath(member).parts
        if _is_data_file(member) and not any(map(_is_hidden, parts)):
            yield Source(
                f"{name}/{member}", location, member, *infer_language_and_split([*path_parts, *parts])
            )


def _resolve_normalized_path(name: str) -> StoragePath:
    location = resolve_path(name)
    return resolve_path(normpath(str(location))) if location.is_local else location


def _is_data_file(name: str) -> bool:
    file = PurePosixPath(name).name
    return _get_format_suffix(file) in _DATA_SUFFIXES and file not in _METADATA_FILES and not _is_hidden(file)


def _get_last_suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def _get_format_suffix(name: str) -> str:
    return _get_last_suffix(name.rpartition(".")[0] if _get_last_suffix(name) in _DECOMPRESSORS else name)


@contextmanager
def _translate_read_errors(name: str) -> Iterator[None]:
    """Convert I/O and decompression errors on the file `name` to `UserError`."""
    try:
        yield
    except (BadZipFile, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{name} is a truncated or corrupt archive ({error}). Fetch it again.") from None
    # zipfile raises RuntimeError for a password or an unsupported compression method.
    except (OSError, RuntimeError) as error:
        raise UserError(f"Cannot read {name}: {error}") from None

import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from xf2t.errors import LockHeldError, UserError
from xf2t.storage import base, lease, resolve_path

FILES = {"a.json": b"{}", ".hidden": b"", "language=hi/part-0": b"1", "deep/er/नाम + 100%.txt": b"22"}


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def directory(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_INTERVAL_SECONDS", 0.1)
    return (request.getfixturevalue("s3") if request.param == "s3" else resolve_path(tmp_path)) / "out"


def test_files_round_trip(directory):
    assert not directory.exists()
    assert directory.list_children() == directory.list_files() == []
    directory.write_files(FILES)
    assert (
        pickle.loads(pickle.dumps(directory)).read_files()
        == resolve_path(f"{directory}/").read_files()
        == FILES
    )
    assert (directory.is_directory(), directory.is_file(), (directory / "a.json").is_file()) == (
        True,
        False,
        True,
    )
    assert (directory / "deep/er/नाम + 100%.txt").get_size() == 2
    with directory.download_to_local() as local, (directory / "a.json").download_to_local() as file:
        assert resolve_path(local).read_files() == FILES
        assert (file.name, file.read_bytes()) == ("a.json", b"{}")
    with pytest.raises(FileNotFoundError):
        (directory / "absent").read_bytes()


@pytest.mark.parametrize(
    "pattern", ["*", "a.json", "b.json", "language=*/part-*", "**/*.txt", "**/a.json", "*/er"]
)
def test_glob_matches_pathlib(directory, tmp_path, pattern):
    directory.write_files(FILES)
    resolve_path(tmp_path / "oracle").write_files(FILES)
    expected = [str(path.relative_to(tmp_path / "oracle")) for path in (tmp_path / "oracle").glob(pattern)]
    assert sorted(path.relative_to(directory) for path in directory.glob(pattern)) == sorted(expected)


def test_replace_and_remove_spare_sibling_with_same_prefix(directory):
    sibling = directory.parent / "out-2" / "kept"
    sibling.write_bytes(b"")
    directory.write_files(FILES)
    before = directory.compute_digest()
    (directory / ".log").write_text("hidden")
    assert directory.compute_digest() == before
    directory.write_files({"weights": b"new"})
    assert directory.read_files() == {"weights": b"new"}
    assert directory.compute_digest() != before
    directory.remove()
    assert directory.parent.list_files() == [sibling]
    assert not directory.contains(sibling)


@pytest.mark.parametrize(
    "new", [{"weights": b"newer", "words": b"newer"}, {"weights": b"newer"}], ids=["same names", "fewer"]
)
def test_read_files_retries_when_directory_is_replaced(directory, monkeypatch, new):
    directory.write_files({"weights": b"old", "words": b"old"})
    read, pending_replacements = type(directory).read_bytes, [new]

    def read_and_replace(file):
        content = read(file)
        if pending_replacements:
            directory.write_files(pending_replacements.pop())
        return content

    monkeypatch.setattr(base, "MAX_CONCURRENT_FILES", 1)
    monkeypatch.setattr(type(directory), "read_bytes", read_and_replace)
    assert directory.read_files() == new


def test_directory_symlinks_are_followed(tmp_path):
    model, shared = resolve_path(tmp_path / "model"), resolve_path(tmp_path / "shared")
    model.write_files({"weights": b"1"})
    shared.write_files({"glossary": b"2"})
    (model.path / "grounding").symlink_to(shared.path)
    (model.path / "loop").symlink_to(model.path)
    assert model.read_files() == {"grounding/glossary": b"2", "weights": b"1"}
    before = model.compute_digest()
    shared.write_files({"glossary": b"3"})
    assert model.compute_digest() != before


def test_interrupted_write_keeps_previous_file(directory):
    (directory / "texts.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), (directory / "texts.csv").open_atomic() as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert directory.read_files() == {"texts.csv": b"old"}


def test_parquet_and_zip_support_partial_reads(directory):
    table = pa.table({"n": range(5000), "m": range(5000)})
    (directory / "t.parquet").write_table(table)
    assert (directory / "t.parquet").read_table() == table
    assert (directory / "t.parquet").get_row_group_sizes() == [2048, 2048, 904]
    assert (directory / "t.parquet").read_row_group(2, ["n"]) == table.select(["n"]).slice(4096)
    with (directory / "a.zip").open_atomic() as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("large", b"x" * (9 << 20))
        archive.writestr("small", b"y")
    with (directory / "a.zip").open() as file, zipfile.ZipFile(file) as archive:
        assert (archive.read("small"), len(archive.read("large"))) == (b"y", 9 << 20)


def test_compare_and_swap_requires_current_version(directory):
    latest = directory / "latest"
    assert latest.read_versioned() is None
    assert not latest.compare_and_swap(b"0", '"any"')
    assert latest.compare_and_swap(b"1", None)
    assert not latest.compare_and_swap(b"2", None)
    _, version = latest.read_versioned()
    assert latest.compare_and_swap(b"3", version)
    assert not latest.compare_and_swap(b"4", version)
    assert latest.read_bytes() == b"3"


def test_concurrent_local_compare_and_swap_has_one_winner(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        succeeded = list(
            pool.map(
                lambda n: resolve_path(tmp_path / "latest").compare_and_swap(bytes([n]), None), range(32)
            )
        )
    assert [bytes([n]) for n in range(32) if succeeded[n]] == [(tmp_path / "latest").read_bytes()]


def test_logs_are_appended_to_across_runs(directory):
    for line in ("first\n", "second\n"):
        with directory.synced_directory() as local, (local / "ray.log").open("a") as log:
            log.write(line)
    assert (directory / "ray.log").read_text() == "first\nsecond\n"


def test_directory_lock_is_exclusive(directory):
    with (
        directory.lock_directory("run"),
        pytest.raises(LockHeldError, match="Another"),
        directory.lock_directory("run"),
    ):
        pass
    with directory.lock_directory("run"):
        pass
    with pytest.raises(UserError, match="did not write"), directory.lock_directory("generate"):
        pass


def test_local_directory_replacement_is_atomic(tmp_path):
    model = resolve_path(tmp_path / "model")
    model.write_files({"hi/weights": b"old"})
    with pytest.raises(TypeError):
        model.write_files({"weights": b"new", "vocabulary": None})
    assert model.read_files() == {"hi/weights": b"old"}
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize(
    "name", ["gs://bucket/run", "s3://", "s3://key:secret@bucket/run", "s3:/bucket/run", "s3://bucket/a/../b"]
)
def test_invalid_uri_is_rejected_without_echoing_credentials(name):
    with pytest.raises(UserError, match="s3://") as caught:
        resolve_path(name)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("method_name", ["exists", "is_file", "is_directory"])
def test_exists_propagates_os_error(tmp_path, method_name):
    with pytest.raises(OSError, match="too long"):
        getattr(resolve_path(tmp_path / ("a" * 300)), method_name)()

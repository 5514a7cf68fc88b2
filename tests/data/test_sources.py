import gzip
import io
import os
import pickle
import zipfile

import pytest

from xf2t.config.data import ReadingConfig
from xf2t.data.readers.reader import read_examples
from xf2t.data.sources import find_sources, infer_language_and_split
from xf2t.errors import UserError
from xf2t.storage import resolve_path

ROWS = b"".join(b'{"entity": "Poet %d", "facts": [["occupation", "poet"]]}\n' % n for n in range(200))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_data_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(gzip.compress(ROWS) if name.endswith(".gz") else ROWS)


def write_zip(path, *names):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, ROWS)


def summarize_sources(*inputs):
    """Return the (name, language, split) of each source in `inputs`."""
    return [(source.name, source.language, source.split) for source in find_sources(inputs)]


def test_directory_yields_sorted_distinct_data_files(tmp_path):
    write_data_files(tmp_path / "c", "mr/val.jsonl.gz", "gu/train.jsonl", "gu/test.json")
    write_data_files(tmp_path / "c", "README.md", "manifest.json", ".cache/old.jsonl", "gu/._train.jsonl")
    (tmp_path / "c/gu/loop").symlink_to(tmp_path / "c")
    assert summarize_sources("c", str(tmp_path / "c/gu/train.jsonl")) == [
        ("c/gu/test.json", "gu", "test"),
        ("c/gu/train.jsonl", "gu", "train"),
        ("c/mr/val.jsonl.gz", "mr", "validation"),
    ]


def test_glob_matches_at_any_depth(tmp_path):
    write_data_files(tmp_path, "c/gu/test.jsonl", "c/gu/train.jsonl", "c/more/mr/test.jsonl")
    assert [name for name, *_ in summarize_sources("c/**/test.*")] == [
        "c/gu/test.jsonl",
        "c/more/mr/test.jsonl",
    ]


def test_zip_yields_members_without_macos_metadata():
    write_zip("gu.zip", "train.jsonl", "__MACOSX/train.jsonl", "._train.jsonl", "notes.txt")
    assert summarize_sources("gu.zip") == [("gu.zip/train.jsonl", "gu", "train")]


def test_dev_directory_is_split_only_with_sibling_train(tmp_path):
    write_data_files(tmp_path, "dev/facts.jsonl")
    assert summarize_sources("dev") == [("dev/facts.jsonl", None, None)]
    write_data_files(tmp_path, "train/facts.jsonl")
    assert summarize_sources("dev") == [("dev/facts.jsonl", None, "validation")]


def test_examples_do_not_depend_on_compression_or_path(tmp_path, monkeypatch):
    write_data_files(tmp_path, "a/gu/test.jsonl", "b/gu/test.jsonl.gz")
    write_zip("c.zip", "gu/test.jsonl")
    expected = list(read_examples(["a"]))
    assert len(expected) == 200
    assert list(read_examples(["b"])) == list(read_examples(["c.zip"])) == expected
    monkeypatch.chdir("a/gu")
    assert list(read_examples(["test.jsonl"])) == expected
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(ROWS)))
    assert [example.id for example in read_examples(["-"])] == [example.id for example in expected]


def test_stdin_source_is_picklable(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(ROWS)))
    [source] = find_sources(["-"])
    with pickle.loads(pickle.dumps(source)).open() as stream:
        assert stream.read() == ROWS


def test_stdin_is_streamed(monkeypatch):
    read_fd, write_fd = os.pipe()
    with os.fdopen(read_fd) as stdin, os.fdopen(write_fd, "wb", buffering=0) as pipe:
        monkeypatch.setattr("sys.stdin", stdin)
        pipe.write(ROWS)
        assert next(read_examples(["-"])).entity == "Poet 0"


def test_long_pipe_is_rereadable_only_if_materialized(monkeypatch):
    monkeypatch.setattr("xf2t.data.stdin._MAX_BUFFERED_BYTES", 1)
    content = ROWS * 20

    def read_source_bytes(source):
        with source.open() as stream:
            return stream.read()

    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    [streamed] = find_sources(["-"])
    assert read_source_bytes(streamed) == content
    with pytest.raises(UserError, match="only once"):
        read_source_bytes(streamed)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    [materialized] = find_sources(["-"])
    materialized.compute_fingerprint()
    assert read_source_bytes(materialized) == read_source_bytes(materialized) == content


@pytest.mark.slow
def test_s3_sources_match_local_sources(tmp_path, s3):
    write_data_files(
        tmp_path / "c", "z.jsonl", "mr/val.jsonl.gz", "gu/train.jsonl", "dev/a.jsonl", ".old/a.json", "a.md"
    )
    write_zip("c/as.zip", "test.jsonl")
    (s3 / "c").write_files(resolve_path("c").read_files())
    for input_name in ("c", "c/", "c/*/*.jsonl*", "c/**/train.*", "c/g?", "c/as.zip", "c/z.jsonl"):
        assert summarize_sources(f"{s3}/{input_name}") == [
            (f"{s3}/{name}", *rest) for name, *rest in summarize_sources(input_name)
        ]
    assert list(read_examples([f"{s3}/c"])) == list(read_examples(["c"]))
    with pytest.raises(UserError, match="No such file"):
        find_sources([f"{s3}/c/*.csv"])
    [source] = find_sources([f"{s3}/c/z.jsonl"])
    before = source.compute_fingerprint()
    source.location.write_bytes(ROWS.swapcase())
    assert source.compute_fingerprint() != before


def test_labels_file_is_not_an_input_but_changes_fingerprint(tmp_path):
    write_data_files(tmp_path, "c/facts.jsonl", "c/~$open.xlsx")
    config, fingerprints = ReadingConfig(labels="c/labels.csv"), set()
    for label in ("human", "person"):
        (tmp_path / "c/labels.csv").write_text(f"Q5,{label}")
        [source] = find_sources(["c"], config)
        fingerprints.add(source.compute_fingerprint())
    assert len(fingerprints) == 2
    with pytest.raises(UserError, match="nothing to read but the labels"):
        find_sources(["c/labels.csv"], config)
    with pytest.raises(UserError, match="No such file of labels"):
        find_sources(["c"], ReadingConfig(labels="gone.csv"))


def test_fingerprint_depends_on_content_not_mtime_or_path(tmp_path):
    write_data_files(tmp_path, "a/train.jsonl", "b/train.jsonl", "c/train.jsonl", "d/test.jsonl")
    os.utime("b/train.jsonl", (0, 0))
    (tmp_path / "c/train.jsonl").write_bytes(ROWS.replace(b"Poet 7", b"Poet 8"))
    a, b, c, d = (source.compute_fingerprint() for source in find_sources("abcd"))
    assert a == b
    assert len({a, c, d}) == 3


def test_zip_member_fingerprint_depends_on_content():
    with zipfile.ZipFile("c.zip", "w") as archive:
        for name, content in {"a.json": ROWS, "b.json": ROWS, "c.json": ROWS.swapcase()}.items():
            archive.writestr(name, content)
    a, b, c = (source.compute_fingerprint() for source in find_sources(["c.zip"]))
    assert a == b != c


@pytest.mark.parametrize(
    ("input_name", "message"),
    [("gone.jsonl", "No such file"), ("*.json", "No such file"), ("", "No such file"), ("c", "contains no")],
)
def test_input_without_data_raises(tmp_path, input_name, message):
    write_data_files(tmp_path, "c/README.md")
    with pytest.raises(UserError, match=message):
        find_sources([input_name])


@pytest.mark.parametrize("name", ["c.zip", "c.jsonl.gz"])
@pytest.mark.parametrize("corrupt", [lambda data: data[:-40], lambda data: data[:90] + bytes(9) + data[99:]])
def test_corrupt_archive_error_names_the_file(tmp_path, name, corrupt):
    write_zip("c.zip", "train.jsonl")
    write_data_files(tmp_path, "c.jsonl.gz")
    (tmp_path / name).write_bytes(corrupt((tmp_path / name).read_bytes()))
    with pytest.raises(UserError, match=f"{name}.* truncated or corrupt"):
        list(read_examples([name]))


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("gu/train.jsonl", ("gu", "train")),
        ("xlalign/mr/val.jsonl.gz", ("mr", "validation")),
        ("valid/Hindi.json", ("hi", "validation")),
        ("corpus/ta_dev.jsonl", ("ta", "validation")),
        ("or/test-00000-of-00002.parquet", ("or", "test")),
        ("out/language=kn/a1b2f.parquet", ("kn", None)),
        ("test/gu/train.jsonl", ("gu", "train")),
        ("corpus/train_stations.jsonl", (None, None)),
        ("corpus/facts_as_text.jsonl", (None, None)),
        ("home/or/test/project/facts.jsonl", (None, None)),
        ("corpus/en-hi.jsonl", (None, None)),
        ("corpus/train+test.jsonl", (None, None)),
    ],
)
def test_path_component_implies_language_and_split_only_without_other_words(path, expected):
    assert infer_language_and_split(path.split("/")) == expected

"""The two ways in which the code reaches a cluster: `--working-dir .` and the image."""

import shlex
import zipfile
from pathlib import Path

from ray._private.runtime_env.packaging import create_package

ROOT = Path(__file__).parents[2]


def test_uploaded_working_directory_has_package_and_no_environment(tmp_path):
    create_package(str(ROOT), tmp_path / "upload.zip", include_gitignore=True)
    uploaded = set(zipfile.ZipFile(tmp_path / "upload.zip").namelist())
    needed = {
        file.relative_to(ROOT).as_posix()
        for directory in ("xf2t", "jobs", "tune_spaces")
        for file in (ROOT / directory).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    assert "xf2t/corpus/synthetic.yaml" in needed
    assert needed - uploaded == set()
    assert not [name for name in uploaded if name.startswith((".venv/", "runs/"))]


def test_image_copies_only_named_paths_and_drops_root():
    lines = [
        shlex.split(line.rstrip("\\"), True) for line in (ROOT / "infra/Dockerfile").read_text().splitlines()
    ]
    copied = [ROOT / source for words in lines if words[:1] == ["COPY"] for source in words[1:-1]]
    assert ROOT / "xf2t" in copied and ROOT not in copied
    assert [path for path in copied if not path.exists()] == []
    assert ["USER", "1000"] in lines

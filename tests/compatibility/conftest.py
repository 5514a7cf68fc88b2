import io
import shutil
import tarfile

import pytest
from helpers.release_fixtures import FIXTURE_DIRECTORY


@pytest.fixture(scope="session")
def release_directory(tmp_path_factory):
    """The files as the release wrote them. Tests only read this directory."""
    directory = tmp_path_factory.mktemp("release")
    content = b"".join(volume.read_bytes() for volume in sorted(FIXTURE_DIRECTORY.glob("stored.tar.xz.*")))
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def workspace(release_directory, tmp_path, monkeypatch):
    """A copy of `release_directory` that is also the working directory."""
    directory = shutil.copytree(release_directory, tmp_path / "workspace")
    monkeypatch.chdir(directory)
    return directory

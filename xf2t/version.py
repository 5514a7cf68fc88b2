"""The version of xf2t."""

import tomllib
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path


def get_version() -> str:
    """Return the installed version, or that of `pyproject.toml` if xf2t runs from an uninstalled checkout."""
    try:
        return version("xf2t")
    except PackageNotFoundError:
        project_path = Path(__file__).parents[1] / "pyproject.toml"
        return str(tomllib.loads(project_path.read_text(encoding="utf-8"))["project"]["version"])

import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["helpers.llm_endpoint", "helpers.real_corpora", "helpers.s3_server"]

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["XF2T_WIKIDATA_API"] = "none://"  # A test that needs the API starts a local server.
# Tiny models gain nothing from threads, and are very slow with them when other processes use the CPUs.
os.environ.setdefault("OMP_NUM_THREADS", "1")
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if "XF2T_DATA" not in os.environ:
        pytest.skip("XF2T_DATA does not name a directory of real data")
    return Path(os.environ["XF2T_DATA"]).resolve()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assign the pipeline's tests, which share a run and a cluster, to one xdist worker."""
    for item in items:
        item.add_marker(
            pytest.mark.xdist_group("pipeline" if item.path.parent.name == "pipeline" else "rest")
        )

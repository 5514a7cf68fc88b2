from contextlib import closing

import pytest

from xf2t.distributed.cluster import Cluster


@pytest.fixture(scope="module")
def ray_cluster():
    """A private Ray cluster to which this process is connected, or the connection that it already has."""
    with closing(Cluster()) as cluster:
        cluster.connect()
        yield cluster

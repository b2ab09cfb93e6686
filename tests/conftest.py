import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.servers import QUIET_DASK, Cluster

# Nothing in the tests may ask a cloud metadata address for credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.update(QUIET_DASK)
# These take longest. They go first, so that no core is left to finish one alone.
LONGEST = ("test_image.py", "test_benchmarks.py")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in LONGEST)
    # What has been imported is here to stay, and each collection would search it all again.
    gc.freeze()


@pytest.fixture
def real_table():
    """The path of a public table in the folder that GIVDIST_TEST_DATA names."""

    def find(name):
        path = Path(os.environ.get("GIVDIST_TEST_DATA", "")) / name
        if not path.is_file():
            pytest.skip(f"needs the public table {name}: set GIVDIST_TEST_DATA to its folder")
        return path.resolve()

    return find


@pytest.fixture(scope="session")
def scheduler():
    """The address of a real cluster of two workers, shared by the tests that do it no harm."""
    with Cluster(workers=2) as cluster:
        yield cluster.address


@pytest.fixture
def client(scheduler):
    """Makes the shared cluster the current one for a test."""
    from distributed import Client

    with Client(scheduler) as client:
        client.wait_for_workers(2)
        yield client

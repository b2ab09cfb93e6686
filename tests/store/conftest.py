import gc

import pytest
import s3fs

from givdist.store import arrays
from tests.servers import minio


@pytest.fixture(scope="package")
def s3_server(tmp_path_factory):
    """The folder of a real MinIO server's bucket `lab`, and the environment that reaches it."""
    folder = tmp_path_factory.mktemp("s3")
    with minio(folder) as env:
        yield folder / "lab", env
    # Their connections are to this server.
    arrays._cached_store.cache_clear()
    gc.collect()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """Lets this process, and any that it starts, reach the server."""
    for name, value in s3_server[1].items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    yield s3fs.S3FileSystem(use_listings_cache=False)
    s3fs.S3FileSystem.clear_instance_cache()

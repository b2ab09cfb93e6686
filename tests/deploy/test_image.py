"""The Dockerfile's steps in a clean environment, and the chart's commands run on the result."""

import base64
import importlib
import os
import pkgutil
import socket
import ssl
import stat
import subprocess
import sys
import urllib.request
from contextlib import ExitStack, suppress

import fsspec
import numpy as np
import psutil
import pytest
import s3fs
import trustme
from distributed import Client
from distributed.security import Security
from numba.extending import is_jitted
from packaging.utils import canonicalize_name

import givdist
import givdist.kernels
from deploy.image.processors import best_level, levels
from givdist.jobs.records import read_status, task_key
from tests.deploy.image import DOCKERFILE, REPOSITORY, build, instructions
from tests.deploy.kubernetes import Manifest, render
from tests.deploy.node import Node
from tests.servers import QUIET_DASK, minio, need, run_givdist, wait_until

# The image's libraries are pinned, and those of the tests, like a laptop's, are not.
pytestmark = pytest.mark.filterwarnings("ignore::distributed.versions.VersionMismatchWarning")

ITERATIONS = 120
FIT = ["--rank", "3", "--seed", "0", "--solver", "mu", "--tol", "0", "--max-iter", str(ITERATIONS)]
VALUES = {
    "worker": {"resources": {"limits": {"cpu": "1500m", "memory": "3Gi"}}},
    "sharedVolume": {"existingClaim": "tables"},
    # Several tasks in each pass, so that both workers hold some.
    "env": {"DASK_GIVDIST__BLOCK_SHAPE": "(100, 40)"} | QUIET_DASK,
}


def modified(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


def run_in(image, scratch, *command, env=None):
    env = image.env | dict.fromkeys(("HOME", "TMPDIR"), str(scratch)) | (env or {})
    command = [*image.entrypoint, *command]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def kernels(folder):
    return sorted(path.name for path in folder.rglob("*.nbc"))


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    need("helm"), need("minio")  # leave the long install out along with the rest
    image = build(tmp_path_factory.mktemp("image"))
    # A layer keeps less of a file's time than the builder's disk does.
    for source in image.prefix.glob("lib/*/site-packages/givdist/kernels/*.py"):
        os.utime(source, (0, 0))
    built = modified(image.prefix)
    yield image
    assert modified(image.prefix) == built, "a pod's root is read-only"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio")) as env:
        yield env


@pytest.fixture(scope="module")
def bucket(s3):
    key, secret = s3["AWS_ACCESS_KEY_ID"], s3["AWS_SECRET_ACCESS_KEY"]
    return s3fs.S3FileSystem(
        key=key, secret=secret, endpoint_url=s3["AWS_ENDPOINT_URL"], use_listings_cache=False
    )


@pytest.fixture(scope="module")
def claim(tmp_path_factory):
    return tmp_path_factory.mktemp("claim")


@pytest.fixture(scope="module")
def local_model(image, claim, bucket):
    """Puts a store on the volume and in the bucket, and fits it with no cluster."""
    random = np.random.default_rng(0)
    values = random.gamma(2, size=(400, 3)) @ random.gamma(2, size=(3, 40))
    values *= random.lognormal(0, 0.1, values.shape)
    values[random.random(values.shape) < 0.1] = np.nan
    data = givdist.from_bounds(np.where(values < 5, -np.inf, values), np.maximum(values, 5))
    data.chunk(row=100).to_zarr(claim / "table.zarr", consolidated=False)
    bucket.put(str(claim / "table.zarr"), "lab/table.zarr", recursive=True)
    run_in(image, claim, "givdist", "fit", claim / "table.zarr", "-o", claim / "local.zarr", *FIT)
    return givdist.load_model(claim / "local.zarr")


@pytest.fixture(scope="module")
def values(s3):
    endpoint, region = s3["AWS_ENDPOINT_URL"], s3["AWS_DEFAULT_REGION"]
    return VALUES | {"s3": {"existingSecret": "keys", "endpoint": endpoint, "region": region}}


class Release(ExitStack):
    """A scheduler and two workers, and a laptop that holds the client's certificate."""

    def __init__(self, node, s3):
        super().__init__()
        self.node, self.address = self.enter_context(node), f"tls://127.0.0.1:{node.scheduler_port}"
        self.scheduler = node.start("scheduler")
        self.workers = [node.start("worker"), node.start("worker")]
        for name, text in node.files("Secret", "lab-client-tls").items():
            (node.folder / name).write_text(text)
        self.keys = [str(node.folder / name) for name in ("ca.crt", "tls.crt", "tls.key")]
        ca, cert, key = self.keys
        self.laptop = s3 | {"GIVDIST_SCHEDULER": self.address} | tls_variables(ca, cert, key)
        self.laptop |= VALUES["env"]
        security = Security(tls_ca_file=ca, tls_client_cert=cert, tls_client_key=key)
        self.client = self.enter_context(
            Client(self.address, security=security, set_as_default=False)
        )
        self.client.wait_for_workers(2, timeout=90)

    def givdist(self, *arguments):
        return run_in(self.node.image, self.node.folder, "givdist", *arguments, env=self.laptop)

    def submit(self, model):
        fit = ("fit", "s3://lab/table.zarr", "-o", f"s3://lab/{model}", *FIT)
        return self.givdist(*fit, "--detach").strip()


def tls_variables(ca, cert, key):
    names = ("CA_FILE", "CLIENT__CERT", "CLIENT__KEY")
    return {
        f"DASK_DISTRIBUTED__COMM__TLS__{name}": str(path)
        for name, path in zip(names, (ca, cert, key), strict=True)
    }


@pytest.fixture(scope="module")
def release(tmp_path_factory, image, s3, values, claim):
    manifest = Manifest(render(values))
    keys = {name: base64.b64encode(s3[name].encode()) for name in s3 if "ACCESS_KEY" in name}
    manifest.objects.append({"kind": "Secret", "metadata": {"name": "keys"}, "data": keys})
    with Release(Node(tmp_path_factory.mktemp("node"), image, manifest, claim), s3) as release:
        yield release


def assert_same_model(found, expected):
    assert found.n_iter_ == ITERATIONS
    np.testing.assert_allclose(found.history_["objective"], expected.history_["objective"], 1e-9)
    np.testing.assert_allclose(found.components_, expected.components_, 1e-7)
    np.testing.assert_allclose(found.row_factors_, expected.row_factors_, 1e-7)


def download_model(bucket, name, folder):
    bucket.get(f"lab/{name}", str(folder / name), recursive=True)
    return givdist.load_model(folder / name)


def can_resume(system, model):
    with suppress(FileNotFoundError):  # a newer state has just replaced it
        # A state's name ends in its number only once it is in place.
        headers = map(system.cat_file, system.glob(f"{model}.checkpoint/*[0-9]/zarr.json"))
        return any(b'"finished": true' in header for header in headers)


def test_the_dockerfile_passes_the_linter():
    # The slow checks would ask a registry about the base image.
    flags = ("--slow-checks=off", "--fail-level=warning", "--context", REPOSITORY)
    subprocess.run([need("tally"), "lint", *flags, DOCKERFILE], check=True)
    # Kubernetes can tell that a user is not root only from a number.
    assert ["USER", "10001:10001"] in instructions()


def test_a_processor_gets_the_highest_level_that_it_has_every_feature_of():
    v2, v3, v4 = levels("x86_64").values()
    assert best_level(v4 | {"avx512vnni"}, "x86_64") == "x86-64-v4"
    assert best_level(v3 | {"avx512f", "avx512cd"}, "x86_64") == "x86-64-v3"
    assert best_level(v4 - {"fma"}, "x86_64") == "x86-64-v2"
    assert best_level(v2 - {"popcnt"}, "x86_64") is None
    assert best_level({"neon"}, "aarch64") == "generic"


def test_the_constraints_pin_exactly_what_is_installed(image):
    installed = {
        "==".join((canonicalize_name(name), version))
        for path in image.prefix.glob("lib/*/site-packages/*.dist-info")
        for name, version in [path.stem.split("-")]
    }
    pinned = (REPOSITORY / "deploy" / "constraints.txt").read_text().split()
    assert installed - set(pinned) == {f"givdist=={givdist.__version__}"}
    # A later Python than the image's has no need of the backports.
    if "PYTHON_VERSION={}.{}\n".format(*sys.version_info) in DOCKERFILE.read_text():
        assert installed > set(pinned)


def test_any_user_can_read_the_image(image):
    assert [p for p in image.prefix.rglob("*") if not p.lstat().st_mode & stat.S_IROTH] == []


def test_the_workload_reaches_every_kernel(image):
    """A kernel that it leaves out would be compiled by every pod that needs it."""
    built = "\n".join(kernels(image.prefix / "image" / "kernels" / next(iter(levels()))))
    for found in pkgutil.iter_modules(givdist.kernels.__path__, "givdist.kernels."):
        for name, kernel in vars(importlib.import_module(found.name)).items():
            if is_jitted(kernel) and kernel.stats.cache_path:
                assert f".{name}_" in built


def test_a_new_process_compiles_nothing(image, tmp_path):
    """This processor's level was compiled without being run, unless it is the lowest."""
    caches = image.prefix / "image" / "kernels"
    assert len({tuple(kernels(caches / level)) for level in levels()}) == 1
    workload = image.prefix / "image" / "workload.py"
    log = run_in(image, tmp_path, "python", workload, env={"NUMBA_DEBUG_CACHE": "1"})
    assert f"data loaded from '{tmp_path}" in log
    assert "saved to" not in log


def test_the_servers_pass_their_probes_and_take_the_containers_limits(release):
    for pod in (release.scheduler, *release.workers):
        assert pod.passes("readinessProbe")
        assert pod.passes("livenessProbe")
        sockets = psutil.Process(pod.process.pid).net_connections()
        listening = {tuple(each.laddr) for each in sockets if each.status == "LISTEN"}
        ports = (8786, 8787) if pod is release.scheduler else (8788, 8789)
        assert listening == {("127.0.0.1", pod.ports[port]) for port in ports}
    for worker in release.client.scheduler_info()["workers"].values():
        assert (worker["nthreads"], worker["memory_limit"]) == (2, 3 * 2**30)
    no_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with no_proxy.open(f"http://127.0.0.1:{release.scheduler.ports[8787]}/status") as page:
        assert "Bokeh.embed" in page.read().decode()


def test_the_helm_test_passes(release):
    pod = release.node.start("test")
    assert pod.exit_code() == 0, pod.log()


def is_greeted(port, *certificate):
    """Whether Dask starts its own handshake with a client that would trust any server."""
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(*certificate)
    try:
        with context.wrap_socket(socket.create_connection(("127.0.0.1", port), 60)) as connection:
            return bool(connection.recv(1))
    except ssl.SSLError, ConnectionError:
        return False


def test_only_the_releases_own_certificates_are_admitted(release, tmp_path):
    ca, *ours = release.keys
    theirs = tmp_path / "theirs.pem"
    trustme.CA().issue_cert("lab-client").private_key_and_cert_chain_pem.write_to_path(theirs)
    for port in (release.node.scheduler_port, release.workers[0].ports[8788]):
        assert is_greeted(port, *ours)
        assert not is_greeted(port)
        assert not is_greeted(port, theirs)

    plain = {"GIVDIST_SCHEDULER": release.address.replace("tls:", "tcp:")}
    for stranger in (plain, {}, tls_variables(ca, theirs, theirs)):
        env = {"GIVDIST_SCHEDULER": release.address, "DASK_GIVDIST__CONNECT_TIMEOUT": "1s"}
        refusal = run_givdist("status", env=env | stranger, fails=True)
        assert "Cannot reach a scheduler" in refusal.stderr


def test_a_detached_fit_on_s3_gives_the_local_answer(release, bucket, local_model, tmp_path):
    job = release.submit("detached")
    assert "Wrote s3://lab/detached" in release.givdist("status", job, "--wait")
    assert_same_model(download_model(bucket, "detached", tmp_path), local_model)


def test_a_restarted_job_resumes(release, values, claim, local_model):
    name = "it's $(POD_NAME) $$.zarr"
    job = {"args": ["fit", "/data/table.zarr", "-o", f"/data/{name}", *FIT]}
    manifest = Manifest(render(values | {"job": job}))
    first = release.node.start("job", manifest)
    disk = fsspec.filesystem("file")
    wait_until(lambda: first.process.poll() is not None or can_resume(disk, claim / name))
    first.kill()
    assert not (claim / name).exists(), first.log()

    second = release.node.start("job", manifest)
    assert second.exit_code() == 0, second.log()
    assert "It resumed from a checkpoint" in second.log()
    assert_same_model(givdist.load_model(claim / name), local_model)


def test_the_workers_have_compiled_nothing(release, image):
    release.givdist("fit", "s3://lab/table.zarr", "-o", "s3://lab/auto", "--max-iter", "5")
    release.givdist("complete", "s3://lab/auto", "s3://lab/table.zarr", "-o", "s3://lab/all.zarr")
    built = kernels(image.prefix / "image" / "kernels" / next(iter(levels())))
    for worker in release.workers:
        assert kernels(worker.scratch) == built


@pytest.mark.parametrize("drives", [False, True], ids=["a plain worker", "the driver's worker"])
def test_a_worker_sent_sigterm_loses_nothing(release, bucket, local_model, tmp_path, drives):
    client, model = release.client, f"retired-{drives}"
    job = release.submit(model)
    wait_until(lambda: can_resume(bucket, f"lab/{model}"))
    workers = client.scheduler_info()["workers"]
    [address] = [
        at for at, keys in client.processing().items() if (task_key(job) in keys) == drives
    ]
    [leaving] = [pod for pod in release.workers if pod.name == workers[address]["name"]]
    # Dask could not make this again.
    [only_copy] = client.scatter([model], workers=[address], direct=False)
    assert read_status(client, job).state == "running"

    leaving.process.terminate()
    assert leaving.exit_code() == 0
    assert not leaving.passes("livenessProbe")
    assert only_copy.result() == model
    [removal] = [e for _, e in client.get_events(address) if e["action"] == "remove-worker"]
    assert removal["expected"]
    release.workers.remove(leaving)
    release.workers.append(release.node.start("worker"))

    summary = release.givdist("status", job, "--wait")
    assert ("It resumed from a checkpoint" in summary) == drives
    assert_same_model(download_model(bucket, model, tmp_path), local_model)
    client.wait_for_workers(2, timeout=90)

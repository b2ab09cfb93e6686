"""Real processes on loopback: a scheduler, its workers, an S3 server and the command itself."""

import logging
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest

from tests.forking import forked

GIVDIST = (sys.executable, "-m", "givdist")
# Dask samples its own threads fifty times a second or more, which keeps an idle cluster busy.
QUIET_DASK = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "5s",
}


def need(program):
    """The path of a program that some tests need. Without it they are left out, except in CI."""
    path = shutil.which(program)
    if path is None:
        message = f"needs the program {program}: run `make tools` to install it"
        (pytest.fail if os.environ.get("GIVDIST_TEST_ALL") else pytest.skip)(message)
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=90, pause=0.01):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return found


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(*command, env=None, **options):
    """A background process, which is ended with the block."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(
        list(map(str, command)), env=os.environ | (env or {}), **quiet | options
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def run_givdist(*arguments, fails=False, **options):
    """A command in a process of its own."""
    with TemporaryDirectory() as folder:
        streams = {name: Path(folder, name) for name in ("stdout", "stderr")}
        with forked("-m", "givdist", *arguments, **streams, **options) as process:
            process.join(300)
        done = SimpleNamespace(**{name: path.read_text() for name, path in streams.items()})
    assert process.exitcode in ((1, 2) if fails else (0,)), done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def call_givdist(*arguments):
    """A command in this process, which is quicker. A refusal is raised, not printed."""
    from givdist.cli.main import app

    try:
        app(list(map(str, arguments)), standalone_mode=False)
    finally:
        logging.disable(logging.NOTSET)  # a command on a cluster silences Dask


class Cluster(ExitStack):
    """A scheduler and single-threaded workers, each a process that a test may kill."""

    def __init__(self, workers=2, env=None):
        super().__init__()
        port, self.env = free_port(), env
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self.enter_context(_dask("scheduler", "--port", port, env=env))
        wait_until(lambda: is_listening(port))
        self.workers = []
        for _ in range(workers):
            self.add_worker()

    def add_worker(self):
        self.workers.append(self.enter_context(worker(self.address, self.env)))


def worker(address, env=None):
    return _dask("worker", address, "--no-nanny", "--nthreads", 1, env=env)


def _dask(*arguments, env):
    loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    # Only a new interpreter takes notice of another path.
    if "PYTHONPATH" in (env or {}):
        return running(sys.executable, "-m", "dask", *arguments, *loopback, env=env)
    return forked("-m", "dask", *arguments, *loopback, env=env)


@contextmanager
def minio(folder):
    """An S3 server with the bucket `lab`. Yields the environment that reaches it."""
    port, user, secret = free_port(), "givdist-test-user", "givdist-test-secret"
    (folder / "lab").mkdir(parents=True)
    server_env = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": secret}
    server_env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    with running(need("minio"), "server", folder, "--address", f"127.0.0.1:{port}", env=server_env):
        wait_until(lambda: is_listening(port))
        yield {
            "AWS_ACCESS_KEY_ID": user,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

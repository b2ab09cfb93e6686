"""Real processes on loopback: a scheduler, its workers, an S3 server and the command itself."""

import logging
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest

GIVDIST = (sys.executable, "-m", "givdist")
DASK = (sys.executable, "-m", "dask")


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


def run_givdist(*arguments, env=None, fails=False, **options):
    done = subprocess.run(
        [*GIVDIST, *map(str, arguments)],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )
    assert bool(done.returncode) == fails, done.stderr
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
        flags = ("--host", "127.0.0.1", "--port", port, "--no-dashboard")
        self.scheduler = self.enter_context(
            running(*DASK, "scheduler", *flags, "--dashboard-address", "127.0.0.1:0", env=env)
        )
        self.workers = []
        for _ in range(workers):
            self.add_worker()
        wait_until(lambda: is_listening(port))

    def add_worker(self, *flags, env=None, prefix=()):
        started = worker(self.address, *flags, env=env or self.env, prefix=prefix)
        self.workers.append(self.enter_context(started))
        return self.workers[-1]


def worker(address, *flags, env=None, prefix=()):
    command = (*prefix, *DASK, "worker", address, "--host", "127.0.0.1", "--no-nanny")
    flags = ("--nthreads", 1, "--no-dashboard", "--dashboard-address", "127.0.0.1:0", *flags)
    return running(*command, *flags, env=env)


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

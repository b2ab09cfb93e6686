"""The benchmarks run at toy size, so that they cannot rot. Nothing here depends on a time."""

import os
import pickle
import sys
from multiprocessing import forkserver
from types import SimpleNamespace
from unittest import mock

import dask
import pytest

from benchmarks import memory, speed, sweep, workers
from benchmarks.__main__ import main
from tests.forking import CONTEXT, forked


def in_this_process(*call):
    function, *arguments = pickle.loads(pickle.dumps(call))
    return function(*arguments)


def in_a_fork(python, *arguments):
    with forked(*arguments) as process:
        process.join(300)
    assert process.exitcode == 0, arguments


@pytest.fixture
def quick_processes(monkeypatch):
    """Processes are forks, and no case has one to itself just to measure its memory."""
    forkserver.ensure_running()  # before Dask starts one that has imported less
    monkeypatch.setattr(memory, "apart", in_this_process)
    monkeypatch.setattr(speed, "command", in_a_fork)
    monkeypatch.setattr(sweep, "command", in_a_fork)
    monkeypatch.setattr(workers, "multiprocessing", SimpleNamespace(get_context=lambda _: CONTEXT))
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}),
        mock.patch.dict(os.environ),  # a nanny leaves its worker's variables in it
    ):
        yield


@pytest.mark.filterwarnings("ignore")  # toy sizes draw warnings from the peers
@pytest.mark.parametrize(
    ("table", "rows"),
    [
        ("accuracy", 11),
        ("imputer", 16),
        ("apportionment", 1),
        ("speed", len(speed.ROWS)),
        ("memory", len(memory.ROWS)),
        ("sweep", 66),
    ],
)
def test_a_table_is_printed_whole(table, rows, quick_processes, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["benchmarks", table, "--toy"])
    main()
    printed = capsys.readouterr().out
    assert sum(line.startswith("|") for line in printed.splitlines()) == rows + 2
    assert "nan" not in printed


def test_a_case_and_a_command_can_have_a_new_process():
    assert memory.apart(os.getpid) != os.getpid()
    speed.command(*speed.GIVDIST, "--version")

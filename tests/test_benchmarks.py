"""The benchmarks run at toy size, so that they cannot rot. Nothing here depends on a time."""

import os
import pickle
import sys
from multiprocessing import forkserver

import dask
import pytest

from benchmarks import memory, speed
from benchmarks.__main__ import main
from benchmarks.memory import apart


def in_this_process(*call):
    function, *arguments = pickle.loads(pickle.dumps(call))
    return function(*arguments)


@pytest.fixture(autouse=True)
def quick_processes(monkeypatch):
    """Workers are forks, and no case has a process to itself just to measure its memory."""
    forkserver.ensure_running()  # before Dask starts one that has imported less
    monkeypatch.setattr(memory, "apart", in_this_process)
    with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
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
        ("sweep", 42),
    ],
)
def test_a_table_is_printed_whole(table, rows, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["benchmarks", table, "--toy"])
    main()
    printed = capsys.readouterr().out
    assert sum(line.startswith("|") for line in printed.splitlines()) == rows + 2
    assert "nan" not in printed


def test_a_case_can_have_a_process_to_itself():
    assert apart(os.getpid) != os.getpid()

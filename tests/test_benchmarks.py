"""The benchmarks run at toy size, so that they cannot rot. Nothing here depends on a time."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import memory, speed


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
def test_a_table_is_printed_whole(table, rows):
    command = (sys.executable, "-m", "benchmarks", table, "--toy")
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert sum(line.startswith("|") for line in done.stdout.splitlines()) == rows + 2
    assert "nan" not in done.stdout

"""Input past the stated limits is refused at its real size, by a process that has little memory."""

import gzip
import os
import resource
import subprocess
import zipfile

import pytest

from tests.servers import GIVDIST

MEGABYTE = 2**20


def long_cell(folder):
    (folder / "t.csv").write_text(f"a,b\n1,2\n3,{'9' * 5 * MEGABYTE}\n")
    return "t.csv"


def many_columns(folder):
    (folder / "t.csv").write_text(("1," * 2_000_000 + "1\n") * 2)
    return "t.csv"


def endless_line(folder):
    (folder / "t.csv.gz").write_bytes(gzip.compress(b"1" * MEGABYTE) * 4096)
    return "t.csv.gz"


def swelling_workbook(folder):
    with (
        zipfile.ZipFile(folder / "t.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
        book.open("xl/worksheets/sheet1.xml", "w") as sheet,
    ):
        for _ in range(1100):
            sheet.write(b" " * MEGABYTE)
    return "t.xlsx"


@pytest.mark.parametrize("write", [long_cell, many_columns, endless_line, swelling_workbook])
def test_refused_under_a_memory_cap(tmp_path, write):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (900 * MEGABYTE,) * 2)

    env = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    name = write(tmp_path)
    options = {"cwd": tmp_path, "preexec_fn": cap, "env": os.environ | env}
    done = subprocess.run([*GIVDIST, "inspect", name], capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr[:6]) == (1, "Error:")
    assert name in done.stderr
    assert "limit" in done.stderr
    assert len(done.stderr) < 500

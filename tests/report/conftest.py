import pytest
from matplotlib.figure import Figure

from givdist import IntervalNMF, write_report
from tests.report.cases import AWKWARD, lab_table


@pytest.fixture
def report(tmp_path):
    def write(model, data=None, **parts):
        write_report(model, tmp_path / "report.html", data, overwrite=True, **parts)
        return (tmp_path / "report.html").read_text("utf-8")

    return write


@pytest.fixture
def ax():
    return Figure(layout="constrained").add_subplot()


@pytest.fixture(scope="session")
def lab():
    return lab_table()


@pytest.fixture(scope="session")
def model(lab):
    return IntervalNMF(random_state=0).fit(lab)


@pytest.fixture(scope="session")
def awkward(lab):
    """A table whose labels look like markup, and its model."""
    rows = [f"{AWKWARD[number % len(AWKWARD)]}{number}" for number in range(lab.sizes["row"])]
    data = lab.assign_coords(row=rows, column=AWKWARD)
    return data, IntervalNMF(2).fit(data)

import pytest

from givdist import read_table


@pytest.fixture
def read(tmp_path):
    """Read a table that is given as the text of a CSV file."""

    def read_text(text, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_table(path, **options)

    return read_text


@pytest.fixture
def small_bands(monkeypatch):
    """Stream even a small file in many bands."""
    monkeypatch.setattr("givdist.parsing.delimited.BAND_CHARACTERS", 64)

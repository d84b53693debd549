import pytest

from colour_pipeline import write_picture


@pytest.fixture(autouse=True)
def pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for colour in ("red", "green", "blue"):
        write_picture(tmp_path / "in" / f"{colour}.png", colour)

import pytest

from colour_pipeline import Journal, write_picture


@pytest.fixture
def journal(tmp_path_factory):
    return Journal(tmp_path_factory.mktemp("journal") / "calls")


@pytest.fixture(autouse=True)
def pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for colour in ("red", "green", "blue"):
        write_picture(tmp_path / "in" / f"{colour}.png", colour)

import pooch
import pytest


@pytest.fixture(autouse=True)
def no_model_download(monkeypatch, tmp_path):
    """rembg sees an empty cache and no network, wherever the tests run."""

    def offline(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setenv("U2NET_HOME", str(tmp_path / "rembg"))
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # on its first import rembg compiles a matting library we never call
    monkeypatch.setattr(pooch, "retrieve", offline)

import pytest

from orbitmesh_protocol.errors import OrbitmeshError


@pytest.fixture(autouse=True)
def no_matting_model(monkeypatch):
    """BiRefNet is out of reach, wherever the tests run."""

    def offline(*_):
        raise OrbitmeshError("Could not download it.")

    monkeypatch.setattr("orbitmesh.inputs.birefnet.model.fetch", offline)

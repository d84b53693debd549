import pytest

from orbitmesh import weights
from orbitmesh.events import ignore
from orbitmesh.reconstruct.perceptual import VGG_FILE, VGG_REPO, Perceptual


@pytest.fixture(scope="session")
def perceptual():
    return Perceptual(weights.fetch(VGG_REPO, VGG_FILE, ignore))

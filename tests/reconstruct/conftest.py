import pytest

from orbitmesh.events import ignore
from orbitmesh.reconstruct.perceptual import VGG_FILE, VGG_REPO, Perceptual
from orbitmesh.runtime import weights


@pytest.fixture(scope="session")
def perceptual():
    return Perceptual(weights.fetch(VGG_REPO, VGG_FILE, ignore))

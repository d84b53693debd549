import pytest
import torch
from measures import TOY

from orbitmesh.events import ignore
from orbitmesh.reconstruct.perceptual import VGG_FILE, VGG_REPO, Perceptual
from orbitmesh.reconstruct.stages import Guides, reconstruct
from orbitmesh.runtime import weights
from orbitmesh_protocol.options import MeshOptions


@pytest.fixture(scope="session")
def perceptual():
    return Perceptual(weights.fetch(VGG_REPO, VGG_FILE, ignore))


@pytest.fixture(scope="session")
def run(perceptual):
    def run(views, preset=TOY, report=ignore, preview=ignore, device="cpu", normals=None, distill=None, **options):
        guides = Guides(perceptual.to(device), normals, distill)
        return reconstruct(views, preset, guides, torch.device(device), MeshOptions(**options), report, preview)

    return run

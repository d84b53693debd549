import pytest

from dense_shapes import bumpy, grid, march, surface
from orbitmesh.asset.build import build_props
from orbitmesh_protocol.options import MeshOptions


@pytest.fixture(scope="session")
def bumpy_surface():
    return surface(*march(bumpy(grid(72))))


@pytest.fixture(scope="session")
def bumpy_props(bumpy_surface):
    return build_props(bumpy_surface, MeshOptions(triangles=600, texture_size=512, lods=1, origin="orbit"))

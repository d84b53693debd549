from dataclasses import replace

import pytest
import trimesh

from dense_shapes import bumpy, grid, march, surface
from orbitmesh.asset.build import build_props
from orbitmesh_protocol.options import MeshOptions
from orbitmesh_protocol.prop import Hull


@pytest.fixture(scope="session")
def bumpy_surface():
    return surface(*march(bumpy(grid(72))))


@pytest.fixture(scope="session")
def bumpy_props(bumpy_surface):
    return build_props(bumpy_surface, MeshOptions(triangles=600, texture_size=512, lods=1, origin="orbit"))


@pytest.fixture(scope="session")
def props_with_hulls(bumpy_props):
    boxes = trimesh.creation.box(), trimesh.creation.box((2, 1, 1))
    return [replace(bumpy_props[0], hulls=tuple(Hull(box.vertices, box.faces) for box in boxes)), bumpy_props[1]]

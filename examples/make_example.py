"""Renders picture.png and orbit/ from the model in cottage.py. Needs the development dependencies.

python examples/make_example.py
"""

from collections.abc import Callable
from pathlib import Path

import cottage
import numpy as np
import trimesh
from embreex import mesh_construction, rtcore_scene
from PIL import Image
from skimage.measure import marching_cubes

from orbitmesh.inputs.views import write_views
from orbitmesh.render.colour import to_linear, to_srgb
from orbitmesh.render.viewset import ViewSet
from orbitmesh_protocol.orbit import FOV_DEG, Orbit

HERE = Path(__file__).parent
SIZE_PX, SUPERSAMPLING = 576, 2
GRID, RADIUS = 260, 0.55
SKY, LIGHT_RAYS = 0.62, 48
LAMPS = np.array([[-0.25, -0.42, 0.25], [0.18, 0.15, 0.12]])  # direction times strength, fixed in the world
SHADOW = 0.55  # how much of the light an obstacle takes away; the rest stands in for bounced light


def in_batches(function: Callable[[np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
    return np.concatenate([function(batch) for batch in np.array_split(points, len(points) // 20_000 + 1)])


class Scene:
    def __init__(self) -> None:
        axis = np.linspace(-0.48, 0.48, GRID)
        grid = np.stack(np.meshgrid(axis, axis, axis, indexing="ij"), -1)
        coarse = in_batches(cottage.distance, grid[2::4, 2::4, 2::4].reshape(-1, 3)).reshape((GRID // 4,) * 3)
        field = coarse.repeat(4, 0).repeat(4, 1).repeat(4, 2)
        near = np.abs(field) < 0.025
        field[near] = in_batches(cottage.distance, grid[near])
        vertices, faces, _, _ = marching_cubes(field, 0, spacing=(axis[1] - axis[0],) * 3, allow_degenerate=False)
        self.modelled = vertices + axis[0]
        centred = self.modelled - (self.modelled.min(0) + self.modelled.max(0)) / 2
        self.mesh = trimesh.Trimesh(centred * RADIUS / np.linalg.norm(centred, axis=1).max(), faces, process=False)
        self.rays = rtcore_scene.EmbreeScene()
        mesh_construction.TriangleMesh(self.rays, self.mesh.triangles.astype("f4"))
        self.light = self._light()

    def _cast(self, origins: np.ndarray, directions: np.ndarray) -> dict[str, np.ndarray]:
        return self.rays.run(*(rays.astype("f4") for rays in np.broadcast_arrays(origins, directions)), output=1)

    def _light(self) -> np.ndarray:
        """At each vertex, from an even sky and two broad lamps, with soft shadows."""
        random, normals = np.random.default_rng(0), self.mesh.vertex_normals
        origins, light = self.mesh.vertices + 0.002 * normals, np.zeros(len(normals))
        for _ in range(LIGHT_RAYS):
            scatter = trimesh.unitize(random.normal(size=normals.shape))
            sources = [(normals + 0.99 * scatter, SKY)]
            sources += [(trimesh.unitize(lamp) + 0.5 * scatter, (normals @ lamp).clip(0)) for lamp in LAMPS]
            for directions, strength in sources:
                light += strength * (1 - SHADOW * (self._cast(origins, directions)["primID"] >= 0)) / LIGHT_RAYS
        neighbours = self.mesh.edges_sparse.tocsr().astype(float)
        for _ in range(4):  # evens out the sampling noise
            light = neighbours @ light / (neighbours @ np.ones_like(light))
        return light

    def view(self, pose: np.ndarray) -> np.ndarray:
        """uint8 sRGB with straight alpha."""
        size = SIZE_PX * SUPERSAMPLING
        span = ((np.arange(size) + 0.5) / size * 2 - 1) * np.tan(np.radians(FOV_DEG / 2))
        x, y = np.meshgrid(span, -span)
        hits = self._cast(pose[:3, 3], np.stack([x, y, -np.ones_like(x)], -1).reshape(-1, 3) @ pose[:3, :3].T)
        seen = hits["primID"] >= 0
        corners, u, v = self.mesh.faces[hits["primID"][seen]], hits["u"][seen], hits["v"][seen]
        weights = np.stack([1 - u - v, u, v], 1)
        albedo = to_linear(in_batches(cottage.paint, np.einsum("pk,pkc->pc", weights, self.modelled[corners])))
        samples = np.zeros((size * size, 4))
        samples[seen, :3], samples[seen, 3] = albedo * (weights * self.light[corners]).sum(1, keepdims=True), 1
        rgba = samples.reshape(SIZE_PX, SUPERSAMPLING, SIZE_PX, SUPERSAMPLING, 4).mean((1, 3))
        rgba[..., :3] = to_srgb(rgba[..., :3] / rgba[..., 3:].clip(1e-6))
        return np.rint(255 * rgba.clip(0, 1)).astype(np.uint8)


def main() -> None:
    scene, poses = Scene(), Orbit.named("sine").camera_to_world()
    frames = np.stack([scene.view(pose) for pose in poses])
    write_views(ViewSet(frames, poses), HERE / "orbit")
    Image.fromarray(frames[-1]).save(HERE / "picture.png", optimize=True)


if __name__ == "__main__":
    main()

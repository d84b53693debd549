"""Pipelines for the servers that the add-on's tests and benchmark talk to."""

import io
import time
from dataclasses import replace

import numpy as np
from PIL import Image

import known_prop
from light_pipeline import LightPipeline
from orbitmesh.events import Progress
from orbitmesh_protocol.placement import placement, transformed
from orbitmesh_protocol.prop import Hull, Prop, fan_triangles

# The crate's textures, as their upper and their lower half.
CRATE_TEXTURES = {
    "albedo": [(200, 40, 10), (10, 40, 200)],
    "normal": [(128, 100, 250), (128, 160, 250)],
    "orm": [(250, 60, 0), (180, 140, 255)],
}


def small_views(pipeline, size):
    """The add-on always asks for SV3D's own 576 px, which is more than a test has time for."""
    views = pipeline.views
    pipeline.views = lambda picture, orbit, options, report, **more: views(
        picture, orbit, replace(options, size=size), report, **more
    )
    return pipeline


def toy(device):
    return small_views(known_prop.toy_pipeline(device), 128)


def crate(texture_size=256):
    """A box of 1 by 2 by 3, of quads with sharp edges, with two hulls and every texture, at 1/32 of the size."""
    vertices = np.float32([(x, y, z) for x in (0, 1) for y in (0, 2) for z in (0, 3)])
    quads = np.int32([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
    sizes = np.full(6, 4, np.int32)
    corners = fan_triangles(sizes)
    faces, uvs = quads.ravel()[corners], np.float32([(0, 0), (1, 0), (1, 1), (0, 1)] * 6)[corners]
    normals = np.float32([sign * axis for axis in np.eye(3) for sign in (-1, 1)]).repeat(6, 0).reshape(12, 3, 3)
    textures = {}
    for role, halves in CRATE_TEXTURES.items():
        Image.fromarray(np.uint8(halves)[:, None].repeat(texture_size // 64, 0).repeat(texture_size // 32, 1)).save(
            file := io.BytesIO(), "PNG"
        )
        textures[role] = file.getvalue()
    hulls = tuple(Hull(vertices * np.float32([1, 1, 0.5]) + np.float32([0, 0, z]), faces) for z in (0, 1.5))
    return Prop(vertices, faces, uvs, textures, normals, sizes, hulls)


def _placed(prop, matrix):
    hulls = tuple(replace(hull, vertices=transformed(hull.vertices, matrix)) for hull in prop.hulls)
    return replace(prop, vertices=transformed(prop.vertices, matrix), hulls=hulls, placement=matrix)


class _Faulty(LightPipeline):
    """A budget of 501 triangles gets an index out of range, and 502 a texture that is cut short.

    Seed 99 is stuck in a download until the gate opens. Asking for quads gets the crate.
    An artist's mesh that has no UVs gets its x and y.
    """

    def prepare(self, view_options, mesh_options, report):
        while view_options and view_options.seed == 99 and not (self._folder / "go").exists():
            report(Progress("download", 3 * 10**9, 9 * 10**9))
            time.sleep(0.01)

    def dense(self, master, options, report):
        return self.bake(master, options, report)[0]

    def bake(self, master, options, report, onto=None):
        props = super().bake(master, options, report)
        if options.topology == "quads":
            box = crate(options.texture_size)
            props = [replace(box, hulls=box.hulls[: options.collision])] + [replace(box, hulls=())] * options.lods
        if onto:
            uvs = onto.vertices[onto.faces, :2] if onto.uvs is None else onto.uvs
            props[0] = replace(props[0], **vars(onto) | {"uvs": uvs})
        matrix = placement(props[0].vertices, options.origin, options.height)
        props = [_placed(prop, matrix) for prop in props]
        faults = {501: {"faces": props[0].faces * 10**6}, 502: {"textures": {"albedo": props[0].albedo[:20]}}}
        return [replace(prop, **faults.get(options.triangles, {})) for prop in props]


def light(device):
    return small_views(_Faulty(device), 64)

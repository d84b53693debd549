"""A stand-in for the pipeline that needs no torch, and misbehaves on request. It serves tests of the server.

A mesh job's seed picks its behaviour. Stages that begin and end are logged in the folder that LIGHT_PIPELINE names.
"""

import io
import os
import time
from dataclasses import replace
from enum import IntEnum
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image

from orbitmesh.events import Cutout, Notice, Preview, Progress
from orbitmesh.render.viewset import ViewSet
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import MeshOptions, ViewOptions
from orbitmesh_protocol.orbit import FRAMES, Orbit
from orbitmesh_protocol.prop import Prop

MASTER_BYTES = 20_000


class Act(IntEnum):
    PLAIN = 0
    GATED = 1  # optimises until the file "go" appears or it is told to finish
    HANG = 3
    REFUSE = 5
    BUG = 6


def png(side=16, seed=0):
    file = io.BytesIO()
    pixels = np.random.default_rng(seed).integers(0, 256, (side, side, 4), np.uint8)
    Image.fromarray(pixels).save(file, "PNG", compress_level=0)
    return file.getvalue()


def request(act=Act.PLAIN, *, picture=None, size=64, mesh=True, **mesh_options):
    """Arguments for `Client.submit`."""
    return {
        "picture": picture or png(),
        "orbit": Orbit.named(),
        "view_options": ViewOptions(size=size),
        "mesh_options": MeshOptions(seed=int(act), **{"texture_size": 64, **mesh_options}) if mesh else None,
    }


def tetrahedron(scale, texture_size=16):
    vertices = np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]) * np.float32(scale)
    faces = np.int32([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])
    return Prop(
        vertices, faces, np.tile(np.float32([[0, 0], [1, 0], [0, 1]]), (4, 1, 1)), {"albedo": png(texture_size)}
    )


class LightPipeline:
    def __init__(self, device=None):
        if device == "missing":
            raise OrbitmeshError("There is no device missing.")
        self.device = SimpleNamespace(type=device or "cpu")
        self.device_advice = "" if device else "PyTorch finds no NVIDIA GPU."
        self._folder = Path(os.environ["LIGHT_PIPELINE"])

    def _log(self, line):
        (self._folder / f"{time.time_ns()} {line}").touch()  # empty, so that it works on a full disk

    def warm(self):
        self._log("warm")

    def prepare(self, view_options, mesh_options, report):
        self._log("prepare")

    def cutout(self, picture, report):
        return np.array(Image.open(io.BytesIO(picture)).convert("RGBA"))

    def redraw(self, views, numbers, options, report):
        rgba = views.rgba.copy()
        drawn = [view for view in numbers if not views.is_reference(view)]
        rgba[drawn] = np.roll(rgba[drawn], 1 + options.seed % 7, 1)
        self._log("redraw")
        return replace(views, rgba=rgba, skipped=views.skipped - set(drawn))

    def views(self, picture, orbit, options, report, also=(), as_is=False):
        cutout = np.array(Image.open(io.BytesIO(picture)).convert("RGBA").resize((options.size,) * 2))
        report(Cutout(cutout))
        report(Notice("The views are stand-ins."))
        for step in range(4):
            report(Progress("views", step, 3))
        self._log("views")
        rgba = np.stack([np.roll(cutout, view, 1) for view in range(FRAMES)])
        references = frozenset(orbit.nearest_view(each.azimuth_deg) for each in also)
        return ViewSet(rgba, orbit.through([each.place for each in also]).camera_to_world(), references=references)

    def props(self, views, options, report):
        return self.bake(self.master(views, options, report), options, report)

    def master(self, views, options, report):
        for step in range(3):
            report(Progress("coarse", step, 3))
            report(Preview(lambda step=step: tetrahedron(step + 1)))
        report(Progress("fine", 0, 10**5))
        match options.seed:
            case Act.GATED:
                for step in range(10**5):
                    if report(Progress("fine", step, 10**5)) or (self._folder / "go").exists():
                        break
                    time.sleep(0.01)
            case Act.HANG:
                time.sleep(600)
            case Act.REFUSE:
                raise OrbitmeshError("The views show no object.")
            case Act.BUG:
                raise ZeroDivisionError("division by zero")
        self._log("master")
        return f"{views.rgba[-1].mean()}".encode().ljust(MASTER_BYTES)

    def bake(self, master, options, report, onto=None):
        report(Progress("asset", 0, 1))
        props = [tetrahedron(_scale(master) / 2**lod, options.texture_size) for lod in range(options.lods + 1)]
        if onto:
            uvs = np.resize(props[0].uvs, (len(onto.faces), 3, 2)) if onto.uvs is None else onto.uvs
            props[0] = Prop(onto.vertices, onto.faces, uvs, props[0].textures, onto.normals, onto.polygon_sizes)
        self._log("props")
        return props

    def dense(self, master, options, report):
        return tetrahedron(_scale(master))


def _scale(master):
    if len(master) != MASTER_BYTES:
        raise OrbitmeshError("This is not a master.")
    return float(master)

"""A pipeline that needs no torch and takes no time: a picture of one colour becomes an octahedron of that colour."""

import io
import json
import os
import sys
import time
from functools import partial
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image

from orbitmesh.events import Notice, Progress, ignore
from orbitmesh.inputs.picture import decode_picture
from orbitmesh.render.viewset import ViewSet
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.orbit import Orbit
from orbitmesh_protocol.prop import Prop

COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200), "grey": (90, 90, 90)}


def square(colour):
    rgba = np.zeros((64, 64, 4), np.uint8)
    rgba[16:48, 16:48] = (*COLOURS[colour], 255)
    return rgba


def write_picture(path, colour):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(square(colour))
    (image.convert("RGB") if path.suffix.lower() == ".jpg" else image).save(path)


def square_views(colour, orbit=None):
    return ViewSet(np.stack([square(colour)] * 21), (orbit or Orbit.named()).camera_to_world())


def colour_of(rgb):
    return min(COLOURS, key=lambda name: np.abs(np.subtract(COLOURS[name], rgb[:3], dtype=int)).sum())


def mesh_colour(path):
    import trimesh

    texture = trimesh.load(path, force="mesh").visual.material.baseColorTexture
    return colour_of(texture.convert("RGB").getpixel((0, 0)))


def mesh_colours(folder):
    return {path.name: mesh_colour(path) for path in Path(folder).glob("*.glb")}


def octahedron(colour):
    vertices = np.concatenate([np.eye(3), -np.eye(3)]).astype(np.float32) / 2
    faces = [(x, y + 1, z + 2)[:: -1 if (x + y + z) % 2 else 1] for x, y, z in product((0, 3), repeat=3)]
    file = io.BytesIO()
    Image.new("RGB", (4, 4), COLOURS[colour]).save(file, "PNG")
    uvs = np.tile(np.float32([[0.1, 0.1], [0.9, 0.1], [0.5, 0.9]]), (8, 1, 1))
    return Prop(vertices, np.int32(faces), uvs, {"albedo": file.getvalue()})


class Journal:
    """The calls that pipelines in any process received."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def factory(self, **faults):
        """`faults` maps a colour to what its mesh stage does instead, or "prepare" to "refuse".

        A fault that ends in " once" happens only the first time. "hang" goes on reporting, and "freeze" does not.
        """
        return partial(ColourPipeline, self, faults)

    def server(self, folder, faults, **settings):
        """A server whose workers have these faults, and log here."""
        from backend_process import Backend

        env = {"JOURNAL": str(self.path), "FAULTS": json.dumps(faults)}
        return Backend(folder, "colour_pipeline:served", env=env, **settings)

    def add(self, call, **details):
        with self.path.open("a") as file:
            file.write(json.dumps({"call": call, "pid": os.getpid(), **details}) + "\n")

    def calls(self, call, **wanted):
        entries = (json.loads(line) for line in self.path.read_text().splitlines(keepends=True) if line[-1] == "\n")
        return [entry for entry in entries if entry["call"] == call and wanted.items() <= entry.items()]

    def wait_for(self, call, count=1, **wanted):
        deadline = time.monotonic() + 240
        while len(found := self.calls(call, **wanted)) < count:
            assert time.monotonic() < deadline, f"no {call} call came"
            time.sleep(0.05)
        return found[count - 1]


class ColourPipeline:
    device = SimpleNamespace(type="cpu")
    device_advice = ""

    def __init__(self, journal, faults, device):
        self.journal, self.faults = journal, faults
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        journal.add("load", device=device, visible=visible, parent=os.getppid(), folder=str(Path.cwd()))

    def warm(self):
        self.journal.add("warm")

    def prepare(self, view_options, mesh_options, report=ignore):
        if "prepare" in self.faults:
            raise OrbitmeshError("The weights are missing.")

    def views(self, picture, orbit, options, report=ignore, also=(), as_is=False):
        colour = colour_of(decode_picture(picture)[32, 32])
        self.journal.add("views", colour=colour, options=vars(options), elevations=orbit.elevations_deg)
        for step in range(options.step_count + 1):
            report(Progress("views", step, options.step_count))
        return square_views(colour, orbit)

    def props(self, views, options, report=ignore):
        return self.bake(self.master(views, options, report), options, report)

    def bake(self, master, options, report=ignore, onto=None):
        self.journal.add("bake", options=vars(options), onto=onto and len(onto.faces))
        return [octahedron(master.decode())] * (options.lods + 1)

    def dense(self, master, options, report=ignore):
        self.journal.add("dense")
        return octahedron(master.decode())

    def master(self, views, options, report=ignore):
        colour = colour_of(views.rgba[-1, 32, 32])
        first = not self.journal.calls("props", colour=colour)
        self.journal.add(
            "props",
            colour=colour,
            options=vars(options),
            poses=views.camera_to_world.round(4).tolist(),
            references=sorted(views.references),
            skipped=sorted(views.skipped),
            pictures={view: len(picture) for view, picture in views.pictures.items()},
        )
        fault = self.faults.get(colour, "")
        fault = fault.removesuffix(" once") if first else fault
        while fault == "hang" and not report(Progress("fine", 1, 2)) and not self.journal.calls("go on"):
            time.sleep(0.05)
        if fault == "freeze":
            time.sleep(600)
        if fault == "refuse":
            raise OrbitmeshError("The views show no object.")
        if fault == "die":
            os._exit(1)
        if fault == "bug":
            raise KeyError("vertex")
        if fault == "out of memory":
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB.\nSee the documentation.")
        report(Notice(f"The prop is [{colour}]."))
        report(Progress("fine", 2, 2))
        return colour.encode()


class _Gpu(str):
    type = "cuda"


def on_two_gpus(factory, device):
    """A pipeline whose worker is told that the machine has two GPUs."""
    sys.modules["torch"] = SimpleNamespace(cuda=SimpleNamespace(get_device_name=str))
    sys.modules["orbitmesh.runtime.devices"] = SimpleNamespace(usable_gpus=lambda: ["cuda:0", "cuda:1"])
    pipeline = factory(device or "cuda:0")
    pipeline.device = _Gpu(device or "cuda:0")
    return pipeline


def served(device):
    """For a server's workers, which log in the file that JOURNAL names."""
    return ColourPipeline(Journal(Path(os.environ["JOURNAL"])), json.loads(os.environ["FAULTS"]), device)

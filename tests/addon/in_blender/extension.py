"""Installs the built zip as an artist would, and stands in for the timer, which never fires without a window."""

import importlib
import os
import sys
import time

import bpy
import numpy as np

MODULE = "bl_ext.user_default.orbitmesh"
GATED, REFUSED, DOWNLOADING = 1, 5, 99  # seeds that the light pipeline acts on

bpy.ops.extensions.package_install_files(filepath=os.environ["ADDON_ZIP"], repo="user_default", enable_on_install=True)


def leave(status):
    """Skips Python's shutdown, in which `bpy` 4.2 crashes once any property with a callback has been registered."""
    bpy.ops.preferences.addon_disable(module=MODULE)
    sys.stdout.flush()
    os._exit(status)


def part(name):
    return importlib.import_module(f"{MODULE}.{name}")


def runtime():
    return part("timer").runtime()


def settings():
    return bpy.context.scene.orbitmesh


def preferences():
    return bpy.context.preferences.addons[MODULE].preferences


def pump(condition, timeout=200):
    """Ticks until `condition()` is true, and returns its value."""
    deadline, tick = time.monotonic() + timeout, part("timer").tick
    runtime()
    while True:
        tick()
        if value := condition():
            return value
        assert time.monotonic() < deadline, (runtime().backend.status(), f"{open_entry()!s:.200}")
        time.sleep(0.002)


def connect():
    pump(lambda: runtime().backend.connected)


def open_entry():
    return runtime().entry(bpy.context.window_manager.orbitmesh.open_job)


def generate(**options):
    assert bpy.ops.orbitmesh.generate(**options) == {"FINISHED"}
    return open_entry()


def settle(entry):
    """Waits until the job has ended and nothing more is on its way to the scene."""
    pump(lambda: not entry.active and entry.scene is None)
    return entry


def land(job, prop):
    """Without a backend."""
    arrival = part("mesh_import").NewProp()
    reading = arrival.read([prop.to_bytes()])
    try:
        while True:
            next(reading)
    except StopIteration as read:
        arrival.land(bpy.context.scene, job, read.value)


def press(button, **options):
    """Presses a button that starts a job, with its undo step, and waits for the result."""
    assert getattr(bpy.ops.orbitmesh, button)("EXEC_DEFAULT", True, **options) == {"FINISHED"}
    return settle(open_entry())


def select(*objects):
    """The last becomes the active one."""
    bpy.context.view_layer.update()
    for obj in bpy.context.view_layer.objects:
        obj.select_set(obj in objects)
    bpy.context.view_layer.objects.active = objects[-1]


def meshes():
    return [obj for obj in bpy.context.scene.objects if obj.type == "MESH"]


def names():
    return sorted(obj.name for obj in meshes())


def corners(obj):
    bpy.context.view_layer.update()
    return np.array([obj.matrix_world @ vertex.co for vertex in obj.data.vertices])


def add_image_empty(image):
    empty = bpy.data.objects.new("Reference", None)
    empty.empty_display_type = "IMAGE"
    empty.data = image
    bpy.context.collection.objects.link(empty)
    bpy.context.view_layer.objects.active = empty
    empty.select_set(True)
    return empty


def draw(spots):
    bpy.ops.orbitmesh.draw_path(stroke=[{"name": "", "loc": spot, "time": 0} for spot in spots])


def add_crate(lods=2):
    """The light pipeline's box, with every texture and two hulls, selected."""
    settings().topology, settings().lods, settings().collision = "quads", lods, 2
    before = set(meshes())
    settle(generate())
    (crate,) = (obj for obj in set(meshes()) - before if not obj.parent)
    crate.select_set(True)
    return crate

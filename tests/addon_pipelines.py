"""Pipelines for the servers that the add-on's tests and benchmark talk to."""

import time
from dataclasses import replace

import known_prop
from light_pipeline import LightPipeline
from orbitmesh.events import Progress


def small_views(pipeline, size):
    """The add-on always asks for SV3D's own 576 px, which is more than a test has time for."""
    views = pipeline.views
    pipeline.views = lambda picture, orbit, options, report: views(picture, orbit, replace(options, size=size), report)
    return pipeline


def toy(device):
    return small_views(known_prop.toy_pipeline(device), 128)


class _Faulty(LightPipeline):
    """A budget of 501 triangles gets an index out of range, and 502 a texture that is cut short.

    Seed 99 is stuck in a download until the gate opens.
    """

    def prepare(self, view_options, mesh_options, report):
        while view_options and view_options.seed == 99 and not (self._folder / "go").exists():
            report(Progress("download", 3 * 10**9, 9 * 10**9))
            time.sleep(0.01)

    def props(self, views, options, report):
        props = super().props(views, options, report)
        faults = {501: {"faces": props[0].faces * 10**6}, 502: {"textures": {"albedo": props[0].albedo[:20]}}}
        return [replace(prop, **faults.get(options.triangles, {})) for prop in props]


def light(device):
    return small_views(_Faulty(device), 64)

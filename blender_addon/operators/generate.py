# mypy: disable-error-code="arg-type, attr-defined, override, union-attr, valid-type"
"""Starts jobs from what the panel has chosen.

These are undo steps, so that a result is not held back for redo steps that were left before.
"""

import random
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import bpy
import numpy as np
from bpy.props import BoolProperty, StringProperty

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.path import CameraPath

from .. import brought_views, camera_path, more_pictures, reference_image
from ..job_note import JobNote
from ..jobs import Entry
from ..mesh_import import NewProp
from ..timer import runtime
from ..views.looking import CUTOUT
from .base import BackendButton, Browser, Button, Context, current_jobs, show_job

_REROLL_SEEDS = 100_000  # short enough to read and to type


def another_seed(seed: int) -> int:
    return (seed + random.randrange(1, _REROLL_SEEDS)) % _REROLL_SEEDS


def warn_if_taken(button: Button, context: Context, path: CameraPath) -> None:
    if obj := camera_path.object_at_centre(context, path):
        button.report({"WARNING"}, f"The prop will land inside {obj.name}. Move or hide that to see the prop")


def _queue_picture(
    context: Context, name: str, picture: Callable[[], bytes], path: CameraPath, **spec: object
) -> Entry:
    note = JobNote(path, context.scene.orbitmesh.view_options())
    spec |= {"orbit": path.orbit, "view_options": note.view_options, "note": note.text()}
    return current_jobs().add(name, context.scene, NewProp(), lambda: {"picture": picture()}, **spec)


def _queue_views(context: Context, name: str, path: CameraPath, **spec: object) -> Entry:
    return current_jobs().add(name, context.scene, NewProp(), note=JobNote(path, None).text(), **spec)


class Generate(BackendButton):
    bl_idname, bl_label, bl_options = "orbitmesh.generate", "Generate", {"UNDO"}

    views_only: BoolProperty(options={"HIDDEN", "SKIP_SAVE"})
    reroll: BoolProperty(options={"HIDDEN", "SKIP_SAVE"})

    @classmethod
    def description(cls, context: Context, button: "Generate") -> str:
        if button.reroll:
            return "Draw this picture's views again, along the present path and with a new seed"
        if button.views_only:
            return "Look at the cut-out and the 21 views before building the prop"
        return "Turn the picture or the views into a prop at the path's centre"

    def run(self, context: Context) -> None:
        runtime().follow_selection(context, asked=True)
        settings, views = context.scene.orbitmesh, brought_views.chosen(context.scene)
        if not settings.image and not views:
            raise OrbitmeshError("Choose a picture first: open one in the panel, or click a reference image.")
        path = camera_path.for_job(context)
        if self.reroll:
            settings.seed = another_seed(settings.seed)
        options = None if self.views_only else settings.mesh_options()
        if views:
            file = brought_views.read(views, current_jobs().client.server.limits.upload_bytes)
            spec: dict = {"views_file": file, "orbit": path.orbit if settings.views_follow_path else None}
            entry = _queue_views(context, brought_views.name(views), path, mesh_options=options, **spec)
        else:
            picture = reference_image.picture_bytes(settings.image)
            spec = {"also": more_pictures.for_job(context.scene, path.orbit), "as_is": CUTOUT in settings.image}
            entry = _queue_picture(context, settings.image.name, lambda: picture, path, mesh_options=options, **spec)
        show_job(context, entry)
        if options:
            warn_if_taken(self, context, path)


class Example(BackendButton):
    """Make a draft prop from views that come with the backend. It needs no picture, GPU or download"""

    bl_idname, bl_label, bl_options = "orbitmesh.example", "Try the Example", {"UNDO"}

    def run(self, context: Context) -> None:
        path, options = camera_path.for_job(context), replace(context.scene.orbitmesh.mesh_options(), quality="draft")
        show_job(context, _queue_views(context, "Example", path, example=True, mesh_options=options))
        warn_if_taken(self, context, path)


class QueueFolder(Browser, BackendButton):
    """Make a prop of every picture in a folder, with these settings, and lay them out side by side"""

    bl_idname, bl_label, bl_options = "orbitmesh.queue_folder", "Queue Folder", {"UNDO"}

    directory: StringProperty(subtype="DIR_PATH", options={"HIDDEN"})
    filter_image: BoolProperty(default=True, options={"HIDDEN"})

    def run(self, context: Context) -> None:
        files = reference_image.pictures_in(Path(bpy.path.abspath(self.directory)))
        path, settings = camera_path.for_job(context), context.scene.orbitmesh
        # The cameras see about 0.6 of their distance; a prop of a set height may be wider than it is tall.
        spacing = 2 * settings.height if settings.use_height else 0.75 * path.distance
        right, behind = spacing * path.orbit_to_scene()[:3, :2].T / np.linalg.norm(path.orbit_to_scene()[:3, 0])
        columns = int(np.ceil(np.sqrt(len(files))))
        entries = []
        for index, file in enumerate(files):
            x, y, z = (path.centre + index % columns * right + index // columns * behind).tolist()
            placed = replace(path, centre=(x, y, z))
            picture = partial(reference_image.file_bytes, file)
            entries.append(_queue_picture(context, file.name, picture, placed, mesh_options=settings.mesh_options()))
        show_job(context, entries[0])
        self.report({"INFO"}, f"Queued {len(files)} pictures")


CLASSES = (Generate, Example, QueueFolder)

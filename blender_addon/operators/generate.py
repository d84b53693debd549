# mypy: disable-error-code="arg-type, attr-defined, override, union-attr, valid-type"
"""Chooses a picture and starts jobs.

Those that start a job are undo steps, so that its result is not held back for redo steps that were left before.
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

from .. import camera_path, reference_image
from ..job_note import JobNote
from ..jobs import Entry
from ..timer import runtime
from .base import BackendButton, Browser, Button, Context, JobButton, current_jobs, show_job

_REROLL_SEEDS = 100_000  # short enough to read and to type


def _queue(context: Context, name: str, picture: Callable[[], bytes], path: CameraPath, mesh: bool) -> Entry:
    settings = context.scene.orbitmesh
    note, mesh_options = JobNote(path, settings.view_options()), settings.mesh_options() if mesh else None
    spec = {"orbit": path.orbit, "view_options": note.view_options, "mesh_options": mesh_options}
    return current_jobs().add(name, context.scene, picture, note=note.text(), **spec)


def _warn_if_taken(button: Button, context: Context, path: CameraPath) -> None:
    if obj := camera_path.object_at_centre(context, path):
        button.report({"WARNING"}, f"The prop will land inside {obj.name}. Move or hide that to see the prop")


class OpenPicture(Browser, Button):
    """Open an image file and use it as the picture"""

    bl_idname, bl_label, bl_options = "orbitmesh.open_picture", "Open Picture", {"UNDO"}

    filepath: StringProperty(subtype="FILE_PATH", options={"HIDDEN"})
    filter_image: BoolProperty(default=True, options={"HIDDEN"})

    def run(self, context: Context) -> None:
        context.scene.orbitmesh.image = reference_image.load(bpy.data, Path(bpy.path.abspath(self.filepath)))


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
        return "Turn the picture into a prop at the path's centre"

    def run(self, context: Context) -> None:
        runtime().follow_selection(context, asked=True)
        settings = context.scene.orbitmesh
        if not settings.image:
            raise OrbitmeshError("Choose a picture first: open one in the panel, or click a reference image.")
        path, picture = camera_path.for_job(context), reference_image.picture_bytes(settings.image)
        if self.reroll:
            settings.seed = (settings.seed + random.randrange(1, _REROLL_SEEDS)) % _REROLL_SEEDS
        show_job(context, _queue(context, settings.image.name, lambda: picture, path, mesh=not self.views_only))
        if not self.views_only:
            _warn_if_taken(self, context, path)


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
            entries.append(_queue(context, file.name, partial(reference_image.file_bytes, file), placed, mesh=True))
        show_job(context, entries[0])
        self.report({"INFO"}, f"Queued {len(files)} pictures")


class Build(JobButton):
    """Build a prop from these views, with the settings above"""

    bl_idname, bl_label, bl_options = "orbitmesh.build", "Build Prop", {"UNDO"}

    def run(self, context: Context) -> None:
        entry, settings = self.entry, context.scene.orbitmesh
        earlier, options, note = entry.job and JobNote.of(entry.job.spec), settings.mesh_options(), ""
        if earlier:
            options = replace(options, seed=earlier.view_options.seed)
            note = JobNote(earlier.path, earlier.view_options).text()
            _warn_if_taken(self, context, earlier.path)
        spec = {"views_of": entry.id, "mesh_options": options, "note": note}
        show_job(context, current_jobs().add(entry.name, context.scene, None, **spec))


CLASSES = (OpenPicture, Generate, QueueFolder, Build)

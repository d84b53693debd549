# mypy: disable-error-code="arg-type, assignment, attr-defined, call-arg, index, operator, union-attr"
"""The views that the artist has open, and how views and cut-outs arrive."""

import hashlib
import math
from dataclasses import dataclass

import bpy
import numpy as np
from bpy.app.handlers import persistent
from mathutils import Matrix

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Blob, Job

from .. import props, stamps
from ..arrival import Arrival
from ..job_note import JobNote
from ..mesh_import import prop_name
from . import editor, paintings
from .folder import ViewFolder

CUTOUT = "orbitmesh_cutout"  # marks a picture whose alpha the backend is to take as it is


@dataclass(frozen=True)
class OpenViews:
    job: Job
    folder: ViewFolder

    @property
    def view(self) -> int:
        return min(bpy.context.window_manager.orbitmesh.view, self.folder.count - 1)

    def images(self) -> dict[int, bpy.types.Image]:
        """Looked up afresh each time. An undo may have removed them, which leaves their files."""
        loaded = paintings.loaded(self.folder.path)
        names = {view: self.folder.file(view).name for view in range(self.folder.count)}
        return {view: loaded[name] for view, name in names.items() if name in loaded}

    def to_scene(self) -> np.ndarray:
        """From the cameras' frame: round a prop of this picture, the active one first, or else along the job's path."""
        context = bpy.context
        for obj in (context.view_layer.objects.active, *reversed(context.scene.objects.values())):
            if (
                props.is_prop(obj)
                and stamps.PLACEMENT in obj
                and obj[props.RECORD].get("picture") == self.job.spec.name
            ):
                return np.array(obj.matrix_world) @ stamps.placement(obj)
        note = JobNote.of(self.job.spec)
        return note.path.orbit_to_scene() if note else np.array(Matrix.Translation(context.scene.cursor.location))


_open: OpenViews | None = None


def current() -> OpenViews | None:
    is_there = _open and ViewFolder.of(_open.job) and _open.images()
    return _open if is_there else None


@persistent
def close(*_: object) -> None:
    global _open
    _open = None


def show_view(_: object, context: bpy.types.Context) -> None:
    """Brings the Image Editor, and the viewport if it looks through the cameras, to the chosen view."""
    if not (views := current()):
        return
    if image := views.images().get(views.view):
        editor.show(image)
    for area in context.screen.areas if context.screen else ():
        area.tag_redraw()
    space = context.space_data
    if context.window_manager.orbitmesh.through and space and space.type == "VIEW_3D":
        to_scene = views.to_scene()
        position, rotation, _ = Matrix(to_scene @ views.folder.received.camera_to_world[views.view]).decompose()
        viewpoint, distance = space.region_3d, math.dist(position, to_scene[:3, 3])
        viewpoint.view_perspective, viewpoint.view_rotation, viewpoint.view_distance = "PERSP", rotation, distance
        viewpoint.view_location = position - distance * rotation.to_matrix().col[2]


class Views(Arrival):
    """Opens a job's views.

    A redraw's open only in place of the `earlier` ones, and bring along what was painted on those since it was `sent`.
    """

    stores_result = False

    def __init__(
        self, earlier: ViewFolder | None = None, sent: dict[int, bytes] | None = None, opens: bool = True
    ) -> None:
        self.earlier, self.sent, self.opens = earlier, sent or {}, opens

    def blobs(self, job: Job) -> tuple[Blob, ...]:
        return (job.view_folder,) if job.view_folder and job.viewset else ()

    def land(self, scene: bpy.types.Scene, job: Job, files: list[bytes]) -> None:
        global _open
        folder = ViewFolder.write(job, files[0])
        if self.earlier:
            for view, file in self.earlier.painted().items():
                if file != self.sent.get(view) and view not in folder.saved_over():
                    folder.put(view, file)
        if not self.opens and not (_open and _open.folder == self.earlier):
            return
        for view in range(folder.count):
            paintings.load(folder.file(view), f".{prop_name(job)} view {view}")  # the dot keeps it out of lists
        _open = OpenViews(job, folder)
        browsing = bpy.context.window_manager.orbitmesh
        view = _open.view
        if job.suspects and self.opens:
            view = browsing.redraw_first = browsing.redraw_last = job.suspects[0]
        browsing.view = view
        bpy.ops.ed.undo_push(message=f"Look at {prop_name(job)}")


class Cutout(Arrival):
    """Becomes the picture. One that was mended before comes back as it was left."""

    def __init__(self, picture: bpy.types.Image) -> None:
        self.picture = picture.session_uid

    def blobs(self, job: Job) -> tuple[Blob, ...]:
        return (job.cutout,) if job.cutout and job.state == "done" else ()

    def land(self, scene: bpy.types.Scene, job: Job, files: list[bytes]) -> None:
        path = paintings.home() / f"cutout {hashlib.sha256(files[0]).hexdigest()[:16]}" / "cutout.png"
        try:
            if not path.is_file():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(files[0])
        except OSError as error:
            raise OrbitmeshError(f"The cut-out cannot be written to {path}: {error.strerror}.") from None
        image = paintings.load(path, f"{prop_name(job)}.cutout")
        image[CUTOUT] = True
        if (picture := scene.orbitmesh.image) and picture.session_uid == self.picture:
            scene.orbitmesh.image = image
            close()
            editor.show(image)
        bpy.ops.ed.undo_push(message=f"Cut Out {prop_name(job)}")


HANDLERS = {"load_pre": close}

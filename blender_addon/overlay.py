# mypy: disable-error-code="arg-type, union-attr"
"""Shows in the viewport the 21 cameras that a job would really use."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import bpy
import gpu
import numpy as np

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.path import CameraPath

from . import camera_path, more_pictures
from .drawing import COLOURS, camera_outlines, draw_label, draw_lines
from .views import looking

_DASHES = 4  # between two cameras of a filled stretch


@dataclass
class _Shown:
    path: CameraPath | None = None
    problem: str = ""
    pictures: dict[int, str] = field(default_factory=dict)  # the further ones' names, by view
    handlers: list = field(default_factory=list)


shown = _Shown()


def refresh(scene: bpy.types.Scene) -> bool:
    """Follows the chosen curve. True if there is something new to draw."""
    before = shown.path, shown.problem, shown.pictures
    curve = camera_path.chosen_curve(scene)
    shown.path, shown.problem, shown.pictures = None, "", {}
    try:
        shown.path = camera_path.read(curve) if curve else None
    except OrbitmeshError as error:
        shown.problem = str(error)
    with suppress(OrbitmeshError):  # Generate names two pictures that are at one camera
        if (path := shown.path) and (pictures := more_pictures.by_view(scene, path.orbit)):
            shown.path = replace(path, orbit=path.orbit.through([each.place(path.orbit) for each in pictures.values()]))
            shown.pictures = {view: each.image.name for view, each in pictures.items()}
    return (shown.path, shown.problem, shown.pictures) != before


def segments(path: CameraPath) -> dict[str, np.ndarray]:
    """End points [2n, 3] of the lines to draw in each colour."""
    poses, filled = path.cameras(), np.array(path.filled)
    positions = poses[:, :3, 3]
    cameras, pictured = camera_outlines(poses, 0.25), camera_outlines(poses[[*shown.pictures, -1]], 0.5)

    bridged = filled | np.roll(filled, 1)
    dashes = np.linspace(np.roll(positions, 1, axis=0)[bridged], positions[bridged], 2 * _DASHES, axis=1)
    return {
        "drawn": cameras[:-1][~filled[:-1]].reshape(-1, 3),
        "filled": np.concatenate([cameras[filled].reshape(-1, 3), dashes.reshape(-1, 3)]),
        "picture": np.concatenate([pictured.reshape(-1, 3), [positions[-1], path.centre]]),
    }


def _visible_path() -> CameraPath | None:
    context = bpy.context
    curve = camera_path.chosen_curve(context.scene)
    visible = curve and context.space_data.overlay.show_overlays and curve.visible_get(viewport=context.space_data)
    return shown.path if visible and not looking.current() else None  # open views show their own cameras


def _draw_cameras() -> None:
    if path := _visible_path():
        draw_cameras(path)


def draw_cameras(path: CameraPath) -> None:
    gpu.state.depth_test_set("LESS_EQUAL")
    for kind, points in segments(path).items():
        draw_lines("LINES", points, COLOURS[kind], 2.0 if kind == "picture" else 1.3)
    gpu.state.depth_test_set("NONE")


def _draw_labels() -> None:
    path = _visible_path()
    if path is None:
        return
    positions = path.cameras()[:, :3, 3]
    draw_label("Picture", positions[-1], COLOURS["picture"], -30)
    for view, name in shown.pictures.items():
        draw_label(name, positions[view], COLOURS["picture"], 24)
    draw_label("Centre", np.array(path.centre), COLOURS["picture"], 16)
    filled = np.flatnonzero(path.filled)
    if len(filled):
        draw_label("Filled in", positions[filled[len(filled) // 2]], COLOURS["filled"], 24)


def register() -> None:
    add = bpy.types.SpaceView3D.draw_handler_add
    shown.handlers = [add(_draw_cameras, (), "WINDOW", "POST_VIEW"), add(_draw_labels, (), "WINDOW", "POST_PIXEL")]


def unregister() -> None:
    for handler in shown.handlers:
        bpy.types.SpaceView3D.draw_handler_remove(handler, "WINDOW")
    shown.path, shown.problem, shown.handlers = None, "", []

# mypy: disable-error-code="arg-type, union-attr"
"""Shows in the viewport the 21 cameras that a job would really use."""

from dataclasses import dataclass, field

import blf
import bpy
import gpu
import numpy as np
from bpy_extras.view3d_utils import location_3d_to_region_2d
from gpu_extras.batch import batch_for_shader

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.orbit import FOV_DEG
from orbitmesh_protocol.path import CameraPath

from . import camera_path

# Blender draws a selected curve in orange, so none of these is.
COLOURS = {"drawn": (0.45, 0.75, 1.0, 0.9), "filled": (1.0, 0.4, 0.75, 0.9), "picture": (0.45, 1.0, 0.4, 1.0)}
_CAMERA_EDGES = [0, 1, 0, 2, 0, 3, 0, 4, 1, 2, 2, 3, 3, 4, 4, 1]
_DASHES = 4  # between two cameras of a filled stretch


@dataclass
class _Shown:
    path: CameraPath | None = None
    problem: str = ""
    handlers: list = field(default_factory=list)


shown = _Shown()


def refresh(scene: bpy.types.Scene) -> bool:
    """Follows the chosen curve. True if there is something new to draw."""
    before = shown.path, shown.problem
    curve = camera_path.chosen_curve(scene)
    try:
        shown.path, shown.problem = camera_path.read(curve) if curve else None, ""
    except OrbitmeshError as error:
        shown.path, shown.problem = None, str(error)
    return (shown.path, shown.problem) != before


def segments(path: CameraPath) -> dict[str, np.ndarray]:
    """End points [2n, 3] of the lines to draw in each colour."""
    poses, filled = path.cameras(), np.array(path.filled)
    positions = poses[:, :3, 3]
    half = np.tan(np.radians(FOV_DEG) / 2)
    corners = np.array([(0, 0, 0), (-half, -half, -1), (half, -half, -1), (half, half, -1), (-half, half, -1)])
    outlines = np.einsum("vij,ej->vei", poses[:, :3, :3], corners[_CAMERA_EDGES])
    cameras = positions[:, None] + 0.25 * outlines

    bridged = filled | np.roll(filled, 1)
    dashes = np.linspace(np.roll(positions, 1, axis=0)[bridged], positions[bridged], 2 * _DASHES, axis=1)
    return {
        "drawn": cameras[:-1][~filled[:-1]].reshape(-1, 3),
        "filled": np.concatenate([cameras[filled].reshape(-1, 3), dashes.reshape(-1, 3)]),
        "picture": np.concatenate([positions[-1] + 0.5 * outlines[-1], [positions[-1], path.centre]]),
    }


def _visible_path() -> CameraPath | None:
    context = bpy.context
    curve = camera_path.chosen_curve(context.scene)
    visible = curve and context.space_data.overlay.show_overlays and curve.visible_get(viewport=context.space_data)
    return shown.path if visible else None


def _draw_cameras() -> None:
    path = _visible_path()
    if path is None:
        return
    gpu.state.depth_test_set("LESS_EQUAL")
    for kind, points in segments(path).items():
        draw_lines("LINES", points, COLOURS[kind], 2.0 if kind == "picture" else 1.3)
    gpu.state.depth_test_set("NONE")


def draw_lines(kind: str, points: np.ndarray, colour: tuple[float, ...], width_px: float) -> None:
    if len(points) < 2:
        return
    shader = gpu.shader.from_builtin("POLYLINE_UNIFORM_COLOR")
    shader.bind()
    shader.uniform_float("viewportSize", gpu.state.viewport_get()[2:])
    shader.uniform_float("color", colour)
    shader.uniform_float("lineWidth", width_px * _ui_scale())
    gpu.state.blend_set("ALPHA")
    batch_for_shader(shader, kind, {"pos": points.tolist()}).draw(shader)
    gpu.state.blend_set("NONE")


def _draw_labels() -> None:
    path = _visible_path()
    if path is None:
        return
    positions = path.cameras()[:, :3, 3]
    draw_label("Picture", positions[-1], COLOURS["picture"], -30)
    draw_label("Centre", np.array(path.centre), COLOURS["picture"], 16)
    filled = np.flatnonzero(path.filled)
    if len(filled):
        draw_label("Filled in", positions[filled[len(filled) // 2]], COLOURS["filled"], 24)


def draw_label(text: str, position: np.ndarray, colour: tuple[float, ...], rise_px: int) -> None:
    spot = location_3d_to_region_2d(bpy.context.region, bpy.context.region_data, position.tolist())
    if spot is not None:
        blf.size(0, 13 * _ui_scale())
        blf.color(0, *colour)
        blf.position(0, spot.x - blf.dimensions(0, text)[0] / 2, spot.y + rise_px * _ui_scale(), 0)
        blf.enable(0, blf.SHADOW)
        blf.shadow(0, 3, 0, 0, 0, 1)
        blf.draw(0, text)
        blf.disable(0, blf.SHADOW)


def _ui_scale() -> float:
    return bpy.context.preferences.system.ui_scale


def register() -> None:
    add = bpy.types.SpaceView3D.draw_handler_add
    shown.handlers = [add(_draw_cameras, (), "WINDOW", "POST_VIEW"), add(_draw_labels, (), "WINDOW", "POST_PIXEL")]


def unregister() -> None:
    for handler in shown.handlers:
        bpy.types.SpaceView3D.draw_handler_remove(handler, "WINDOW")
    shown.path, shown.problem, shown.handlers = None, "", []

# mypy: disable-error-code="arg-type, union-attr"
"""Lines, labels and cameras, drawn over the viewport."""

import blf
import bpy
import gpu
import numpy as np
from bpy_extras.view3d_utils import location_3d_to_region_2d
from gpu_extras.batch import batch_for_shader

from orbitmesh_protocol.orbit import FOV_DEG

# Blender draws a selected curve in orange, so none of these is.
COLOURS = {"drawn": (0.45, 0.75, 1.0, 0.9), "filled": (1.0, 0.4, 0.75, 0.9), "picture": (0.45, 1.0, 0.4, 1.0)}
_CAMERA_EDGES = [0, 1, 0, 2, 0, 3, 0, 4, 1, 2, 2, 3, 3, 4, 4, 1]


def camera_outlines(poses: np.ndarray, depth: float, fov_deg: float = FOV_DEG) -> np.ndarray:
    """The end points [n, 16, 3] of the edges of a pyramid at each pose [n, 4, 4]."""
    half = np.tan(np.radians(fov_deg) / 2)
    corners = np.array([(0, 0, 0), (-half, -half, -1), (half, -half, -1), (half, half, -1), (-half, half, -1)])
    return poses[:, None, :3, 3] + depth * np.einsum("vij,ej->vei", poses[:, :3, :3], corners[_CAMERA_EDGES])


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

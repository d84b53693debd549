# mypy: disable-error-code="arg-type, assignment, attr-defined, union-attr, var-annotated"
"""Reads the artist's curve as a camera path, and adds curves to start from."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import bpy
import numpy as np

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.orbit import DISTANCE, Orbit
from orbitmesh_protocol.path import CameraPath, raise_points, read_path, suggest_centre
from orbitmesh_protocol.placement import transformed

CENTRE = "orbitmesh_centre"  # the custom property through which a curve names its centre
_ELEVATION_PASSES = 3  # a NURBS curve does not follow its control points exactly
_SPLINE_SETTINGS = ("use_cyclic_u", "resolution_u", "order_u", "use_endpoint_u", "use_bezier_u")


@dataclass(frozen=True)
class _Spline:
    """All that decides a spline's shape, as plain values that can be compared from one tick to the next."""

    kind: str
    settings: tuple
    closed: bool
    count: int
    coordinates: tuple[tuple[str, bytes], ...]
    flat: bool


def _control_points(spline: bpy.types.Spline) -> bpy.types.bpy_prop_collection:
    return spline.bezier_points if spline.type == "BEZIER" else spline.points


def _coordinates(spline: bpy.types.Spline) -> dict[str, np.ndarray]:
    points = _control_points(spline)
    widths = {"co": 3, "handle_left": 3, "handle_right": 3} if spline.type == "BEZIER" else {"co": 4}
    coordinates = {name: np.empty((len(points), width), np.float32) for name, width in widths.items()}
    for name, values in coordinates.items():
        points.foreach_get(name, values.ravel())
    return coordinates


def _only_spline(curve: bpy.types.Object) -> _Spline:
    # In edit mode `splines` is the copy being edited, so this is live. A stray click leaves a lone point: ignore it.
    splines = [spline for spline in curve.data.splines if len(_control_points(spline)) > 1]
    if not splines:
        raise OrbitmeshError("The path is empty. Draw one line round the centre.")
    if len(splines) > 1:
        raise OrbitmeshError(
            f"The path has {len(splines)} separate pieces. In Edit Mode, join their ends (F) or delete all but one."
        )
    (spline,) = splines
    coordinates = tuple((name, values.tobytes()) for name, values in _coordinates(spline).items())
    settings = tuple(getattr(spline, name) for name in _SPLINE_SETTINGS)
    flat = curve.data.dimensions == "2D"
    return _Spline(spline.type, settings, spline.use_cyclic_u, len(_control_points(spline)), coordinates, flat)


@lru_cache(maxsize=1)
def _centre_line(spline: _Spline) -> np.ndarray:
    """Blender's own points along the spline, without bevel or fill. Built outside the file, so undo never sees it."""
    with bpy.data.temp_data() as scratch:
        curve = scratch.curves.new("path", "CURVE")
        curve.dimensions = "3D"
        copy = curve.splines.new(spline.kind)
        points = _control_points(copy)
        points.add(spline.count - 1)
        for name, values in spline.coordinates:
            points.foreach_set(name, np.frombuffer(values, np.float32).copy())
        for name, value in zip(_SPLINE_SETTINGS, spline.settings, strict=True):
            setattr(copy, name, value)
        vertices = scratch.objects.new("path", curve).to_mesh().vertices
        line = np.empty((len(vertices), 3), np.float32)
        vertices.foreach_get("co", line.ravel())
        first = np.array(points[0].co[:3])
    if spline.closed and len(line):
        # Blender starts a closed line where it likes; the artist's start is the first control point.
        line = np.roll(line, -np.linalg.norm(line - first, axis=1).argmin(), axis=0)
    return line * (1.0, 1.0, not spline.flat)


def _in_scene(spline: _Spline, to_scene: np.ndarray) -> np.ndarray:
    return transformed(_centre_line(spline), to_scene)


@lru_cache(maxsize=1)
def _read(spline: _Spline, rows: tuple, centre: tuple | None) -> CameraPath:
    to_scene = np.array(rows)
    points = _in_scene(spline, to_scene)
    middle = suggest_centre(points, to_scene[:3, 3]) if centre is None else np.array(centre)
    return read_path(points, middle, spline.closed)


def chosen_curve(scene: bpy.types.Scene) -> bpy.types.Object | None:
    """The panel's curve, unless it was deleted (our reference would keep it in the file) or converted."""
    curve = scene.orbitmesh.path
    return curve if curve and curve.type == "CURVE" and curve.name in scene.objects else None


def find_centre(curve: bpy.types.Object) -> bpy.types.Object | None:
    """None if it was deleted, or if it belongs to the curve that this one is a copy of."""
    centre = curve.get(CENTRE)
    if centre is None or centre.name not in bpy.context.scene.objects:
        return None
    followed = [constraint.target for constraint in centre.constraints if constraint.type == "CHILD_OF"]
    return centre if followed in ([], [curve]) else None


def read(curve: bpy.types.Object) -> CameraPath:
    """Cheap while nothing has changed, so the viewport can follow an edit."""
    centre = find_centre(curve)
    position = centre.matrix_world.translation[:] if centre else None
    return _read(_only_spline(curve), tuple(row[:] for row in curve.matrix_world), position)


def for_job(context: bpy.types.Context) -> CameraPath:
    """The chosen curve's path or, with no curve, the default orbit round the 3D cursor."""
    curve = chosen_curve(context.scene)
    if curve is None:
        elevation_deg = round(float(np.degrees(context.scene.orbitmesh.elevation)), 4)  # stored in single precision
        return CameraPath(Orbit.named("sine", elevation_deg), tuple(context.scene.cursor.location))
    context.view_layer.update()
    return read(curve)


def set_elevation(curve: bpy.types.Object, elevation_deg: float) -> None:
    """Raises or lowers the whole curve round its centre, until its start is at this elevation."""
    curve.data.dimensions = "3D"
    to_scene = np.array(curve.matrix_world)
    from_scene = np.array(curve.matrix_world.inverted_safe())
    for _ in range(_ELEVATION_PASSES):
        path = read(curve)
        rise_deg, centre = elevation_deg - path.orbit.elevations_deg[-1], np.array(path.centre)
        for spline in curve.data.splines:
            points = _control_points(spline)
            for name, values in _coordinates(spline).items():
                raised = raise_points(transformed(values[:, :3], to_scene) - centre, rise_deg) + centre
                values[:, :3] = transformed(raised, from_scene)
                points.foreach_set(name, values.ravel())
    curve.data.update_tag()


def object_at_centre(context: bpy.types.Context, path: CameraPath) -> bpy.types.Object | None:
    """What would hide the prop from the picture's camera by enclosing it, as Blender's default cube does."""
    outwards = (path.cameras()[-1, :3, 3] - path.centre) / path.distance
    depsgraph = context.evaluated_depsgraph_get()
    hit, _, normal, _, obj, _ = context.scene.ray_cast(depsgraph, path.centre, outwards, distance=path.distance)
    return obj if hit and outwards @ normal > 0 else None


def ensure_centre(context: bpy.types.Context, curve: bpy.types.Object) -> bpy.types.Object:
    """The empty that the cameras face. It follows the curve, but can be moved alone."""
    centre = find_centre(curve)
    if centre:
        return centre
    context.view_layer.update()
    position, reach = np.array(curve.matrix_world.translation), DISTANCE
    with suppress(OrbitmeshError):  # a curve that is empty or in pieces is read round its origin
        points = _in_scene(_only_spline(curve), np.array(curve.matrix_world))
        position = suggest_centre(points, position)
        reach = np.linalg.norm(points - position, axis=1).mean()
    return _add_centre(context, curve, position, reach)


def _add_centre(
    context: bpy.types.Context, curve: bpy.types.Object, position: np.ndarray, reach: float
) -> bpy.types.Object:
    context.view_layer.update()
    centre = bpy.data.objects.new(f"{curve.name} Centre", None)
    centre.empty_display_type, centre.empty_display_size = "PLAIN_AXES", reach / 8
    centre.location, centre.show_in_front = position, True
    # A true child would ride along any curve that has Path Animation on, as Blender's own circles do.
    follow = centre.constraints.new("CHILD_OF")
    follow.target, follow.inverse_matrix = curve, curve.matrix_world.inverted_safe()
    follow.set_inverse_pending = False
    context.collection.objects.link(centre)
    curve[CENTRE] = centre
    return centre


def add_curve(context: bpy.types.Context, points: np.ndarray, closed: bool) -> bpy.types.Object:
    """A smooth curve through `points` round the 3D cursor, chosen as the path."""
    data = bpy.data.curves.new("Camera Path", "CURVE")
    data.dimensions = "3D"
    spline = data.splines.new("BEZIER")
    spline.bezier_points.add(len(points) - 1)
    spline.use_cyclic_u = closed
    for point, position in zip(spline.bezier_points, points, strict=True):
        point.co = position
        point.handle_left_type = point.handle_right_type = "AUTO"
    curve = bpy.data.objects.new("Camera Path", data)
    curve.location = context.scene.cursor.location
    context.collection.objects.link(curve)
    _add_centre(context, curve, np.array(curve.location), DISTANCE)
    context.scene.orbitmesh.path = curve
    return curve


def control_points(kind: str, elevation_deg: float, seed: int) -> np.ndarray:
    """As few points as hold a named orbit's shape, starting at the picture's view."""
    positions = np.roll(Orbit.named(kind, elevation_deg, seed).camera_to_world()[:, :3, 3], 1, axis=0)
    return positions if kind == "dynamic" else positions[::3]

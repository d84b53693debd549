import bpy
import numpy as np
import pytest
from extension import draw, part, settings

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.orbit import Orbit, camera_to_world
from orbitmesh_protocol.path import ring_radius


def read():
    return part("camera_path").for_job(bpy.context)


def centre():
    return part("camera_path").find_centre(settings().path)


def curve_through(kind, azimuths, elevations, closed=True):
    data = bpy.data.curves.new("Drawn", "CURVE")
    data.dimensions = "3D"
    spline = data.splines.new(kind)
    points = spline.bezier_points if kind == "BEZIER" else spline.points
    points.add(len(azimuths) - 1)
    for point, position in zip(points, camera_to_world(elevations, azimuths)[:, :3, 3], strict=True):
        point.co = position if kind == "BEZIER" else (*position, 1)
        if kind == "BEZIER":
            point.handle_left_type = point.handle_right_type = "AUTO"
    spline.use_cyclic_u, spline.use_endpoint_u, spline.order_u = closed, not closed, 4
    curve = bpy.data.objects.new("Drawn", data)
    bpy.context.collection.objects.link(curve)
    settings().path = curve
    return curve


def sine(kind, direction=1):
    azimuths = direction * np.arange(0, 360, 10.0)
    return curve_through(kind, azimuths, 10 + 30 * np.sin(np.radians(azimuths)))


@pytest.mark.parametrize("kind", ["static", "sine", "dynamic"])
def test_an_added_orbit_reads_back_as_itself_round_the_cursor(kind):
    bpy.context.scene.cursor.location = (3, 4, 5)
    bpy.ops.orbitmesh.add_orbit(kind=kind, elevation=np.radians(20), seed=3)
    path, wanted = read(), Orbit.named(kind, 20, seed=3)
    elevations = np.interp(path.orbit.azimuths_deg, wanted.azimuths_deg, wanted.elevations_deg, period=360)
    np.testing.assert_allclose(path.orbit.elevations_deg, elevations, atol=2.5)
    assert path.orbit.elevations_deg[-1] == pytest.approx(20, abs=1e-3)
    assert (*path.centre, path.heading_deg, path.distance) == pytest.approx((3, 4, 5, 0, 2), abs=1e-4)
    assert not any(path.filled)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("kind", ["BEZIER", "NURBS", "POLY"])
def test_every_kind_of_spline_starts_at_its_first_point(kind, direction):
    sine(kind, direction)
    path = read()
    np.testing.assert_allclose(path.orbit.elevations_deg, Orbit.named("sine").elevations_deg, atol=1)
    assert abs(path.heading_deg) < 1


def test_bevel_extrusion_and_hiding_change_nothing():
    curve = sine("BEZIER")
    plain = read()
    curve.data.bevel_depth, curve.data.extrude, curve.data.offset = 0.3, 0.2, 0.1
    curve.hide_set(True)
    assert read() == plain


def test_a_filled_flat_circle_is_a_level_orbit():
    bpy.ops.curve.primitive_bezier_circle_add(radius=3, location=(1, 1, 1))
    bpy.context.object.data.dimensions = "2D"
    bpy.context.object.data.fill_mode = "BOTH"
    bpy.ops.orbitmesh.use_curve()
    path = read()
    assert path.orbit.elevations_deg == pytest.approx([0] * 21, abs=1e-4)
    assert path.cameras()[-1, :3, 3] == pytest.approx((-2, 1, 1), abs=1e-4)


def test_a_mirrored_parent_mirrors_the_path_but_not_its_cameras():
    curve, parent = sine("BEZIER"), bpy.data.objects.new("Parent", None)
    plain = read()
    bpy.context.collection.objects.link(parent)
    curve.parent, parent.scale, parent.location, parent.rotation_euler = parent, (-2, 2, 2), (5, 0, 0), (0, 0, 1)
    path = read()
    np.testing.assert_allclose(path.orbit.elevations_deg[-2::-1], plain.orbit.elevations_deg[:-1], atol=1e-3)
    assert (*path.centre, path.heading_deg, path.distance) == pytest.approx((5, 0, 0, np.degrees(1), 4), abs=1e-3)
    assert (np.linalg.det(path.cameras()) > 0).all()


def test_the_centre_can_be_moved_and_comes_back_if_deleted():
    bpy.ops.orbitmesh.add_orbit(kind="static", elevation=0)
    bpy.ops.orbitmesh.select_centre()
    assert bpy.context.selected_objects == [centre()]
    centre().location.z -= 2
    assert read().orbit.elevations_deg[-1] == pytest.approx(45, abs=1e-3)
    bpy.ops.object.delete()
    assert read().centre == (0, 0, 0)
    bpy.ops.orbitmesh.select_centre()
    assert centre()


def test_the_overlay_follows_an_edit_and_shows_what_was_filled_in():
    overlay = part("overlay")
    curve = curve_through("POLY", np.linspace(0, 180, 19), [10] * 19, closed=False)
    bpy.context.view_layer.objects.active = curve
    bpy.ops.object.mode_set(mode="EDIT")
    assert overlay.refresh(bpy.context.scene) and not overlay.refresh(bpy.context.scene)
    bpy.ops.curve.select_all(action="SELECT")
    bpy.ops.transform.translate(value=(0, 0, 1))
    assert overlay.refresh(bpy.context.scene)
    path = overlay.shown.path
    assert path == read() and path.orbit.elevations_deg[-1] > 30

    lines = overlay.segments(path)
    assert lines["drawn"][:, 0].min() > -0.1 and lines["filled"][:, 0].min() < -1.5
    np.testing.assert_allclose(lines["picture"][0], curve.data.splines[0].points[0].co[:3], atol=1e-5)
    assert len(bpy.data.curves) == 1 and bpy.context.mode == "EDIT_CURVE"


def test_impossible_curves_say_how_to_mend_them():
    bpy.ops.orbitmesh.add_orbit()
    settings().path.data.splines.clear()
    bpy.ops.object.mode_set(mode="EDIT")
    with pytest.raises(OrbitmeshError, match="Draw one line"):
        read()
    bpy.ops.curve.primitive_nurbs_path_add()
    with pytest.raises(OrbitmeshError, match="through its centre"):
        read()
    bpy.ops.curve.primitive_bezier_circle_add()
    part("overlay").refresh(bpy.context.scene)
    assert "2 separate pieces" in part("overlay").shown.problem


def test_a_stroke_rises_inside_the_level_ring_and_dips_outside_it():
    bpy.context.scene.cursor.location = (3, 4, 5)
    turn = np.linspace(0, 2 * np.pi, 200)
    radius = ring_radius(10 + 30 * np.sin(turn))
    spots = np.stack([radius * np.sin(turn), -radius * np.cos(turn)], 1)
    draw(spots.tolist())
    path = read()
    np.testing.assert_allclose(path.orbit.elevations_deg, Orbit.named("sine", 10).elevations_deg, atol=1.5)
    assert (*path.centre, path.distance) == pytest.approx((3, 4, 5, 2), abs=1e-4) and not any(path.filled)
    with pytest.raises(RuntimeError, match="too short"):
        draw([(1, 1)])


@pytest.mark.parametrize("kind", ["BEZIER", "NURBS", "POLY"])
def test_the_elevation_field_raises_the_whole_path(kind):
    curve = sine(kind)
    curve.location, curve.scale = (1, 2, 3), (2, 2, 2)
    before = read()
    settings().path_elevation = np.radians(25)
    path = read()
    assert np.degrees(settings().path_elevation) == pytest.approx(25, abs=0.01)
    np.testing.assert_allclose(path.orbit.elevations_deg, np.add(before.orbit.elevations_deg, 15), atol=0.5)
    assert (*path.centre, path.distance) == pytest.approx((*before.centre, before.distance), abs=0.01)


def test_the_elevation_field_sets_the_default_orbit_and_the_next_one_added():
    settings().elevation = np.radians(25)
    assert read().orbit == Orbit.named("sine", 25)
    bpy.ops.orbitmesh.add_orbit()
    assert read().orbit.elevations_deg[-1] == pytest.approx(25, abs=1e-3)


def test_a_deleted_curve_gives_way_to_the_default_orbit():
    bpy.ops.orbitmesh.add_orbit(kind="static")
    bpy.ops.object.delete()
    assert read().orbit == Orbit.named()

"""More pictures, looking at views, mending them and the cut-out, and bringing views."""

import os
import shutil
from dataclasses import replace

import bpy
import numpy as np
import pytest
from drawn_panel import shown
from extension import REFUSED, generate, meshes, open_entry, part, press, pump, runtime, settings, settle

from orbitmesh_protocol.view_files import ViewFiles

GREEN = (0, 200, 0, 255)


@pytest.fixture(autouse=True)
def no_paintings(light):
    shutil.rmtree(part("views.paintings").home(), ignore_errors=True)


def browsing():
    return bpy.context.window_manager.orbitmesh


def current():
    return part("views.looking").current()


def look(entry):
    bpy.ops.orbitmesh.look("EXEC_DEFAULT", True, job=entry.id)
    assert settle(entry).error == ""
    return current()


def paint(image, colour=GREEN):
    """The bottom left pixel."""
    image.pixels[:4] = [value / 255 for value in colour]


def corner(file):
    return tuple(part("images").decode(file)[0, 0])


def download(entry, blob):
    client = runtime().backend.client
    return client.wait(client.download(entry.id, blob), 60)


def views_of(entry):
    return ViewFiles.from_bytes(download(entry, entry.job.view_folder)).pngs


@pytest.fixture
def drawn():
    return settle(generate(views_only=True))


def test_someone_who_only_generates_sees_none_of_this():
    assert not [words for words in ("Redraw", "Skip", "Erase", "Update", "Taken From") if words in shown()]


def test_more_pictures_go_to_their_sides_or_to_a_camera(pictures):
    bpy.ops.orbitmesh.add_orbit()
    for name in ("deep.png", "known.png", "deep.png"):
        bpy.ops.orbitmesh.add_picture(filepath=str(pictures / name))
    bpy.ops.orbitmesh.pick_camera(index=2, view=9)
    with pytest.raises(RuntimeError, match=r"deep\.png and deep\.png are both at camera 9"):
        generate()
    bpy.ops.orbitmesh.pick_camera(index=2, view=15)
    bpy.ops.orbitmesh.remove_picture(index=1)
    overlay = part("overlay")
    pump(lambda: overlay.shown.pictures == {9: "deep.png", 15: "deep.png"}, 10)
    assert overlay.shown.path.orbit.azimuths_deg[9] == 180 and "Taken From" in shown()
    spec = settle(generate(views_only=True)).job.spec
    camera = spec.orbit.azimuths_deg[15], spec.orbit.elevations_deg[15]
    assert [(each.azimuth_deg, each.elevation_deg) for each in spec.also] == [(180, None), camera]
    assert "3 pictures" in shown()


def test_views_open_at_full_size_behind_their_cameras_and_leave_nothing_in_the_file(tmp_path):
    bpy.ops.orbitmesh.add_orbit()
    settings().path.location, settings().path.rotation_euler.z = (1, 2, 3), 1
    entry = settle(generate(views_only=True))
    assert "Look and Mend" in shown()
    views, cards = look(entry), part("views.cards").cards
    wanted = part("images").decode(views_of(entry)[7])
    assert (part("images").eight_bit(part("images").pixels(views.images()[7])) == wanted).all()
    cameras = part("camera_path").for_job(bpy.context).cameras()[:, :3, 3] - (1, 2, 3)
    middles = np.array([card.corners.mean(0) for card in cards(views, False)]) - (1, 2, 3)
    np.testing.assert_allclose(middles, 1.03 * cameras, atol=1e-3)

    press("build", job=entry.id)
    assert "Build Again Re-roll Look and Mend" in shown()
    (prop,) = meshes()
    prop.location.x += 5
    bpy.context.view_layer.update()
    assert views.to_scene()[:3, 3] == pytest.approx((prop.matrix_world @ prop.data.vertices[0].co)[:], abs=1e-3)
    assert not entry.job.spec.painted and len(cards(views, True)) == 1
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "scene.blend"))
    assert not current() and len(bpy.data.images) == 2


def test_the_image_editor_and_the_viewport_follow_the_chosen_view(drawn):
    window = bpy.context.window_manager.windows[0]
    viewport, other = (
        next(area for area in window.screen.areas if area.type == kind) for kind in ("VIEW_3D", "OUTLINER")
    )
    other.ui_type = "IMAGE_EDITOR"
    views = look(drawn)
    with bpy.context.temp_override(window=window, area=viewport):
        browsing().through, browsing().view = True, 5
        bpy.ops.orbitmesh.paint(blend="ERASE_ALPHA")
    assert other.spaces.active.image == views.images()[5] and part("views.editor").brush_blend() == "ERASE_ALPHA"
    eye = viewport.spaces.active.region_3d
    position = eye.view_location + eye.view_distance * eye.view_rotation.to_matrix().col[2]
    np.testing.assert_allclose(position, drawn.job.spec.orbit.camera_to_world()[5, :3, 3], atol=1e-4)
    bpy.ops.orbitmesh.close_views()
    assert not current() and bpy.context.tool_settings.image_paint.brush.blend == "MIX"


def test_the_views_that_agree_least_are_marked_until_they_are_dealt_with(drawn):
    client = runtime().backend.client
    client.jobs[drawn.id] = drawn.job = replace(drawn.job, suspects=(8, 7))
    views = look(drawn)
    assert browsing().view == 8 and "Agree least: 8, 7" in shown()
    bpy.ops.orbitmesh.skip_view()
    assert "Agree least: 7 Skipped: 8" in shown()
    kinds = [card.kind for card in part("views.cards").cards(views, False)]
    assert kinds[6:9] == ["drawn", "suspect", "skipped"] and kinds[20] == "picture"


def test_skips_and_paint_from_blender_and_from_another_program_reach_the_build(drawn):
    views, images = look(drawn), part("images")
    for view in (7, 8, 7):
        bpy.ops.orbitmesh.show_view(view=view)
        bpy.ops.orbitmesh.skip_view()
    bpy.ops.orbitmesh.show_view(view=20)
    with pytest.raises(RuntimeError, match="cannot be skipped"):
        bpy.ops.orbitmesh.skip_view()
    paint(views.images()[3])
    unchanged = views.images()[5]
    unchanged.pixels[0] = unchanged.pixels[0]
    elsewhere = images.decode(views.folder.file(4).read_bytes())
    assert views.images()[4].pixels[3] == 0
    elsewhere[0, 0] = GREEN
    views.folder.file(4).write_bytes(images.encode_png(elsewhere))
    pump(lambda: views.images()[4].pixels[3] == 1, 10)
    built = press("build", job=drawn.id)
    assert (built.job.references, built.job.skipped) == ((3, 4, 20), (8,))
    assert [corner(file) for file in views_of(built)[3:5]] == [GREEN] * 2 and "2 painted, Without 8" in shown()


def test_a_redraw_takes_the_open_views_place_with_paint_from_before_and_meanwhile(drawn):
    before = look(drawn)
    paint(before.images()[19])
    browsing().redraw_first, browsing().redraw_last = 18, 1
    bpy.ops.orbitmesh.redraw(job=drawn.id)
    paint(before.images()[0])
    redrawn = settle(open_entry())
    assert redrawn.job.spec.redraw == (0, 1, 18) and redrawn.job.spec.view_options.seed != 0
    assert current().job == redrawn.job and "Your own: 0, 19" in shown()
    assert [corner(current().folder.file(view).read_bytes()) for view in (0, 19)] == [GREEN] * 2
    assert views_of(redrawn)[2:18] == views_of(drawn)[2:18]


@pytest.mark.parametrize("fate", ["re-roll", "undo", "failed job", "job deleted", "another file and a month"])
def test_a_painting_outlasts(fate):
    settings().seed = REFUSED  # the views are drawn, and a mesh fails
    drawn = settle(generate(views_only=True))
    views = look(drawn)
    paint(views.images()[3])
    if fate == "re-roll":
        drawn = press("redraw", job=drawn.id, every=True)
        assert len(drawn.job.spec.redraw) == 19
    elif fate == "undo":
        while bpy.ops.ed.undo.poll():
            bpy.ops.ed.undo()
        assert not current()
    elif fate == "failed job":
        assert press("build", job=drawn.id).job.state == "failed"
    elif fate == "job deleted":
        bpy.ops.orbitmesh.delete(job=drawn.id)
        bpy.ops.orbitmesh.open_picture(filepath=str(views.folder.path))
        drawn = settle(generate(views_only=True))
        assert 3 in drawn.job.references
    else:
        bpy.ops.wm.read_homefile(use_empty=True)
        os.utime(views.folder.path, (0, 0))
        list(part("views.folder").prune())
    assert look(drawn).images()[3].pixels[:4] == pytest.approx([value / 255 for value in GREEN])


def test_revert_and_pruning_take_only_what_they_should(drawn):
    views = look(drawn)
    paint(views.images()[3])
    part("views.paintings").sync()
    browsing().view = 3
    bpy.ops.orbitmesh.revert_view()
    assert views.images()[3].pixels[3] == 0 and not views.folder.painted()
    bpy.ops.wm.read_homefile(use_empty=True)
    os.utime(views.folder.path, (0, 0))
    list(part("views.folder").prune())
    assert not views.folder.path.exists()


def test_a_mended_cutout_becomes_the_picture_and_comes_back_after_an_undo():
    cut = press("mend_cutout")
    assert cut.job.spec.cutout_only and not cut.job.views and settings().image.name == "known.cutout"
    paint(settings().image)
    bpy.ops.ed.undo()
    assert settings().image.name == "known.png"
    press("mend_cutout")
    entry = settle(generate())
    assert entry.job.spec.as_is and meshes()[0].name == "known"
    assert corner(part("reference_image").picture_bytes(settings().image)) == GREEN


def test_a_video_is_views_however_it_is_chosen(pictures):
    bpy.ops.orbitmesh.open_picture(filepath=str(pictures / "turn.mp4"))
    assert "The views come from turn.mp4" in shown() and "Mend Cut-out" not in shown()
    settings().views_follow_path = True
    opened = settle(generate())
    assert (opened.job.error, len(opened.job.views), meshes()[0].name) == ("", 21, "turn")
    assert opened.job.spec.orbit and "elevations_deg" not in meshes()[0]["orbitmesh"]
    settings().image = bpy.data.images.load(str(pictures / "turn.mp4"))
    assert settle(generate(views_only=True)).job.spec.views_file == opened.job.spec.views_file
    bpy.ops.orbitmesh.open_picture(filepath=str(pictures / "known.png"))
    assert not settings().views_path and "Mend Cut-out" in shown()


def test_the_example_needs_no_picture():
    settings().image = None
    assert "Try the Example" in shown()
    entry = press("example")
    assert entry.job.spec.mesh_options.quality == "draft" and [obj.name for obj in meshes()] == ["Example"]
    assert len(look(entry).images()) == 21

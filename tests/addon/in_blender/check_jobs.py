"""Against a real server whose light pipeline returns a tetrahedron with corners at the origin and along each axis."""

import os
import shutil
from dataclasses import replace

import bpy
import numpy as np
import pytest
from extension import (
    GATED,
    REFUSED,
    connect,
    corners,
    generate,
    meshes,
    names,
    open_entry,
    part,
    preferences,
    pump,
    runtime,
    settings,
    settle,
)

from orbitmesh_protocol.prop import Prop

pytestmark = pytest.mark.usefixtures("light")


def start_gated():
    settings().seed = GATED
    entry = generate()
    pump(lambda: entry.job and entry.job.can_finish and meshes())
    return entry


def test_every_setting_reaches_the_backend_and_the_prop():
    chosen = {"quality": "draft", "seed": 77, "triangles": 4321, "texture_size": "512", "lods": 2, "height": 3.0}
    chosen |= {"sampler": "euler", "base": "free", "symmetric": True, "collision": 4, "straighten": False}
    for name, value in (chosen | {"use_height": True}).items():
        setattr(settings(), name, value)
    entry = settle(generate())
    assert (entry.job.spec.view_options.seed, entry.job.spec.view_options.steps) == (77, 20)
    assert names() == ["known", "known_LOD1", "known_LOD2"]
    prop = bpy.data.objects["known"]
    record = prop["orbitmesh"].to_dict()
    assert {name: record[name] for name in chosen} == chosen | {"texture_size": 512}
    assert np.ptp(corners(prop)[:, 2]) == pytest.approx(3) and tuple(prop.scale) == (1, 1, 1)
    assert all(lod.hide_get() and lod.hide_render for lod in prop.children)
    assert bpy.data.images["known_albedo"].size[0] == 512
    pump(lambda: entry.job.fetched)


@pytest.mark.parametrize("straighten", [False, True])
@pytest.mark.parametrize(("origin", "at"), [("bottom", (0.5, 0.5, 0)), ("center", (0.5,) * 3), ("orbit", (0, 0, 0))])
def test_the_origin_lands_on_the_centre_and_only_an_unstraightened_prop_turns_with_the_path(origin, at, straighten):
    bpy.ops.orbitmesh.add_orbit()
    settings().path.location, settings().path.rotation_euler.z = (1, 2, 3), np.pi / 2
    settings().origin, settings().straighten = origin, straighten
    settle(generate())
    (prop,) = meshes()
    points, wanted = corners(prop) - (1, 2, 3), np.eye(4, 3, -1) - at
    if origin == "orbit" or not straighten:
        wanted = wanted[:, [1, 0, 2]] * (-1, 1, 1)
    np.testing.assert_allclose(points / np.ptp(points[:, 2]), wanted, atol=1e-4)
    assert tuple(prop.location) == pytest.approx((1, 2, 3))


def test_quads_sharp_edges_maps_and_hulls_arrive_and_levels_share_one_material():
    settings().topology, settings().lods, settings().collision = "quads", 1, 2
    settle(generate())
    assert names() == ["known", "known_LOD1", "known_collision_00", "known_collision_01"]
    prop, level, *hulls = (bpy.data.objects[name] for name in names())
    assert [len(polygon.vertices) for polygon in prop.data.polygons] == [4] * 6 and not prop.data.validate()
    assert all(edge.use_edge_sharp for edge in prop.data.edges)
    flat = np.repeat([polygon.normal for polygon in prop.data.polygons], 4, axis=0)
    np.testing.assert_allclose([corner.vector for corner in prop.data.corner_normals], flat, atol=1e-3)
    assert list(bpy.data.materials) == [prop.active_material] == [level.active_material]
    nodes = part("materials").texture_nodes(prop.active_material)
    top_left = {role: round(255 * node.image.pixels[7 * 8 * 4]) for role, node in nodes.items()}
    assert top_left == {"albedo": 200, "normal": 128, "occlusion": 250, "roughness": 60, "metalness": 0}
    assert [role for role, node in nodes.items() if not node.image.colorspace_settings.is_data] == ["albedo"]
    assert all(hull.hide_get() and hull.hide_render and hull.parent == prop for hull in hulls)
    assert [corners(hull)[:, 2].max() for hull in hulls] == [1.5, 3] and corners(prop)[:, 2].min() == 0


def test_views_are_previewed_rerolled_and_then_built():
    first = settle(generate(views_only=True))
    second = settle(generate(views_only=True, reroll=True))
    assert len(first.job.views) == 21 and first.job.cutout and not meshes()
    assert second.job.spec.view_options.seed == settings().seed != first.job.spec.view_options.seed
    bpy.context.scene.cursor.location, settings().origin = (9, 9, 9), "orbit"
    bpy.ops.orbitmesh.build(job=first.id)
    assert settle(open_entry()).job.spec.views_of == first.id
    (prop,) = meshes()
    assert prop["orbitmesh"]["seed"] == 0 and tuple(prop.location) == (0, 0, 0)


def test_building_again_does_not_give_up_a_prop_that_was_never_imported():
    views, unimported = settle(generate(views_only=True)), generate()
    unimported.release()
    settle(unimported)
    for source in (unimported, views):
        bpy.ops.orbitmesh.build(job=source.id)
        settle(open_entry())
    pump(lambda: views.job.fetched)
    assert unimported.job.props and not unimported.job.fetched


def test_the_prop_takes_its_previews_place_and_leaves_nothing_behind(gate):
    entry = start_gated()
    (preview,) = meshes()
    assert "Refining" in part("panel.job_list").progress_text(pump(lambda: entry.job.stage == "fine" and entry.job))
    preview.location.x += 10
    preview.select_set(True)
    bpy.context.view_layer.objects.active = preview
    bpy.ops.orbitmesh.finish(job=entry.id)
    settle(entry)
    assert names() == ["known"] and bpy.context.selected_objects == meshes() == [bpy.context.active_object]
    assert tuple(meshes()[0].location) == pytest.approx((10, 0, 0), abs=1e-4)
    assert (len(bpy.data.meshes), len(bpy.data.materials), len(bpy.data.images)) == (1, 1, 2)


def test_selection_and_edit_mode_are_left_alone():
    bpy.ops.orbitmesh.add_orbit()
    bpy.ops.object.mode_set(mode="EDIT")
    settle(generate())
    assert names() == ["known"] and bpy.context.mode == "EDIT_CURVE"
    assert bpy.context.selected_objects == [settings().path] == [bpy.context.active_object]


def test_a_prop_waits_while_its_preview_is_being_edited(gate):
    entry = start_gated()
    bpy.context.view_layer.objects.active = meshes()[0]
    bpy.ops.object.mode_set(mode="EDIT")
    gate.touch()
    pump(lambda: entry.job.ended and entry.waiting == "Waiting for Object Mode")
    bpy.ops.object.mode_set(mode="OBJECT")
    settle(entry)
    assert names() == ["known"]


def test_a_newer_preview_is_shown_without_another_undo_step(gate):
    entry = start_gated()
    pump(lambda: entry.last_preview == entry.job.previews[-1] and entry.job.stage == "fine")
    client, images = runtime().backend.client, part("images")
    first = Prop.from_bytes(client.wait(client.download(entry.id, entry.job.previews[0]), 60))
    for red in (10, 200):
        albedo = images.encode_png(np.full((2, 2, 3), red, np.uint8))
        newer = replace(first, vertices=first.vertices * red, textures={"albedo": albedo})
        part("mesh_import").show_preview(bpy.context.scene, entry.job, newer)
        assert corners(meshes()[0]).max() == pytest.approx(newer.vertices.max())
        assert bpy.data.images["known (preview)_albedo"].pixels[0] == pytest.approx(red / 255)
    bpy.ops.ed.undo()
    assert not meshes()


@pytest.mark.parametrize("steps_meanwhile", [0, 2])
def test_one_undo_takes_back_a_build_and_no_preview_returns(steps_meanwhile, gate):
    entry = start_gated()
    for _ in range(steps_meanwhile):
        bpy.ops.object.empty_add()
        bpy.ops.ed.undo_push(message="Add Empty")
    gate.touch()
    settle(entry)
    for _ in range(2):
        bpy.ops.ed.undo()
        assert not meshes() and not bpy.data.meshes and len(bpy.context.scene.objects) == steps_meanwhile
        bpy.ops.ed.redo()
        assert names() == ["known"] and len(meshes()[0].data.polygons) == 4
    while bpy.ops.ed.undo.poll():
        bpy.ops.ed.undo()
        bpy.context.view_layer.update()
        assert not meshes()
    while bpy.ops.ed.redo.poll():
        assert not meshes()
        bpy.ops.ed.redo()
        bpy.context.view_layer.update()
    assert names() == ["known"] and len(bpy.context.scene.objects) == steps_meanwhile + 1


def test_undo_keeps_a_preview_that_the_artist_has_edited(gate):
    entry = start_gated()
    bpy.context.view_layer.objects.active = meshes()[0]
    for mode in ("EDIT", "OBJECT"):
        bpy.ops.object.mode_set(mode=mode)
        bpy.ops.ed.undo_push(message=mode)
    gate.touch()
    settle(entry)
    for _ in range(2):
        bpy.ops.ed.undo()
        assert names() == ["known (preview)"]
    assert bpy.context.mode == "EDIT_MESH"


def test_a_result_does_not_discard_redo_steps_unless_asked(gate):
    entry = start_gated()
    bpy.ops.object.empty_add()
    bpy.ops.ed.undo_push(message="Add Empty")
    bpy.ops.ed.undo()
    gate.touch()
    pump(lambda: entry.job.ended and "redo" in entry.waiting)
    bpy.ops.orbitmesh.fetch(job=entry.id)
    settle(entry)
    assert names() == ["known"]


def test_generating_after_an_undo_does_not_wait():
    bpy.ops.ed.undo_push(message="Choose Picture")
    bpy.ops.object.empty_add()
    bpy.ops.ed.undo_push(message="Add Empty")
    bpy.ops.ed.undo()
    bpy.ops.orbitmesh.generate("EXEC_DEFAULT", True)  # with its undo step, as from a button
    assert not bpy.ops.ed.redo.poll()
    settle(open_entry())
    assert names() == ["known"]


def test_a_prop_that_would_be_hidden_in_another_object_is_warned_of(capfd):
    bpy.ops.mesh.primitive_cube_add(size=0.5, location=(0, -1, 0))
    settle(generate())
    assert "will land inside" not in capfd.readouterr().out
    bpy.data.objects["known"].hide_set(True)
    bpy.context.scene.cursor.location = (0, -1, 0)
    settle(generate())
    assert "will land inside Cube" in capfd.readouterr().out


def test_the_prop_still_arrives_after_its_preview_is_deleted(gate):
    entry = start_gated()
    meshes()[0].select_set(True)
    bpy.ops.object.delete()
    gate.touch()
    settle(entry)
    assert names() == ["known"]


def test_nothing_lands_in_another_file_until_it_is_asked_for(gate):
    entry = start_gated()
    bpy.ops.wm.read_homefile(use_empty=True)
    gate.touch()
    settle(entry)
    assert entry.job.props and not entry.job.fetched and not bpy.data.objects
    bpy.ops.orbitmesh.fetch(job=entry.id)
    settle(entry)
    assert names() == ["known"]


def test_the_prop_lands_in_the_scene_that_asked(gate):
    entry, asked = start_gated(), bpy.context.scene
    asked.name = "Renamed"
    bpy.context.window.scene = bpy.data.scenes.new("Other")
    gate.touch()
    settle(entry)
    assert not meshes() and "known" in asked.objects


def test_import_brings_the_prop_to_the_open_scene_though_its_preview_is_in_another(gate):
    entry = start_gated()
    entry.release()
    gate.touch()
    bpy.context.window.scene = bpy.data.scenes.new("Other")
    bpy.ops.orbitmesh.fetch(job=settle(entry).id)
    settle(entry)
    assert names() == ["known"]


def test_a_result_is_offered_again_after_the_connection_was_given_up(gate):
    job_id = start_gated().id
    preferences().address = ""
    pump(lambda: not runtime().entry(job_id))
    gate.touch()
    preferences().address = os.environ["LIGHT_ADDRESS"]
    connect()
    pump(lambda: runtime().entry(job_id) and runtime().entry(job_id).job.props)
    bpy.ops.orbitmesh.fetch(job=job_id)
    pump(lambda: names() == ["known"])


def test_queued_jobs_can_be_cancelled_and_deleted(gate):
    running, queued, last = start_gated(), generate(), generate()
    pump(lambda: last.job)
    assert queued.job.state == "queued"
    bpy.ops.orbitmesh.delete(job=queued.id)
    bpy.ops.orbitmesh.cancel_all()
    assert [settle(entry).job.state for entry in (running, last)] == ["cancelled"] * 2
    client = runtime().backend.client
    assert queued.id not in [job.id for job in client.wait(client.list_jobs(), 60)]


@pytest.mark.parametrize("triangles", [501, 502])
def test_a_malformed_prop_is_refused(triangles):
    settings().triangles = triangles
    entry = settle(generate())
    assert "The prop is damaged" in entry.error
    assert set(names()) <= {"known (preview)"}
    assert all(image.users for image in bpy.data.images)


def test_a_failed_job_gives_the_backends_reason():
    settings().seed = REFUSED
    assert settle(generate()).job.error == "The views show no object."


def test_a_folder_is_laid_out_and_survives_bad_files_and_a_full_queue(pictures, tmp_path, monkeypatch, gate):
    monkeypatch.setattr(part("jobs"), "QUEUE_FULL_RETRY_S", 0.05)
    good = ["a.png", "b b.PNG", "d.png", "e.png", "椅子.png"]
    for name in good:
        shutil.copy(pictures / "known.png", tmp_path / name)
    for name in ("c.png", "c.heic", "notes.txt", "._a.png"):
        (tmp_path / name).write_text("not a picture")
    settings().seed = GATED
    bpy.ops.orbitmesh.queue_folder(directory=str(tmp_path))
    entries = runtime().jobs.awaited()
    pump(lambda: runtime().jobs._send_at > 0)  # the server takes three jobs at a time
    gate.touch()
    errors = {entry.name: settle(entry).error for entry in entries}
    assert all("not an image" in errors.pop(name) for name in ("c.png", "c.heic"))
    assert errors == dict.fromkeys(good, "")
    assert names() == [name[:-4] for name in good]
    assert len({tuple(obj.location) for obj in meshes()}) == len(good)

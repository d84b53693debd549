"""Image empty and curve in, the real pipeline at toy size, and a prop out that Cycles sees as the picture does."""

import json
import os

import bmesh
import bpy
import numpy as np
import pytest
from extension import (
    add_image_empty,
    connect,
    generate,
    meshes,
    part,
    preferences,
    press,
    runtime,
    select,
    settings,
    settle,
)
from mathutils import Vector

ORANGE, GREEN, BLUE = (225, 110, 40), (40, 180, 70), (50, 80, 220)


@pytest.fixture
def toy():
    preferences().address = os.environ["TOY_ADDRESS"]
    connect()
    yield
    preferences().address = ""


def render(position, target, size, file):
    """Under an even white sky, a matte surface shows its own colour."""
    scene = bpy.context.scene
    scene.camera = camera = bpy.data.objects.new("Camera", bpy.data.cameras.new("Camera"))
    scene.collection.objects.link(camera)
    camera.location, camera.data.angle = position, np.radians(33.8)
    camera.rotation_euler = (target - position).to_track_quat("-Z", "Y").to_euler()
    scene.world = bpy.data.worlds.new("White")
    if scene.world.node_tree is None:
        scene.world.use_nodes = True
    scene.world.node_tree.nodes["Background"].inputs["Color"].default_value = (1, 1, 1, 1)
    scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising = "CYCLES", 8, False
    scene.render.resolution_x = scene.render.resolution_y = size
    scene.render.film_transparent, scene.render.filepath = True, str(file)
    scene.view_settings.view_transform = "Standard"
    bpy.ops.render.render(write_still=True)
    return part("thumbnails").file_pixels(file.read_bytes())


def overlap(first, second):
    return (first & second).sum() / (first | second).sum()


def test_a_prop_lines_up_with_its_picture(toy, pictures, tmp_path):
    bpy.ops.orbitmesh.add_orbit()
    curve = settings().path
    curve.location, curve.rotation_euler.z, curve.scale = (4, -1, 2), 2.0, (-1.5, 1.5, 1.5)
    add_image_empty(bpy.data.images.load(str(pictures / "known.png")))
    settings().triangles, settings().texture_size = 2000, "256"
    settings().origin = "orbit"
    entry = settle(generate())
    assert (entry.job.state, entry.error, entry.job.error) == ("done", "", "")

    (prop,) = meshes()
    shape = bmesh.new()
    shape.from_mesh(prop.data)
    assert all(edge.is_contiguous for edge in shape.edges) and shape.calc_volume(signed=True) > 0
    assert all(face.smooth for face in shape.faces) and len(shape.faces) <= 2000
    assert not prop.data.validate()
    surface = next(node for node in prop.active_material.node_tree.nodes if node.type == "BSDF_PRINCIPLED")
    decode = surface.inputs["Normal"].links[0].from_node
    bumps = decode.inputs["Color"].links[0].from_node.image
    assert decode.space == "TANGENT" and bumps.colorspace_settings.is_data

    client = runtime().backend.client
    cutout = part("thumbnails").file_pixels(client.wait(client.download(entry.id, entry.job.cutout), 60))
    surface.inputs["Specular IOR Level"].default_value = 0
    start = curve.matrix_world @ curve.data.splines[0].bezier_points[0].co
    seen = render(start, Vector((4, -1, 2)), len(cutout), tmp_path / "seen.png")
    wanted, covered = cutout[..., 3] > 0.5, seen[..., 3] > 0.5
    assert overlap(covered, wanted) > 0.93
    assert overlap(covered[:, ::-1], wanted) < 0.8
    for colour in (ORANGE, GREEN, BLUE):
        patch = wanted & covered & (np.abs(255 * cutout[..., :3] - colour).max(-1) < 4)
        assert patch.sum() > 50
        np.testing.assert_allclose(np.median(255 * seen[patch, :3], axis=0), colour, atol=20)


def test_from_a_cutout_through_mended_views_to_an_update_and_my_own_mesh(toy, pictures):
    bpy.ops.orbitmesh.open_picture(filepath=str(pictures / "known.png"))
    settings().triangles, settings().texture_size, settings().use_height = 2000, "256", True
    press("mend_cutout")
    drawn = press("generate", views_only=True)
    bpy.ops.orbitmesh.look(job=drawn.id)
    settle(drawn)
    redrawn = press("redraw", job=drawn.id)
    assert (redrawn.error, redrawn.job.error) == ("", "")
    bpy.ops.orbitmesh.skip_view()
    assert press("build", job=redrawn.id).job.skipped == (10,)
    (prop,) = meshes()
    prop.location, prop.rotation_euler.z, size = (3, 0, 1), 1, np.array(prop.dimensions)
    select(prop)

    settings().triangles = 800
    assert press("update").remark == "" and meshes() == [prop] and 400 < len(prop.data.polygons) <= 800
    bpy.context.view_layer.update()
    np.testing.assert_allclose(prop.dimensions, size, rtol=0.03)
    press("dense_surface")
    dense = bpy.data.objects["known (dense)"]
    assert len(dense.data.polygons) > 2000
    assert max((dense.closest_point_on_mesh(each.co)[1] - each.co).length for each in prop.data.vertices) < 0.02

    mine = bpy.data.objects.new("Mine", bpy.data.meshes.new("Mine"))
    points = [prop.matrix_world @ vertex.co for vertex in prop.data.vertices]
    mine.data.from_pydata(points, [], [polygon.vertices for polygon in prop.data.polygons])
    bpy.context.collection.objects.link(mine)
    select(dense, mine)
    baked = press("bake_onto")
    assert (baked.error, baked.job.error) == ("", "")
    assert np.median(np.abs(face_colours(mine) - face_colours(prop))) < 4 < face_colours(prop).std(0).min()
    mine.location.x += 0.5
    assert "does not lie on" in press("bake_onto").job.error


def test_a_cutout_keeps_the_pictures_colours_for_restore_to_bring_back(toy, pictures):
    bpy.ops.orbitmesh.open_picture(filepath=str(pictures / "turned 1.jpg"))
    photo = part("images").pixels(settings().image)
    press("mend_cutout")
    cutout = part("images").pixels(settings().image)
    hidden = cutout[..., 3] == 0
    assert 0.2 < hidden.mean() < 1 and np.abs(cutout - photo)[hidden, :3].mean() < 0.01


def face_colours(obj):
    texels = 255 * part("images").pixels(part("materials").texture_nodes(obj.active_material)["albedo"].image)
    uvs = np.reshape([corner.vector for corner in obj.data.uv_layers[0].uv], (-1, 3, 2)).mean(1)
    columns, rows = (uvs * len(texels)).astype(int).T
    return texels[rows, columns, :3]


def test_each_unusable_file_gets_the_message_that_names_its_fault(toy, pictures):
    messages = json.loads((pictures / "faults" / "messages.json").read_bytes())
    bpy.ops.orbitmesh.queue_folder(directory=str(pictures / "faults"))
    for entry in runtime().jobs.awaited():
        assert messages.pop(entry.name) in (settle(entry).error or entry.job.error)
    assert not messages and not meshes()

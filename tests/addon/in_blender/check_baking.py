"""Update, Bake onto My Mesh and the dense surface. The light pipeline's crate is a box of 1 by 2 by 3."""

import bpy
import numpy as np
import pytest
from drawn_panel import shown
from extension import add_crate, corners, meshes, names, open_entry, part, press, pump, select, settings, settle
from mathutils import Matrix

pytestmark = pytest.mark.usefixtures("light")


def albedo(obj):
    return part("materials").texture_nodes(obj.active_material)["albedo"].image


def faces_outward(obj):
    middle = np.mean([vertex.co for vertex in obj.data.vertices], axis=0)
    normals = [(polygon, obj.data.corner_normals[polygon.loop_start].vector) for polygon in obj.data.polygons]
    return all((np.array(each.center) - middle) @ each.normal > 0 < each.normal @ normal for each, normal in normals)


@pytest.fixture
def crate():
    crate = add_crate(lods=1)
    crate.name, crate.parent = "Crate", bpy.data.objects.new("Shelf", None)
    bpy.context.collection.objects.link(crate.parent)
    crate.parent.location.z, crate.location.x, crate.rotation_euler.z, crate.scale = 5, 2, 0.7, (2, 2, 2)
    select(crate)
    return crate


def add_box(crate, mirrored=False):
    """The artist's own mesh on the crate, with a transform of its own."""
    in_scene = corners(crate)
    box = bpy.data.objects.new("Mine", bpy.data.meshes.new("Mine"))
    box.matrix_world = Matrix.LocRotScale((1, 1, 1), None, (-3 if mirrored else 3, 1, 1))
    local = np.array(box.matrix_world.inverted()) @ np.column_stack([in_scene, np.ones(8)]).T
    polygons = [polygon.vertices[:][:: -1 if mirrored else 1] for polygon in crate.data.polygons]
    box.data.from_pydata(local.T[:, :3].tolist(), [], polygons)
    bpy.context.collection.objects.link(box)
    select(box, crate)
    return box


def test_update_changes_the_prop_where_it_stands_and_one_undo_takes_it_back(crate):
    before, matrix = corners(crate), crate.matrix_world.copy()
    crate.modifiers.new("Bevel", "BEVEL")
    crate.active_material.node_tree.nodes.new("ShaderNodeGamma").name = "Mine"
    settings().triangles, settings().lods, settings().collision, settings().texture_size = 800, 2, 0, "512"
    settings().use_height, settings().origin = True, "center"  # meant for the next prop
    entry = press("update")
    assert entry.job.spec.bakes and (entry.error, entry.remark) == ("", "")
    assert names() == ["Crate", "Crate_LOD2", "known_LOD1"] and bpy.context.selected_objects == [crate]
    assert (crate.matrix_world, crate.parent.name, len(crate.modifiers)) == (matrix, "Shelf", 1)
    np.testing.assert_allclose(corners(crate), before, atol=1e-4)
    assert (crate["orbitmesh"]["triangles"], crate["orbitmesh"]["job"]) == (800, entry.id)
    assert albedo(crate).size[0] == 16 and "Mine" in crate.active_material.node_tree.nodes
    assert [material.name for material in bpy.data.materials] == ["known"] and albedo(crate).name == "known_albedo"
    assert len(bpy.data.meshes) == 3 and len(bpy.data.images) == 6 and not albedo(crate).packed_file
    assert all(level.active_material == crate.active_material for level in crate.children)
    bpy.ops.ed.undo()
    assert len(names()) == 4 and albedo(bpy.data.objects["Crate"]).size[0] == 8


@pytest.mark.parametrize("action", ["edit mode", "apply", "origin", "reopen", "first job deleted"])
def test_what_is_no_edit_does_not_stop_an_update(action, crate, tmp_path):
    before = corners(crate)
    if action == "edit mode":
        bpy.ops.object.mode_set(mode="EDIT")
        bpy.ops.mesh.select_all(action="INVERT")
        bpy.ops.object.mode_set(mode="OBJECT")
    elif action == "apply":
        bpy.ops.object.transform_apply()
    elif action == "origin":
        bpy.ops.object.origin_set(type="ORIGIN_CURSOR")
    elif action == "reopen":
        bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
        bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "scene.blend"))
    else:
        first = open_entry()
        press("update")
        bpy.ops.orbitmesh.delete(job=first.id)
    settings().lods = 2
    for _ in range(2):
        entry = press("update")
        assert (entry.error, entry.remark) == ("", "")
        for obj in part("props").levels(bpy.data.objects["Crate"]):
            np.testing.assert_allclose(corners(obj), before, atol=1e-3)
            assert faces_outward(obj)


def edit(crate, kind):
    if kind == "vertex":
        crate.data.vertices[3].co.x += 0.001
    elif kind == "uv":
        crate.data.uv_layers[0].uv[0].vector.x += 0.01
    elif kind == "normals":
        crate.data.normals_split_custom_set([(0, 0.6, 0.8)] * 24)
    elif kind == "colours":
        crate.data.color_attributes.new("Dirt", "BYTE_COLOR", "POINT")
    elif kind == "weights":
        crate.vertex_groups.new()
    elif kind == "decal":
        crate.active_material.node_tree.nodes.new("ShaderNodeTexImage").image = bpy.data.images.new("Decal", 2, 2)
    else:
        albedo(crate).pixels[0] = 1
        if kind == "saved paint":
            albedo(crate).save()


@pytest.mark.parametrize("kind", ["vertex", "uv", "normals", "colours", "weights", "decal", "paint", "saved paint"])
def test_an_edit_is_never_replaced_even_if_made_while_the_job_runs(kind, crate):
    bpy.ops.orbitmesh.update()
    edit(crate, kind)
    mesh, image, pixels = crate.data, albedo(crate), albedo(crate).pixels[:]
    entry = settle(open_entry())
    assert "Crate stays as it is" in entry.remark and "Crate.001 has arrived beside it" in shown()
    assert (crate.data, albedo(crate), image.pixels[:]) == (mesh, image, pixels)
    assert len(part("props").levels(bpy.data.objects["Crate.001"])) == 2


def test_edited_parts_and_copies_keep_what_they_have(crate):
    level, hull, _ = (bpy.data.objects[name] for name in names()[1:])
    level.data.vertices[0].co.z -= 0.1
    hull.data.vertices[0].co.z -= 0.1
    copy, kept = crate.copy(), (crate.data, albedo(crate), level.data, hull.data)
    bpy.context.collection.objects.link(copy)
    select(crate)
    settings().collision = 0
    assert "known_LOD1, known_collision_00" in press("update").remark
    assert (copy.data, albedo(copy), level.data, hull.data) == kept and albedo(level) == kept[1] != albedo(crate)
    assert names() == ["Crate", "Crate.001", "known_LOD1", "known_collision_00"]


def test_an_update_waits_for_object_mode_and_outlasts_its_prop(crate):
    bpy.ops.orbitmesh.update()
    bpy.ops.object.mode_set(mode="EDIT")
    pump(lambda: open_entry().waiting == "Waiting for Object Mode", 60)
    bpy.ops.object.mode_set(mode="OBJECT")
    bpy.data.batch_remove(meshes())
    settle(open_entry())
    assert "known" in names()


def test_a_master_that_is_gone_is_named(crate):
    bpy.ops.orbitmesh.delete(job=open_entry().id)
    assert "is not on this backend" in press("update").error and len(names()) == 4


@pytest.mark.parametrize("mirrored", [False, True])
def test_my_mesh_gets_uvs_textures_and_parts_and_is_never_updated_over(mirrored, crate):
    box = add_box(crate, mirrored)
    box.data.materials.append(bpy.data.materials.new("Clay"))
    before, mesh = corners(box), box.data
    assert "Bake onto Mine" in shown()
    entry = press("bake_onto")
    assert entry.error == "" and "Clay" in entry.remark and bpy.data.materials["Clay"].use_fake_user
    assert box.data == mesh and (corners(box) == before).all() and albedo(box) != albedo(crate)
    # The light pipeline's UVs are each corner's x and y in the cameras' frame.
    in_cameras = np.float32([(x, y) for x in (0, 1) for y in (0, 2) for _ in (0, 3)])
    wanted = in_cameras[[loop.vertex_index for loop in mesh.loops]]
    np.testing.assert_allclose([corner.vector for corner in mesh.uv_layers[0].uv], wanted, atol=1e-3)
    _, level = part("props").levels(box)
    np.testing.assert_allclose(corners(level), before, atol=1e-3)
    assert faces_outward(level)
    select(box)
    assert "Mine stays as it is" in press("update").remark


def test_an_edited_prop_keeps_its_uvs_and_its_painted_material_is_kept(crate):
    for kind in ("vertex", "uv", "paint"):
        edit(crate, kind)
    uvs, painted = [corner.vector[:] for corner in crate.data.uv_layers[0].uv], albedo(crate)
    assert press("bake_onto").error == ""
    assert [corner.vector[:] for corner in crate.data.uv_layers[0].uv] == uvs and albedo(crate) != painted
    assert painted.pixels[0] == 1 and bpy.data.materials["known"].use_fake_user
    count = len(bpy.data.materials)
    assert press("bake_onto").remark == "" and len(bpy.data.materials) == count


def test_a_mesh_that_cannot_take_the_bake_is_left_alone(crate):
    box = add_box(crate)
    box.modifiers.new("Smooth", "SUBSURF")
    with pytest.raises(RuntimeError, match="no UVs, and modifiers"):
        bpy.ops.orbitmesh.bake_onto()
    box.modifiers.clear()
    bpy.ops.orbitmesh.bake_onto()
    box.data.uv_layers.new()
    assert "changed during the bake" in settle(open_entry()).error and not box.data.materials


def test_the_dense_surface_lies_on_the_prop_and_can_be_baked_from(crate):
    press("dense_surface")
    dense = bpy.data.objects["Crate (dense)"]
    np.testing.assert_allclose(corners(dense), corners(crate), atol=1e-4)
    box = add_box(crate)
    bpy.data.batch_remove([crate, *crate.children])
    select(dense)
    assert not bpy.ops.orbitmesh.export.poll() and not bpy.ops.orbitmesh.bake_onto.poll()
    select(box, dense)
    assert press("bake_onto").error == "" and albedo(box)

# mypy: disable-error-code="arg-type, attr-defined, call-arg, index, operator, return-value, union-attr"
"""The object that stands in for a prop while it is made, and how it keeps out of the undo history.

Only its first appearance is an undo step, which any new data must be. Later shapes are written into the same mesh and
image. Once the prop has taken its place, an undo that would bring it back removes it instead.
"""

import bpy
from bpy.app.handlers import persistent
from mathutils import Matrix

from . import materials

PREVIEW = "orbitmesh_preview"  # on the object: its job, and the transform that we gave it; also marks its material

# By session_uid, which an object keeps through undo.
_superseded: set[int] = set()
_edited: set[int] = set()  # Edit Mode's own undo steps need their object


def find(scene: bpy.types.Scene, job_id: str) -> bpy.types.Object | None:
    """Looked up afresh each time, because undo frees the objects that Python holds."""
    for obj in scene.objects:
        if PREVIEW in obj and obj[PREVIEW]["job"] == job_id and obj.type == "MESH":
            return obj
    return None


def add(scene: bpy.types.Scene, job_id: str, name: str, albedo: bytes) -> bpy.types.Object:
    """A preview with an empty mesh."""
    obj = bpy.data.objects.new(name, bpy.data.meshes.new(name))
    material = materials.new_material(name, {"albedo": albedo})
    material[PREVIEW] = materials.texture_nodes(material)["albedo"].image[PREVIEW] = True
    obj.data.materials.append(material)
    obj[PREVIEW] = {"job": job_id, "matrix": [list(row) for row in obj.matrix_basis]}
    scene.collection.objects.link(obj)
    return obj


def repaint(preview: bpy.types.Object, albedo: bytes) -> None:
    for image in _own_images(_own_materials(preview.data)):
        image.pack(data=albedo, data_len=len(albedo))
        image.buffers_free()
        image.update_tag()


def move(preview: bpy.types.Object, matrix: Matrix) -> None:
    """Puts it at `matrix`, plus however far the artist has moved it."""
    preview.matrix_basis = preview.matrix_basis @ Matrix(preview[PREVIEW]["matrix"]).inverted() @ matrix
    preview[PREVIEW]["matrix"] = [list(row) for row in matrix]


def supersede(preview: bpy.types.Object, mesh: bpy.types.Mesh) -> bpy.types.Object:
    """An object with this mesh, and the preview's place, collections, children and selection.

    It must be a new object, or redo would see no change in the collections from which we remove the preview.
    """
    obj = preview.copy()
    obj.data = mesh
    del obj[PREVIEW]
    preview.user_remap(obj)
    _superseded.add(preview.session_uid)
    _remove(preview)
    return obj


def _own_materials(mesh: bpy.types.Mesh) -> set[bpy.types.Material]:
    return {material for material in mesh.materials if material and PREVIEW in material}


def _own_images(own: set[bpy.types.Material]) -> set[bpy.types.Image]:
    return {node.image for material in own for node in materials.image_nodes(material) if PREVIEW in node.image}


def _remove(preview: bpy.types.Object) -> None:
    """With its data, except what the artist has used elsewhere or added."""
    mesh, own = preview.data, _own_materials(preview.data)
    owned = {"meshes": {mesh}, "materials": own, "images": _own_images(own)}
    bpy.data.objects.remove(preview)
    for kind, blocks in owned.items():
        for block in blocks:
            if not block.users:
                getattr(bpy.data, kind).remove(block)


@persistent
def _on_undo(*_: object) -> None:
    stale = _superseded - _edited
    for obj in [obj for obj in bpy.data.objects if obj.session_uid in stale and not obj.children]:
        _remove(obj)


@persistent
def _on_update(_: bpy.types.Scene, depsgraph: bpy.types.Depsgraph) -> None:
    if bpy.context.mode != "OBJECT":
        changed = (update.id.original for update in depsgraph.updates if isinstance(update.id, bpy.types.Object))
        _edited.update(obj.session_uid for obj in changed if PREVIEW in obj and obj.mode != "OBJECT")


HANDLERS = {"undo_post": _on_undo, "redo_post": _on_undo, "depsgraph_update_post": _on_update}

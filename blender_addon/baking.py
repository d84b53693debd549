# mypy: disable-error-code="arg-type, assignment, attr-defined, call-arg, index, operator, return-value, union-attr"
"""What is baked from a prop's master, and how it arrives. Nothing that the artist has edited is replaced.

Each result is taken back to the cameras' frame, and from there to where the prop in the scene has that frame.
"""

import bpy
import numpy as np
from mathutils import Matrix

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Job
from orbitmesh_protocol.prop import Hull, Prop

from . import materials, mesh_import, meshes, own_mesh, props, stamps
from .mesh_import import Levels, NewProp

SETTINGS = ("triangles", "topology", "texture_size", "lods", "collision")  # those that a bake takes from the panel
_BESIDE_WIDTHS = 1.25


def edits(prop: bpy.types.Object) -> str:
    """Why an update may not replace this prop, or "". New triangles have new UVs, on which paint would be misplaced."""
    if stamps.is_edited(prop):
        return "its mesh has been edited"
    return "its textures have been edited" if any(map(stamps.is_painted, _materials(prop))) else ""


class _FromMaster(NewProp):
    """Is meant for one object, which it finds again by the id that outlasts undo and renaming."""

    shows_previews = False

    def __init__(self, obj: bpy.types.Object, source: bpy.types.Object) -> None:
        self.uid = obj.session_uid
        self.record = props.record_of(source).to_dict()

    def find(self, scene: bpy.types.Scene) -> bpy.types.Object | None:
        return next((obj for obj in scene.objects if obj.session_uid == self.uid and obj.type == "MESH"), None)

    def replaced(self, scene: bpy.types.Scene, job: Job) -> list[bpy.types.Object]:
        return [obj, *obj.children] if (obj := self.find(scene)) else []

    def new_record(self, job: Job) -> dict:
        return self.record | {"job": job.id} | {name: getattr(job.spec.mesh_options, name) for name in SETTINGS}


class Update(_FromMaster):
    def land(self, scene: bpy.types.Scene, job: Job, levels: Levels) -> str | None:
        obj, prop = self.find(scene), levels.props[0]
        if obj is None or stamps.PLACEMENT not in obj:
            return super().land(scene, job, levels)
        if reason := edits(obj):
            beside = Matrix.Translation((_BESIDE_WIDTHS * np.ptp(np.array(obj.bound_box)[:, 0]), 0, 0))
            new = mesh_import.add_object(obj.name, obj.matrix_world @ beside, obj.users_collection)
            mesh_import.furnish(scene, new, levels, stamps.placement(obj) @ np.linalg.inv(prop.placement))
            remark, obj = f"{obj.name} stays as it is, because {reason}. {new.name} has arrived beside it.", new
        else:
            old = obj.active_material
            material = _renewed(old, obj.name, levels.maps[0])
            _reshape(obj, prop, stamps.placement(obj), prop, material)
            remark = _renew_parts(scene, obj, levels, old, material)
            _finish_material(old, material)
        obj[props.RECORD] = self.new_record(job)
        bpy.ops.ed.undo_push(message=f"Update {obj.name}")
        return remark


class Onto(_FromMaster):
    """Textures for the artist's mesh, which thereby becomes a prop."""

    def __init__(self, obj: bpy.types.Object, source: bpy.types.Object) -> None:
        super().__init__(obj, source)
        to_scene = np.array(source.matrix_world) @ stamps.placement(source)
        self.to_local = np.array(obj.matrix_world.inverted_safe()) @ to_scene
        self.to_cameras = np.linalg.pinv(self.to_local)
        self.layout = own_mesh.layout(obj.data)

    def land(self, scene: bpy.types.Scene, job: Job, levels: Levels) -> str | None:
        obj = self.find(scene)
        if obj is None or own_mesh.layout(obj.data) != self.layout:
            raise OrbitmeshError("The mesh's faces or UVs changed during the bake, so it was left alone. Bake again.")
        if not obj.data.uv_layers:
            own_mesh.take_uvs(obj.data, levels.props[0], self.to_cameras)
        old, others = obj.active_material, _materials(obj)
        is_ours = others == [old] and bool(materials.image_nodes(old)) and not stamps.is_painted(old)
        material = _renewed(old if is_ours else None, obj.name, levels.maps[0])
        kept = [] if is_ours else others
        for each in kept:
            each.use_fake_user = True
        if not obj.material_slots:
            obj.data.materials.append(None)
        for slot in obj.material_slots:
            slot.material = material
        stamps.stamp(obj, self.to_local, ours=not stamps.is_edited(obj))
        remarks = [_renew_parts(scene, obj, levels, old, material)]
        _finish_material(old if is_ours else None, material)
        record = self.new_record(job)
        obj[props.RECORD] = {name: value for name, value in record.items() if name not in ("triangles", "topology")}
        bpy.ops.ed.undo_push(message=f"Bake onto {obj.name}")
        if kept:
            remarks.append(f"What it had before is kept among the materials: {', '.join(each.name for each in kept)}.")
        return " ".join(filter(None, remarks))


class DenseSurface(_FromMaster):
    """Lies on the prop, to be modelled over."""

    def land(self, scene: bpy.types.Scene, job: Job, levels: Levels) -> str | None:
        obj, surface = self.find(scene), levels.props[0]
        if obj is None or stamps.PLACEMENT not in obj:
            raise OrbitmeshError("The prop has been deleted, so its dense surface has nowhere to go.")
        dense = mesh_import.add_object(f"{obj.name} (dense)", obj.matrix_world, obj.users_collection)
        to_local = stamps.placement(obj)
        meshes.fill(dense.data, surface, to_local @ np.linalg.inv(surface.placement))
        dense.data.materials.append(material := mesh_import.new_material(dense.name, levels.maps[0]))
        mesh_import.store_textures(material)
        stamps.stamp(dense, to_local, ours=False)
        dense.hide_render, dense[props.DENSE] = True, self.record | {"job": job.id}
        bpy.ops.ed.undo_push(message=f"Add {dense.name}")
        return f"It lies on {obj.name}. Hide that to see it."


def _materials(obj: bpy.types.Object) -> list[bpy.types.Material]:
    return list(dict.fromkeys(slot.material for slot in obj.material_slots if slot.material))


def _renewed(old: bpy.types.Material | None, name: str, maps: dict[str, bytes]) -> bpy.types.Material:
    """The material with new maps, and the artist's nodes as they were. It is a copy, as other props may share it."""
    if old is None:
        return mesh_import.new_material(name, maps)
    if not materials.image_nodes(old):
        return old
    material, fresh = old.copy(), {}
    for node in materials.image_nodes(material):
        if (role := stamps.role(node.image)) in maps:
            if role not in fresh:
                fresh[role] = materials.new_image(name, role, maps[role])
                stamps.stamp_image(fresh[role], role)
            node.image = fresh[role]
    return material


def _finish_material(old: bpy.types.Material | None, material: bpy.types.Material) -> None:
    """Hands on the names of what nothing uses any more, and stores the new textures under them."""
    if old and not old.users:
        name, old_images = old.name, {node.image for node in materials.image_nodes(old)}
        bpy.data.materials.remove(old)
        # Blender 4.2 miscounts the users of a copied material's images.
        users = bpy.data.user_map(subset=old_images)
        bpy.data.batch_remove([image for image in old_images if not users[image] and not image.use_fake_user])
        material.name = name
    mesh_import.store_textures(material)


def _reshape(
    obj: bpy.types.Object, shape: Prop | Hull, to_local: np.ndarray, prop: Prop, material: bpy.types.Material
) -> None:
    """Gives the object a new mesh of `shape`, which is `prop` or a part of it. Linked copies keep the old mesh."""
    old, name, matrix = obj.data, obj.data.name, to_local @ np.linalg.inv(prop.placement)
    obj.data = mesh = bpy.data.meshes.new(name)
    if isinstance(shape, Hull):
        meshes.fill_hull(mesh, shape, matrix)
    else:
        meshes.fill(mesh, shape, matrix).materials.append(material)
    stamps.stamp(obj, to_local)
    if not old.users:
        bpy.data.meshes.remove(old)
        mesh.name = name


def _renew_parts(
    scene: bpy.types.Scene,
    obj: bpy.types.Object,
    levels: Levels,
    old: bpy.types.Material | None,
    material: bpy.types.Material,
) -> str | None:
    """Replaces, adds and removes levels of detail and hulls, except those that the artist has edited or made."""
    prop, kept = levels.props[0], []
    for parts, wanted, add in (
        (props.numbered_levels(obj), dict(enumerate(levels.props[1:], 1)), mesh_import.add_level),
        (props.numbered_hulls(obj), dict(enumerate(prop.hulls)), mesh_import.add_hull),
    ):
        for number in sorted(parts.keys() | wanted.keys()):
            part = parts.get(number)
            if part and (stamps.is_edited(part) or part.children or set(_materials(part)) - {old}):
                kept.append(part.name)
            elif number in wanted:
                _reshape(part or add(scene, obj, number), wanted[number], stamps.placement(part or obj), prop, material)
            else:
                bpy.data.batch_remove([part, part.data] if part.data.users == 1 else [part])
    return f"Your own or edited parts stay as they are: {', '.join(kept)}." if kept else None

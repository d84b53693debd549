# mypy: disable-error-code="arg-type, attr-defined, index, operator, override, union-attr, valid-type"
"""Bakes again from the master that the backend keeps with a prop's job."""

from dataclasses import fields, replace

import bpy

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import MeshOptions

from .. import baking, own_mesh, props, stamps
from ..arrival import Arrival
from ..timer import runtime
from .base import BackendButton, Context, current_jobs, show_job


def _options(context: Context, source: bpy.types.Object) -> MeshOptions:
    """Those that made the prop, with the panel's for its mesh and textures."""
    record, panel = props.record_of(source), context.scene.orbitmesh.mesh_options()
    if stamps.PLACEMENT not in source:
        raise OrbitmeshError(f"{source.name} was made before backends kept masters. Press Build Again on its job.")
    made = {field.name: record[field.name] for field in fields(MeshOptions) if field.name in record}
    return MeshOptions(**made | {name: getattr(panel, name) for name in baking.SETTINGS})


def _check_local(obj: bpy.types.Object) -> None:
    if obj.library or obj.data.library:
        raise OrbitmeshError(f"{obj.name} is linked from another file. Make it local first, or change it there.")


def _queue(context: Context, source: bpy.types.Object, arrival: Arrival, **spec: object) -> None:
    record = props.record_of(source)
    earlier = runtime().entry(record["job"])
    note = earlier.job.spec.note if earlier and earlier.job else ""
    jobs = current_jobs()
    show_job(context, jobs.add(record["picture"], context.scene, arrival, master_of=record["job"], note=note, **spec))


class _PropButton(BackendButton):
    @classmethod
    def poll(cls, context: Context) -> bool:
        if context.mode != "OBJECT" or not props.selected(context):
            cls.poll_message_set("Select a prop, in Object Mode")
            return False
        return super().poll(context)


class Update(_PropButton):
    """Bake the selected props again with these settings, where they stand. What you have edited is never replaced"""

    bl_idname, bl_label, bl_options = "orbitmesh.update", "Update", {"UNDO"}

    def invoke(self, context: Context, event: bpy.types.Event) -> set:
        for prop in props.selected(context):
            if stamps.PLACEMENT in prop and (reason := baking.edits(prop)):
                title, message = f"{prop.name} will stay as it is: {reason}", "The update will arrive beside it."
                return context.window_manager.invoke_confirm(self, event, title=title, message=message)
        return self.execute(context)

    def run(self, context: Context) -> None:
        for prop, options in [(prop, _options(context, prop)) for prop in props.selected(context)]:
            _check_local(prop)
            _queue(context, prop, baking.Update(prop, prop), mesh_options=options)


class DenseSurface(_PropButton):
    """Add the full surface that the prop was reduced from, to retopologise over"""

    bl_idname, bl_label, bl_options = "orbitmesh.dense_surface", "Add Dense Surface", {"UNDO"}

    def run(self, context: Context) -> None:
        for prop, options in [(prop, _options(context, prop)) for prop in props.selected(context)]:
            options = replace(options, lods=0, collision=0)
            _queue(context, prop, baking.DenseSurface(prop, prop), mesh_options=options, dense=True)


def target_and_source(context: Context) -> tuple[bpy.types.Object, bpy.types.Object] | None:
    """One prop, or a mesh and the prop or dense surface that it lies on. Of two props, the active one is the mesh."""
    chosen = [obj for obj in context.view_layer.objects.selected if obj.type == "MESH"]
    if len(chosen) not in (1, 2):
        return None
    chosen.sort(key=lambda obj: (props.DENSE in obj, props.is_prop(obj), obj != context.view_layer.objects.active))
    target, source = chosen[0], chosen[-1]
    return (target, source) if props.record_of(source) and props.DENSE not in target else None


class BakeOnto(BackendButton):
    """Bake all the textures onto a prop that you have edited, or onto your own mesh if it is selected with the prop"""

    bl_idname, bl_label, bl_options = "orbitmesh.bake_onto", "Bake onto My Mesh", {"UNDO"}

    @classmethod
    def poll(cls, context: Context) -> bool:
        if context.mode != "OBJECT" or not target_and_source(context):
            cls.poll_message_set("In Object Mode, select one prop, or your mesh and the prop that it lies on")
            return False
        return super().poll(context)

    def run(self, context: Context) -> None:
        target, source = target_and_source(context)  # type: ignore[misc]
        _check_local(target)
        options = replace(_options(context, source), origin="orbit", height=None)
        depsgraph = context.evaluated_depsgraph_get()
        arrival = baking.Onto(target, source)
        mesh = own_mesh.read(target, depsgraph, arrival.to_cameras)
        _queue(context, source, arrival, mesh_options=options, onto=mesh.to_bytes())


CLASSES = (Update, DenseSurface, BakeOnto)

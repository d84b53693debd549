"""Without a window Blender draws no panel, so these draw into a layout that checks each call against Blender's API."""

from operator import attrgetter
from types import SimpleNamespace

import bpy
from extension import part


class Layout:
    def __init__(self):
        self.texts, self.icons = [], []

    def __getattr__(self, name):
        parameters = bpy.types.UILayout.bl_rna.functions[name].parameters

        def call(*values, **named):
            named |= dict(zip(parameters.keys(), values, strict=False))
            assert set(named) <= set(parameters.keys())
            assert "icon" not in named or named["icon"] in parameters["icon"].enum_items
            label = ""
            if "operator" in named:
                label = attrgetter(named["operator"])(bpy.ops).get_rna_type().name
            elif "data" in named:
                label = named["data"].bl_rna.properties[named["property"]].name
            self.texts.append(named.get("text") or label)
            if "icon_value" in named:
                self.icons.append(named["icon_value"])
            return (self, self) if name == "panel" else self

        return call


def drawn():
    layout = Layout()
    for panel in part("panel").CLASSES:
        if not hasattr(panel, "poll") or panel.poll(bpy.context):
            panel.draw(SimpleNamespace(layout=layout), bpy.context)
    return layout


def shown():
    return " ".join(" ".join(drawn().texts).split())

# mypy: disable-error-code="arg-type, attr-defined, index, union-attr"
"""Shows the open views in the viewport, each behind its camera. Nothing is added to the scene."""

from dataclasses import dataclass

import bpy
import gpu
import numpy as np
from gpu_extras.batch import batch_for_shader

from orbitmesh_protocol.placement import transformed

from .. import drawing
from . import looking

# In the cameras' frame, where they stand 2 from the centre.
_CAMERA_DEPTH, _CARD_GAP, _CARD_HALF, _BACKDROP_DEPTH = 0.25, 0.06, 0.29, 3.0
_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
_PAPER = (0.55, 0.55, 0.55, 1.0)
COLOURS = drawing.COLOURS | {"suspect": (1.0, 0.12, 0.08, 1.0), "skipped": (0.2, 0.2, 0.2, 1.0), "chosen": (1.0,) * 4}

_handlers: list = []


@dataclass(frozen=True)
class Card:
    view: int
    kind: str  # a key of COLOURS
    pose: np.ndarray  # [4, 4], its camera's in the scene
    corners: np.ndarray  # [4, 3], from the picture's bottom left, counter-clockwise


def cards(views: looking.OpenViews, through: bool) -> list[Card]:
    """Seen `through` the chosen camera there is only its own, which fills the frame behind the prop."""
    received, job, skipped = views.folder.received, views.job, views.folder.skipped()
    own = {*job.references, *views.folder.saved_over(), views.folder.count - 1}
    half, depth = _CARD_HALF, _CARD_GAP
    if through:
        half, depth = _BACKDROP_DEPTH * np.tan(np.radians(received.fov_deg) / 2), -_BACKDROP_DEPTH
    square, poses = np.column_stack([half * _SQUARE, np.full(4, depth)]), views.to_scene() @ received.camera_to_world

    def kind(view: int) -> str:
        marks = {"skipped": skipped, "picture": own, "suspect": job.suspects}
        return next((name for name, marked in marks.items() if view in marked), "drawn")

    shown = [views.view] if through else range(len(poses))
    return [Card(view, kind(view), poses[view], transformed(square, poses[view])) for view in shown]


def _visible() -> tuple[looking.OpenViews, list[Card]] | None:
    context = bpy.context
    views = looking.current() if context.space_data.overlay.show_overlays else None
    return (views, cards(views, context.window_manager.orbitmesh.through)) if views else None


def _draw_cards() -> None:
    if not (visible := _visible()):
        return
    views, shown = visible
    images = views.images()
    gpu.state.depth_test_set("LESS_EQUAL")
    for card in shown:
        gpu.state.depth_mask_set(True)
        _draw_square(card.corners, "UNIFORM_COLOR", _PAPER)
        if (image := images.get(card.view)) and image.size[0]:
            _draw_square(card.corners, "IMAGE_COLOR", (1, 1, 1, 0.25 if card.kind == "skipped" else 1), image)
        gpu.state.depth_mask_set(False)
        is_chosen = card.view == views.view
        drawing.draw_lines("LINE_STRIP", card.corners[[0, 1, 2, 3, 0]], COLOURS[card.kind], 5.0 if is_chosen else 2.0)
        if len(shown) > 1:
            outline = drawing.camera_outlines(card.pose[None], _CAMERA_DEPTH, views.folder.received.fov_deg)
            drawing.draw_lines("LINES", outline.reshape(-1, 3), COLOURS["chosen" if is_chosen else card.kind], 1.3)
    gpu.state.depth_test_set("NONE")


def _draw_square(corners: np.ndarray, kind: str, colour: tuple, image: bpy.types.Image | None = None) -> None:
    shader, content = gpu.shader.from_builtin(kind), {"pos": corners[[0, 1, 3, 2]].tolist()}
    shader.bind()
    shader.uniform_float("color", colour)
    if image:
        shader.uniform_sampler("image", gpu.texture.from_image(image))
        content["texCoord"] = [(0, 0), (1, 0), (0, 1), (1, 1)]
    gpu.state.blend_set("ALPHA")
    batch_for_shader(shader, "TRI_STRIP", content).draw(shader)
    gpu.state.blend_set("NONE")


def _draw_numbers() -> None:
    for card in visible[1] if (visible := _visible()) else ():
        drawing.draw_label(str(card.view), card.corners[2:].mean(0), COLOURS["chosen"], 6)


def register() -> None:
    add = bpy.types.SpaceView3D.draw_handler_add
    _handlers[:] = add(_draw_cards, (), "WINDOW", "POST_VIEW"), add(_draw_numbers, (), "WINDOW", "POST_PIXEL")


def unregister() -> None:
    while _handlers:
        bpy.types.SpaceView3D.draw_handler_remove(_handlers.pop(), "WINDOW")
    looking.close()

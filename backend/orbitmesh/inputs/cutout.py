"""Takes the backdrop out of one picture: by its own alpha, by colour where that is sure, and otherwise by a model."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from orbitmesh_protocol.errors import OrbitmeshError

from ..events import Notice, Report
from .backdrop import Key, contrast_with, find_backdrop, find_white_round_crop, with_alpha
from .bites import is_pale_object
from .card import find_card
from .doubts import judge
from .picture import has_cutout, on_white, over_own_colours, shrink
from .transparency import right_side_out, without_halo

MAX_DETAIL_PX = 2048

# uint8 RGB -> the main object's uint8 alpha. Raises OrbitmeshError if the model cannot be had.
Segment = Callable[[np.ndarray, Report], np.ndarray]

_WORKING_PX = 1024
_AGREEMENT, _MOST_GROWTH = 0.9, 2  # of a view's matte by colour: the share that the model's holds, and its largest area
_ON_A_CARD = "The pale rectangle may be a card behind the object, or the object itself"
_RECTANGLE = (
    "The picture's transparency outlines a rectangle, and all of that is taken as the object. "
    "If it is only a margin round a backdrop, crop it off."
)


class Cut(NamedTuple):
    rgba: np.ndarray  # uint8, perhaps scaled down
    window: tuple[slice, slice] = np.s_[0:, 0:]  # the part of the picture that it shows


def cut_out(rgba: np.ndarray, segment: Segment | None, report: Report) -> Cut:
    """Without `segment`, BiRefNet is loaded for this one picture."""
    own_alpha = has_cutout(rgba)
    if own_alpha:
        rgba = right_side_out(rgba, report)
    small = shrink(rgba if own_alpha else rgba[..., :3], _WORKING_PX)
    card = find_card(np.ascontiguousarray(small[..., :3]), small[..., 3] > 127 if own_alpha else None)
    if card is None and own_alpha:
        return _by_alpha(rgba, report)
    rgb = on_white(rgba) if own_alpha else cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
    keyed, doubts = _by_colour(rgb, small) if card is None else _by_colour(card.extended(rgb))
    if card is not None and card.certain:
        rgb = card.extended(rgb)
    elif card is not None:
        doubts.insert(0, _ON_A_CARD)
    if keyed is not None and not doubts:
        return keyed
    doubt = ". ".join(doubts)
    report(Notice(f"{doubt}, so BiRefNet is asked to cut it out."))
    try:
        return Cut(_by_model(rgb, segment, report))
    except OrbitmeshError as error:
        remedy = "remove the background yourself, and save the picture as a PNG."
        if keyed is None:
            raise OrbitmeshError(f"{doubt}, and BiRefNet could not cut it out. {error} Or {remedy}") from error
        report(Notice(f"{error} Going by colour alone, so check the cut-out. If it is wrong, {remedy}"))
        return keyed


def is_white_on_white(view: np.ndarray) -> bool:
    """Whether so much of a generated view's object is white that its matte by colour may lack parts."""
    return has_cutout(view) and is_pale_object(contrast_with(on_white(view), np.full(3, 255)), view[..., 3] // 255)


def with_white_parts(view: np.ndarray, rgb: np.ndarray, segment: Segment, report: Report) -> np.ndarray:
    """The view matted from `rgb` by colour, and whatever more the model sees of the same object. Nothing is removed."""
    alpha = segment(rgb, report)
    seen, keyed = alpha > 127, view[..., 3] > 127
    same_object = seen[keyed].mean() > _AGREEMENT and seen.sum() < _MOST_GROWTH * keyed.sum()
    if not same_object:
        return view
    whole = with_alpha(rgb, np.maximum(alpha, view[..., 3]) / np.float32(255))
    return over_own_colours(whole, rgb)


def _by_alpha(rgba: np.ndarray, report: Report) -> Cut:
    x, y, width, height = cv2.boundingRect(rgba[..., 3])
    if not has_cutout(rgba[y : y + height, x : x + width]):  # a door seen face-on looks the same
        report(Notice(_RECTANGLE))
    window = np.s_[max(y - 1, 0) : y + height + 1, max(x - 1, 0) : x + width + 1]
    rgba = shrink(rgba[window], 2 * MAX_DETAIL_PX)
    bare = without_halo(rgba)
    if bare is None:
        return Cut(rgba, window)
    report(Notice("Left out the shadow or glow in the picture's transparency."))
    return Cut(bare, window)


def _by_colour(rgb: np.ndarray, small: np.ndarray | None = None) -> tuple[Cut | None, list[str]]:
    """The best guess, if there is one, and the doubts about it. `small` is the picture at the working size."""
    small = shrink(rgb, _WORKING_PX) if small is None else np.ascontiguousarray(small)
    backdrop = find_white_round_crop(small) or find_backdrop(small)
    if backdrop is None:
        return None, ["The picture has neither transparency nor a plain backdrop"]
    key, window = Key(small, backdrop), np.s_[0:, 0:]
    if small.shape != rgb.shape and key.object.any():
        # A small object in a large photograph is keyed again from its own pixels, so that it keeps its detail.
        x, y, width, height = cv2.boundingRect(key.mask([]))
        box = np.array([y - 8, y + height + 8, x - 8, x + width + 8]).clip(0) * max(rgb.shape) // _WORKING_PX
        window = np.s_[box[0] : box[1], box[2] : box[3]]
        rgb = rgb[window]
        key = Key(shrink(rgb, _WORKING_PX), backdrop)
    solid, doubts = judge(key)
    return Cut(_with_detail(key.rgba(solid), shrink(rgb, MAX_DETAIL_PX)), window), doubts


def _with_detail(keyed: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    """A cut-out made at a smaller size, filled with the larger picture's pixels."""
    if keyed.shape[:2] == rgb.shape[:2]:
        return keyed
    rgba = np.array(Image.fromarray(keyed).resize(rgb.shape[1::-1], Image.Resampling.BILINEAR))
    inside = cv2.erode(rgba[..., 3], np.ones((3, 3), np.uint8)) == 255
    np.copyto(rgba[..., :3], rgb, where=inside[..., None])
    return rgba


def _by_model(rgb: np.ndarray, segment: Segment | None, report: Report) -> np.ndarray:
    from .birefnet.model import Matting  # it needs torch, which most pictures do not

    rgb = shrink(rgb, 2 * MAX_DETAIL_PX)
    alpha = (segment or Matting())(rgb, report)
    if alpha.max() < 128:
        raise OrbitmeshError("BiRefNet found no object. Try another picture.")
    return with_alpha(rgb, alpha / np.float32(255))

"""Views of one object with their cameras: what the view stage makes and the mesh stage takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, UInt8

from orbitmesh_protocol.orbit import FOV_DEG


@dataclass(frozen=True, eq=False)
class ViewSet:
    """Square, matted frames: sRGB, straight alpha, rows top-down. The last is the input view.

    Cameras are Blender's (x right, y up, looking down -z) with the principal point in the middle of the frame.
    The object lies about the origin, inside every view.
    """

    rgba: UInt8[np.ndarray, "views size size 4"]
    camera_to_world: Float[np.ndarray, "views 4 4"]
    fov_deg: float = FOV_DEG
    # The artist's own views, trusted where generated ones contradict them. The input view always is one.
    references: frozenset[int] = frozenset()
    skipped: frozenset[int] = frozenset()  # kept in the set, but left out of the mesh and its textures
    # References that exist at more than `size`, by view: square, and framed exactly as that view is.
    pictures: Mapping[int, UInt8[np.ndarray, "full full 4"]] = field(default_factory=dict)

    def is_reference(self, view: int) -> bool:
        return view in self.references or view == len(self.rgba) - 1

    def subset(self, views: Sequence[int]) -> "ViewSet":
        """These views, numbered anew in the order given."""
        return ViewSet(
            self.rgba[list(views)],
            self.camera_to_world[list(views)],
            self.fov_deg,
            frozenset(new for new, old in enumerate(views) if self.is_reference(old)),
            frozenset(new for new, old in enumerate(views) if old in self.skipped),
            {new: self.pictures[old] for new, old in enumerate(views) if old in self.pictures},
        )

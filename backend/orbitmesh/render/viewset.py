"""Views of one object with their cameras: what the view stage makes and the mesh stage takes."""

from dataclasses import dataclass

import numpy as np

from orbitmesh_protocol.orbit import FOV_DEG


@dataclass(frozen=True, eq=False)
class ViewSet:
    """Square, matted frames. The last is the input view, the only one that is trusted as it is.

    Cameras are Blender's (x right, y up, looking down -z) with the principal point in the middle of the frame.
    The object lies about the origin, inside every view.
    """

    rgba: np.ndarray  # uint8 [views, size, size, 4], sRGB, straight alpha, rows top-down
    camera_to_world: np.ndarray  # float [views, 4, 4]
    fov_deg: float = FOV_DEG

"""The one callback through which progress, previews and cancellation pass."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from orbitmesh_protocol.prop import Prop

STAGES = ("download", "load", "cutout", "views", "coarse", "fine", "asset")


@dataclass(frozen=True)
class Progress:
    """`done` of `total` units of a stage: bytes for a download, otherwise steps."""

    stage: str
    done: int
    total: int


@dataclass(frozen=True, eq=False)
class Cutout:
    """The framed picture, uint8 [size, size, 4]."""

    rgba: np.ndarray


@dataclass(frozen=True, eq=False)
class Preview:
    """The shape so far, placed as the final prop will be. It is only built if the callback calls `build`."""

    build: Callable[[], Prop]


@dataclass(frozen=True)
class Notice:
    """Something that the user should know, such as an estimated elevation or a dropped prior."""

    text: str


@dataclass(frozen=True)
class Suspects:
    """The views that agree least with the rest, worst first. Often there are none."""

    views: tuple[int, ...]


Event = Progress | Cutout | Preview | Notice | Suspects

# The callback cancels by raising. It returns True to ask for the best mesh so far, without further optimisation.
Report = Callable[[Event], bool | None]


def ignore(event: Event) -> None:
    """The callback for callers that want no events."""

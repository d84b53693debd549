"""One more picture of the object, as a user gives it."""

from dataclasses import dataclass

from orbitmesh_protocol.orbit import Place, check_place


@dataclass(frozen=True, eq=False)
class Also:
    picture: bytes  # an image file, framed in any way
    azimuth_deg: float  # from the first picture, which is at 0
    elevation_deg: float | None = None  # None is the first picture's

    def __post_init__(self) -> None:
        check_place(self.azimuth_deg, self.elevation_deg)

    @property
    def place(self) -> Place:
        return self.azimuth_deg, self.elevation_deg

    @property
    def name(self) -> str:
        return f"The picture for {self.azimuth_deg:g} degrees"

"""What a user may ask of a job, and the limits on it. The command line, the add-on and the server share these."""

from dataclasses import dataclass

from .errors import OrbitmeshError

MODELS = ("sv3d_p", "sv3d_u")
QUALITIES = ("draft", "standard", "best")
ORIGINS = ("bottom", "center", "orbit")

ELEVATION_DEG = (-85, 85)
STEPS = (1, 200)
SIZE_PX = (64, 1024)
SEED = (0, 2**31 - 1)
TRIANGLES = (500, 200_000)
TEXTURE_SIZE_PX = (64, 4096)
LODS = (0, 5)
HEIGHT_M = (0.001, 10_000)


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise OrbitmeshError(f"The {name} must be one of {', '.join(choices)}.")


def check_number(name: str, value: object, limits: tuple[float, float], whole: bool = True) -> None:
    low, high = limits
    kinds = (int,) if whole else (int, float)
    if isinstance(value, bool) or not isinstance(value, kinds) or not low <= value <= high:
        raise OrbitmeshError(f"The {name} must be a {'whole ' * whole}number from {low:,} to {high:,}.")


@dataclass(frozen=True)
class ViewOptions:
    """How a picture becomes 21 views. The orbit travels beside these."""

    model: str = "sv3d_p"
    steps: int = 50
    size: int = 576
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("model", self.model, MODELS)
        check_number("step count", self.steps, STEPS)
        check_number("view size", self.size, SIZE_PX)
        check_number("seed", self.seed, SEED)
        if self.size % 64:
            raise OrbitmeshError("The view size must be a multiple of 64.")


@dataclass(frozen=True)
class MeshOptions:
    """How views become a prop."""

    quality: str = "standard"
    triangles: int = 20_000
    texture_size: int = 1024
    lods: int = 0  # extra levels of detail, each with half the triangles of the one before
    height: float | None = None  # metres; None keeps the size that the cameras saw
    origin: str = "bottom"
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("quality", self.quality, QUALITIES)
        check_number("triangle budget", self.triangles, TRIANGLES)
        check_number("texture size", self.texture_size, TEXTURE_SIZE_PX)
        check_number("number of LODs", self.lods, LODS)
        check_choice("origin", self.origin, ORIGINS)
        check_number("seed", self.seed, SEED)
        if self.height is not None:
            check_number("height in metres", self.height, HEIGHT_M, whole=False)


def default_steps(quality: str) -> int:
    """Denoising steps when the user names none: the official 50, but fewer for a draft."""
    return 20 if quality == "draft" else ViewOptions.steps

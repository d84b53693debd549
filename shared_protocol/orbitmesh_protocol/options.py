"""What a user may ask of a job, and the limits on it. The command line, the add-on and the server share these."""

from dataclasses import dataclass

from .errors import OrbitmeshError

MODELS = ("sv3d_p", "sv3d_u")
QUALITIES = ("draft", "standard", "best")
SAMPLERS = ("dpmpp", "euler")
BASES = ("flat", "free")
ORIGINS = ("bottom", "center", "orbit")
TOPOLOGIES = ("triangles", "quads")
ENGINES = ("unity", "unreal", "godot")

ELEVATION_DEG = (-85, 85)
STEPS = (1, 200)
SIZE_PX = (64, 1024)
SIZE_MULTIPLE = 64  # the VAE and the UNet each halve a picture three times
SEED = (0, 2**31 - 1)
TRIANGLES = (500, 200_000)
TEXTURE_SIZE_PX = (64, 4096)
LODS = (0, 5)
COLLISION = (0, 32)
HEIGHT_M = (0.001, 10_000)

OFFICIAL_STEPS = 50
_FULL_STEPS = {"dpmpp": 25, "euler": OFFICIAL_STEPS}
_DRAFT_STEPS = {"dpmpp": 16, "euler": 20}


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise OrbitmeshError(f"The {name} must be one of {', '.join(choices)}.")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise OrbitmeshError(f"The {name} option must be true or false.")


def check_number(name: str, value: object, limits: tuple[float, float], whole: bool = True) -> None:
    low, high = limits
    kinds = (int,) if whole else (int, float)
    if isinstance(value, bool) or not isinstance(value, kinds) or not low <= value <= high:
        raise OrbitmeshError(f"The {name} must be a {'whole ' * whole}number from {low:,} to {high:,}.")


@dataclass(frozen=True)
class ViewOptions:
    """How a picture becomes 21 views. The orbit travels beside these."""

    model: str = "sv3d_p"
    steps: int | None = None  # None takes the sampler's own number
    size: int = 576
    seed: int = 0
    sampler: str = "dpmpp"

    def __post_init__(self) -> None:
        check_choice("model", self.model, MODELS)
        check_choice("sampler", self.sampler, SAMPLERS)
        check_number("step count", self.step_count, STEPS)
        check_number("view size", self.size, SIZE_PX)
        check_number("seed", self.seed, SEED)
        if self.size % SIZE_MULTIPLE:
            raise OrbitmeshError(f"The view size must be a multiple of {SIZE_MULTIPLE}.")

    @property
    def step_count(self) -> int:
        return default_steps(MeshOptions.quality, self.sampler) if self.steps is None else self.steps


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
    base: str = "flat"  # how an underside that no view saw ends
    symmetric: bool = False
    topology: str = "triangles"
    collision: int = 0  # at most this many convex hulls
    engine: str | None = None  # whose names and texture packing the files get
    straighten: bool = True  # squares the prop to the axes, unless the origin is "orbit"

    def __post_init__(self) -> None:
        check_choice("quality", self.quality, QUALITIES)
        check_number("triangle budget", self.triangles, TRIANGLES)
        check_number("texture size", self.texture_size, TEXTURE_SIZE_PX)
        check_number("number of LODs", self.lods, LODS)
        check_choice("origin", self.origin, ORIGINS)
        check_choice("base", self.base, BASES)
        check_flag("symmetric", self.symmetric)
        check_choice("topology", self.topology, TOPOLOGIES)
        check_number("number of collision hulls", self.collision, COLLISION)
        check_flag("straighten", self.straighten)
        if self.engine is not None:
            check_choice("engine", self.engine, ENGINES)
        check_number("seed", self.seed, SEED)
        if self.height is not None:
            check_number("height in metres", self.height, HEIGHT_M, whole=False)

    @property
    def straightens(self) -> bool:
        return self.straighten and self.origin != "orbit"


def default_steps(quality: str, sampler: str = ViewOptions.sampler) -> int:
    """Denoising steps when the user names none."""
    return (_DRAFT_STEPS if quality == "draft" else _FULL_STEPS)[sampler]

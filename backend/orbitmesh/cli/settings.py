"""From what was typed to checked job options. An option that cannot apply is refused, never ignored."""

from argparse import Namespace
from dataclasses import fields
from functools import partial
from pathlib import Path

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import ELEVATION_DEG, MeshOptions, ViewOptions, check_number, default_steps
from orbitmesh_protocol.orbit import DEFAULT_ELEVATION_DEG, KINDS, Orbit

from ..jobs.worker import MakePipeline, load_pipeline

ORBIT_FILE_BYTES = 2**20


def refuse(args: Namespace, options: tuple[str, ...], reason: str) -> None:
    for option in options:
        if getattr(args, option, None) is not None:
            raise OrbitmeshError(f"--{option.replace('_', '-')} does not apply {reason}. Leave it out.")


def pipeline_factory(args: Namespace) -> MakePipeline:
    return args.make_pipeline or partial(load_pipeline, checkpoint=args.checkpoint and args.checkpoint.absolute())


def check_place(args: Namespace) -> None:
    """A job runs in one place: here, on a server or on a cluster."""
    if args.backend is not None:
        refuse(args, ("checkpoint", "device", "ray", "hang_after"), "with --backend: the server has its own workers")
    if getattr(args, "ray", None) is not None:
        refuse(args, ("device",), "with --ray: the cluster hands out the GPUs")
    check_hang_after(args)


def check_hang_after(args: Namespace) -> None:
    if args.hang_after is not None:
        check_number("time in --hang-after", args.hang_after, (1, 10**6), whole=False)


def checkpoint_model(checkpoint: Path) -> str:
    from ..sv3d.checkpoint import Sizes, open_checkpoint

    with open_checkpoint(checkpoint) as (shapes, _):
        return Sizes.of(shapes).variant


def view_settings(args: Namespace) -> tuple[Orbit, ViewOptions]:
    options = view_options(args)
    if options.model == "sv3d_u":
        refuse(args, ("orbit", "elevation", "also"), "to sv3d_u, which circles at the picture's own elevation")
    return _orbit(args, "sine"), options


def view_options(args: Namespace) -> ViewOptions:
    model = args.model or ViewOptions.model
    if args.checkpoint is not None:
        model = checkpoint_model(args.checkpoint)
        if args.model not in (None, model):
            raise OrbitmeshError(f"{args.checkpoint} holds {model}, not {args.model}. Leave out --model.")
    sampler = args.sampler or ViewOptions.sampler
    steps = default_steps(args.quality, sampler) if args.steps is None else args.steps
    size = ViewOptions.size if args.size is None else args.size
    return ViewOptions(model=model, steps=steps, size=size, seed=args.seed, sampler=sampler)


def mesh_settings(args: Namespace) -> MeshOptions:
    typed = {option.name: getattr(args, option.name) for option in fields(MeshOptions)}
    return MeshOptions(**{name: value for name, value in typed.items() if value is not None})


def given_cameras(args: Namespace) -> tuple[float | None, Orbit | None]:
    """The elevation of a static orbit, which fits any number of frames, or a whole orbit, or neither."""
    if args.orbit not in (None, "static"):
        return None, _orbit(args, "static")
    if args.elevation is not None:
        check_number("elevation", args.elevation, ELEVATION_DEG, whole=False)
    return args.elevation, None


def _orbit(args: Namespace, default: str) -> Orbit:
    kind = default if args.orbit is None else args.orbit
    if kind in KINDS:
        return Orbit.named(kind, DEFAULT_ELEVATION_DEG if args.elevation is None else args.elevation, args.seed)
    if not Path(kind).is_file():
        raise OrbitmeshError(f"--orbit takes {', '.join(KINDS)} or a JSON file, and there is no file {kind}.")
    refuse(args, ("elevation",), "with an orbit file, which holds its own elevations")
    if Path(kind).stat().st_size > ORBIT_FILE_BYTES:
        raise OrbitmeshError(f"{kind} is too large for an orbit file, which may hold {ORBIT_FILE_BYTES >> 20} MiB.")
    return Orbit.from_json(Path(kind).read_bytes())

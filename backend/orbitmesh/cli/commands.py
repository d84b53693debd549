"""What each command does. Everything that can be checked is checked before the first model loads."""

from argparse import Namespace
from collections.abc import Callable, Iterable
from pathlib import Path

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import MeshOptions, ViewOptions, default_steps

from ..asset.export import check_output
from ..events import Report
from ..inputs.picture import check_picture, read_file
from ..jobs.job import JobPlan, Picture, Product, Props, Recipe
from ..jobs.target import Target
from ..render.viewset import ViewSet
from . import settings
from .places import open_place
from .progress import Display
from .saving import save_product
from .terminal import show


def generate(args: Namespace) -> int:
    settings.check_place(args)
    recipe = Recipe(*settings.view_settings(args), settings.mesh_settings(args), args.checkpoint)
    first, output = args.pictures[0], args.output
    if len(args.pictures) > 1 or first.is_dir() or output.is_dir() or not output.suffix or args.ray is not None:
        from .many import generate_many

        return generate_many(args, recipe)
    check_output(output, recipe.mesh_options, inputs=[first])
    return _run_one(args, lambda _: Picture(_checked_picture(first)), Props, recipe)


def views(args: Namespace) -> int:
    from ..inputs.view_folder import check_views_folder

    settings.check_place(args)
    recipe = Recipe(*settings.view_settings(args), checkpoint=args.checkpoint)
    check_views_folder(args.output)
    return _run_one(args, lambda _: Picture(_checked_picture(args.picture)), ViewSet, recipe)


def reconstruct(args: Namespace) -> int:
    from ..inputs.full_picture import attach_picture
    from ..inputs.transforms import NAMES
    from ..inputs.views import read_views

    settings.check_place(args)
    options = settings.mesh_settings(args)
    if options.quality != "best":
        settings.refuse(args, ("checkpoint",), "below --quality best, the only one that uses SV3D for the mesh")
    if args.checkpoint is not None and settings.checkpoint_model(args.checkpoint) != "sv3d_p":
        raise OrbitmeshError(f"{args.checkpoint} holds sv3d_u, and --quality best needs sv3d_p. Leave it out.")
    if args.views.suffix.lower() == ".json" or any((args.views / name).is_file() for name in NAMES):
        settings.refuse(args, ("orbit", "elevation"), f"to {args.views}, which comes with its cameras")
    elevation_deg, orbit = settings.given_cameras(args)
    check_output(args.output, options, inputs=filter(None, [args.views, args.picture]))

    def read(report: Report) -> ViewSet:
        given = read_views(args.views, elevation_deg, orbit, report, args.skip)
        return attach_picture(given, args.picture, report) if args.picture else given

    return _run_one(args, read, Props, Recipe(mesh_options=options, checkpoint=args.checkpoint))


def doctor(args: Namespace) -> int:
    if not args.full:
        settings.refuse(args, ("picture", "output", "quality", "size"), "without --full")
    model = ViewOptions.model if args.checkpoint is None else settings.checkpoint_model(args.checkpoint)

    from ..diagnose.doctor import examine

    _show_findings(examine(args.device, model, args.checkpoint))
    return _run_example(args, model) if args.full else 0


def _run_example(args: Namespace, model: str) -> int:
    from ..diagnose.selfcheck import example_picture, run_example
    from ..inputs.view_folder import check_views_folder

    quality = args.quality or MeshOptions.quality
    size = ViewOptions.size if args.size is None else args.size
    view_options = ViewOptions(model=model, steps=default_steps(quality), size=size)
    mesh_options = MeshOptions(quality=quality, origin="orbit")
    if args.output is not None:
        check_output(args.output / "prop.glb", named=False)
        check_views_folder(args.output / "views")
    picture = _checked_picture(args.picture or example_picture())
    with Display() as display:
        pipeline = settings.pipeline_factory(args)(args.device)
        findings = run_example(pipeline, picture, view_options, mesh_options, args.output, display)
    _show_findings(findings)
    return 0 if all(finding.sound for finding in findings) else 1


def _show_findings(findings: Iterable[object]) -> None:
    for finding in findings:
        show(*str(finding).split("\n"))


def _run_one(args: Namespace, read: Callable[[Report], Product], end: type[Product], recipe: Recipe) -> int:
    written: list[Path] = []

    def save(product: Product) -> None:
        written.extend(save_product(product, args.output, recipe.mesh_options, display))

    def settle(failure: str | None) -> None:
        if failure:
            raise OrbitmeshError(failure)

    with Display() as display, open_place(args, recipe, display) as runner_for:
        plan = JobPlan(read(display), end, recipe)
        runner_for(1).run([Target(args.output.name, args.output, lambda: plan, display, save, settle)])
    show(*written)
    return 0


def _checked_picture(path: Path) -> bytes:
    picture = read_file(path)
    check_picture(picture, str(path))
    return picture

"""What each command does. Everything that can be checked is checked before the first model loads."""

from argparse import Namespace
from collections.abc import Callable, Iterable
from pathlib import Path

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import MeshOptions, ViewOptions, default_steps
from orbitmesh_protocol.view_files import VIDEO_SUFFIXES

from ..asset.export import check_output
from ..events import Report
from ..jobs.job import CutoutFile, JobPlan, MasterFile, Picture, Product, Props, Recipe, Revision
from ..jobs.target import Target
from ..render.viewset import ViewSet
from ..runtime.output import Output
from . import settings, sources
from .places import open_place
from .progress import Display
from .saving import check_master, save_product
from .terminal import show


def generate(args: Namespace) -> int:
    settings.check_place(args)
    (orbit, view_options), options = settings.view_settings(args), settings.mesh_settings(args)
    recipe = Recipe(orbit, view_options, options, args.checkpoint)
    first, output = args.pictures[0], args.output
    if len(args.pictures) > 1 or first.is_dir() or output.is_dir() or not output.suffix or args.ray is not None:
        from .many import generate_many

        settings.refuse(args, ("also", "as_is", "master"), "to a batch, since it belongs to one picture")
        return generate_many(args, recipe)
    _check_outputs(args, options, [first, *sources.also_paths(args)])

    def plan(_: Report) -> JobPlan:
        return JobPlan(sources.read_pictures(args, first, orbit), Props, recipe, keeps_master=bool(args.master))

    return _run_one(args, recipe, plan)


def cutout(args: Namespace) -> int:
    settings.check_place(args)
    if args.output.suffix.lower() != ".png":
        raise OrbitmeshError(f"A cut-out is written as a PNG, and {args.output} does not end in .png.")
    # It is there to be mended, so a rerun must not replace it once it has been.
    Output(args.output, named=False).check([], inputs=[args.picture])
    picture = Picture(sources.checked_picture(args.picture))
    return _run_one(args, Recipe(), lambda _: JobPlan(picture, CutoutFile, Recipe()))


def views(args: Namespace) -> int:
    from ..inputs.view_folder import check_views_folder

    settings.check_place(args)
    if args.redraw or args.skip or args.source.is_dir() or args.source.suffix.lower() in (".json", *VIDEO_SUFFIXES):
        return _change_views(args)
    orbit, options = settings.view_settings(args)
    recipe = Recipe(orbit, options, checkpoint=args.checkpoint)
    check_views_folder(args.output)
    return _run_one(args, recipe, lambda _: JobPlan(sources.read_pictures(args, args.source, orbit), ViewSet, recipe))


def _change_views(args: Namespace) -> int:
    from ..inputs.redraw import Redraw
    from ..inputs.suspects import mark_suspects
    from ..inputs.view_folder import check_views_folder

    settings.refuse(args, ("size", "as_is"), "to views that exist")
    if not args.redraw:
        settings.refuse(args, ("model", "sampler", "steps", "checkpoint", "device", "backend"), "without --redraw")
        with Display() as display:
            given = sources.read_given_views(args, args.source, display)
            mark_suspects(given, display)
            written = save_product(given, args.output, None, display)
        show(*written)
        return 0
    recipe = Recipe(view_options=settings.view_options(args), checkpoint=args.checkpoint)

    def plan(report: Report) -> JobPlan:
        given = sources.read_given_views(args, args.source, report)
        numbers = tuple(Redraw.of(given, args.redraw, report).numbers)
        check_views_folder(args.output, given)
        return JobPlan(Revision(given, numbers), ViewSet, recipe)

    return _run_one(args, recipe, plan)


def reconstruct(args: Namespace) -> int:
    from ..inputs.full_picture import attach_picture
    from ..inputs.suspects import mark_suspects

    settings.check_place(args)
    options = settings.mesh_settings(args)
    if options.quality != "best":
        settings.refuse(args, ("checkpoint",), "below --quality best, the only one that uses SV3D for the mesh")
    if args.checkpoint is not None and settings.checkpoint_model(args.checkpoint) != "sv3d_p":
        raise OrbitmeshError(f"{args.checkpoint} holds sv3d_u, and --quality best needs sv3d_p. Leave it out.")
    _check_outputs(args, options, [args.views, args.picture, *sources.also_paths(args)])
    recipe = Recipe(mesh_options=options, checkpoint=args.checkpoint)

    def plan(report: Report) -> JobPlan:
        given = sources.read_given_views(args, args.views, report)
        if args.picture:
            given = attach_picture(given, args.picture, report)
        mark_suspects(given, report)
        return JobPlan(given, Props, recipe, keeps_master=bool(args.master))

    return _run_one(args, recipe, plan)


def bake(args: Namespace) -> int:
    settings.check_place(args)
    settings.refuse(args, ("quality", "base", "symmetric"), "to `bake`: it was settled when the master was built")
    if args.onto or args.dense:
        settings.refuse(args, ("triangles", "topology"), f"with --{'onto' if args.onto else 'dense'}")
    if args.dense:
        settings.refuse(args, ("texture_size", "lods", "collision"), "with --dense")
    options = settings.mesh_settings(args)
    check_output(args.output, options, inputs=filter(None, [args.source, args.onto]))
    recipe, onto = Recipe(mesh_options=options), None
    if args.onto:
        from ..asset.own_mesh import read_mesh

        onto = read_mesh(args.onto)
    master = sources.read_master(args)
    return _run_one(args, recipe, lambda _: JobPlan(master, Props, recipe, onto=onto, dense=args.dense))


def doctor(args: Namespace) -> int:
    if not args.full:
        settings.refuse(args, ("picture", "output", "quality", "size"), "without --full")
    model = ViewOptions.model if args.checkpoint is None else settings.checkpoint_model(args.checkpoint)

    from ..diagnose.doctor import examine

    _show_findings(examine(args.device, model, args.checkpoint))
    return _run_example(args, model) if args.full else 0


def _run_example(args: Namespace, model: str) -> int:
    from ..diagnose.selfcheck import run_example
    from ..inputs.example import example_picture
    from ..inputs.view_folder import check_views_folder

    quality = args.quality or MeshOptions.quality
    size = ViewOptions.size if args.size is None else args.size
    view_options = ViewOptions(model=model, steps=default_steps(quality), size=size)
    mesh_options = MeshOptions(quality=quality, origin="orbit")
    if args.output is not None:
        check_output(args.output / "prop.glb", named=False)
        check_views_folder(args.output / "views")
    picture = sources.checked_picture(args.picture or example_picture())
    with Display() as display:
        pipeline = settings.pipeline_factory(args)(args.device)
        findings = run_example(pipeline, picture, view_options, mesh_options, args.output, display)
    _show_findings(findings)
    return 0 if all(finding.sound for finding in findings) else 1


def _show_findings(findings: Iterable[object]) -> None:
    for finding in findings:
        show(*str(finding).split("\n"))


def _check_outputs(args: Namespace, options: MeshOptions, inputs: list[Path | None]) -> None:
    given = list(filter(None, inputs))
    check_output(args.output, options, inputs=given)
    if args.master:
        check_master(args.master, given, args.output, options)


def _run_one(args: Namespace, recipe: Recipe, make_plan: Callable[[Report], JobPlan]) -> int:
    written: list[Path] = []

    def save(product: Product) -> None:
        output = args.master if isinstance(product, MasterFile) else args.output
        written.extend(save_product(product, output, recipe.mesh_options, display))

    def settle(failure: str | None) -> None:
        if failure:
            raise OrbitmeshError(failure)

    with Display() as display, open_place(args, recipe, display) as runner_for:
        plan = make_plan(display)
        runner_for(1).run([Target(args.output.name, args.output, lambda: plan, display, save, settle)])
    show(*written)
    return 0

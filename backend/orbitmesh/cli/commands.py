"""What each command does. Everything that can be checked is checked before the first model loads."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import MeshOptions, ViewOptions, default_steps
from orbitmesh_protocol.orbit import Orbit
from orbitmesh_protocol.prop import Prop

from ..asset.export import check_output, write_props
from ..asset.formats import lod_path
from ..batch.recipe import Recipe
from ..batch.rescue import rescue_views
from ..events import Notice, Report
from ..inputs.picture import check_picture, read_file
from ..render.viewset import ViewSet
from . import remote, settings
from .many import generate_many
from .progress import Display


def generate(args: Namespace) -> int:
    settings.check_place(args)
    recipe = Recipe(*settings.view_settings(args), settings.mesh_settings(args), args.checkpoint)
    first, output = args.pictures[0], args.output
    if len(args.pictures) > 1 or first.is_dir() or output.is_dir() or not output.suffix or args.ray is not None:
        return generate_many(args, recipe)
    meshes = _mesh_files(output, recipe.mesh_options)
    with Display() as display:
        _run_job(args, display, lambda: _checked_picture(first), recipe.orbit, recipe.view_options, recipe.mesh_options)
    print(*meshes, sep="\n")
    return 0


def views(args: Namespace) -> int:
    from ..inputs.view_folder import check_views_folder

    settings.check_place(args)
    orbit, options = settings.view_settings(args)
    check_views_folder(args.output)
    with Display() as display:
        _run_job(args, display, lambda: _checked_picture(args.picture), orbit, options, None)
    print(args.output)
    return 0


def reconstruct(args: Namespace) -> int:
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
    meshes = _mesh_files(args.output, options)
    with Display() as display:
        _run_job(args, display, lambda: read_views(args.views, elevation_deg, orbit, display), None, None, options)
    print(*meshes, sep="\n")
    return 0


def doctor(args: Namespace) -> int:
    if not args.full:
        settings.refuse(args, ("picture", "output", "quality", "size"), "without --full")
    model = ViewOptions.model if args.checkpoint is None else settings.checkpoint_model(args.checkpoint)

    from ..diagnose.doctor import examine

    print(*examine(args.device, model, args.checkpoint), sep="\n", flush=True)
    return _run_example(args, model) if args.full else 0


def _run_example(args: Namespace, model: str) -> int:
    from ..diagnose.selfcheck import example_picture, run_example
    from ..inputs.view_folder import check_views_folder

    quality = args.quality or MeshOptions.quality
    size = ViewOptions.size if args.size is None else args.size
    view_options = ViewOptions(model=model, steps=default_steps(quality), size=size)
    mesh_options = MeshOptions(quality=quality, origin="orbit")
    if args.output is not None:
        check_output(args.output / "prop.glb")
        check_views_folder(args.output / "views")
    picture = _checked_picture(args.picture or example_picture())
    with Display() as display:
        pipeline = settings.pipeline_factory(args)(args.device)
        findings = run_example(pipeline, picture, view_options, mesh_options, args.output, display)
    print(*findings, sep="\n")
    return 0 if all(finding.sound for finding in findings) else 1


def _run_job(
    args: Namespace,
    report: Report,
    read: Callable[[], bytes | ViewSet],
    orbit: Orbit | None,
    view_options: ViewOptions | None,
    mesh_options: MeshOptions | None,
) -> None:
    """Takes a picture or views as far as the options say, here or on a server, and writes the result."""

    def save(drawn: ViewSet | None, props: list[Prop]) -> None:
        if props:
            write_props(props, args.output)
        elif drawn is not None:
            _save_views(drawn, args.output, report)

    if args.backend is not None:
        remote.find_server(args.backend)
    source = read()
    if args.backend is not None:
        remote.run_remote(
            args.backend,
            picture=source if isinstance(source, bytes) else None,
            views=source if isinstance(source, ViewSet) else None,
            orbit=orbit,
            view_options=view_options,
            mesh_options=mesh_options,
            report=report,
            save=save,
            name=args.output.name,
        )
        return
    pipeline = settings.pipeline_factory(args)(args.device)
    pipeline.prepare(view_options, mesh_options, report)
    if isinstance(source, ViewSet):
        drawn = source
    else:
        assert orbit and view_options
        drawn = pipeline.views(source, orbit, view_options, report)
    try:
        save(drawn, pipeline.props(drawn, mesh_options, report) if mesh_options else [])
    except BaseException as error:
        if view_options and mesh_options:
            error.add_note(rescue_views(drawn, args.output))
        raise


def _save_views(drawn: ViewSet, folder: Path, report: Report) -> None:
    from ..inputs.views import check_views, write_views

    write_views(drawn, folder)
    try:
        check_views(drawn)
    except OrbitmeshError as fault:
        report(Notice(str(fault)))


def _checked_picture(path: Path) -> bytes:
    picture = read_file(path)
    check_picture(picture, str(path))
    return picture


def _mesh_files(output: Path, options: MeshOptions) -> list[Path]:
    check_output(output)
    files = [lod_path(output, level) for level in range(options.lods + 1)]
    for file in files[1:]:
        check_output(file)
    return files

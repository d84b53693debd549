"""Writes a job's product where `-o` says."""

from collections.abc import Iterable
from pathlib import Path

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import MeshOptions

from ..asset.export import write_props
from ..asset.formats import SUFFIXES, file_names
from ..events import Notice, Report
from ..jobs.job import CutoutFile, MasterFile, Product, Props
from ..render.viewset import ViewSet
from ..runtime.output import Output


def check_master(path: Path, inputs: Iterable[Path], prop: Path | None, options: MeshOptions | None) -> None:
    """Refuses, before the long work, a place for the master that is unwritable, an input's or one of the prop's."""
    own_files = file_names(prop, options) if prop and options else []
    if path.suffix.lower() in SUFFIXES or path.resolve() in map(Path.resolve, own_files):
        raise OrbitmeshError(f"A master is not a mesh or a texture. Give --master a name such as {path.stem}.master.")
    Output(path).check([], inputs)


def save_product(product: Product, output: Path, options: MeshOptions | None, report: Report) -> list[Path]:
    """Returns the paths to print: a prop's meshes, the folder of the views, or the one file."""
    if isinstance(product, MasterFile | CutoutFile):
        Output(output, named=isinstance(product, MasterFile)).write({output: product.data})
        return [output]
    if isinstance(product, Props):
        files = write_props(product.levels, output, options.engine if options else None)
        return [file for file in files if file.suffix == output.suffix]
    from ..inputs.views import check_views, write_views

    assert isinstance(product, ViewSet)
    write_views(product, output)
    try:
        check_views(product)
    except OrbitmeshError as fault:
        report(Notice(str(fault)))
    return [output]
